"""The settings that give each repository of a workspace the programs that bare git would run there."""

import os
from collections.abc import Callable
from typing import NamedTuple

from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.policy.paths import escape
from agentguard.sandbox.hostenv.environment import forcing
from agentguard.sandbox.hostenv.git_programs import texts
from agentguard.sandbox.hostenv.git_programs.commands import command_for, requiring
from agentguard.sandbox.hostenv.git_programs.hooks import Hooks, find_hooks, starter
from agentguard.sandbox.hostenv.git_programs.needs import Author, Needs
from agentguard.sandbox.hostenv.home import config_files
from agentguard.sandbox.hostenv.settings import read

_HOOKS, _ATTRIBUTES = "core.hookspath", "core.attributesfile"
STARTERS = ".git-hooks"  # in the private home
_HOME = "\0"  # stands for that in a value, since no setting can hold it
_GENERAL, _BY_REPOSITORY = ".gitconfig-programs", ".gitconfig-repositories"


class Placed(NamedTuple):
    """What one command gets."""

    files: dict[str, bytes]  # all of its home's. Those that start with #! are programs
    links: dict[str, str]  # to add there
    variables: dict[str, str]


class GitSetup(NamedTuple):
    general: list[git.Setting]  # for any repository, also one that a command creates
    own: dict[str, list[git.Setting]]  # by git folder, where it needs more than those and its own file
    starters: list[Hooks]
    opened: dict[
        str, list[str]
    ]  # by folder of hooks: the names in it, besides theirs, that a command can read
    home_files: dict[str, bytes]
    home_links: dict[str, str]
    is_local: bool

    def placed(self, home: str, home_files: dict[str, bytes], moved: Callable[[str], str]) -> Placed:
        """For a command with that home. `moved` gives a text with the view's paths as it has them."""

        def written(name: str, settings: list[git.Setting]) -> dict[str, bytes]:
            values = [it._replace(value=moved(it.value).replace(_HOME, home)) for it in settings]
            return config_files(name, values)

        files = home_files | self.home_files
        if self.general:
            files |= written(_GENERAL, self.general)
            files[".gitconfig"] = files.get(".gitconfig", b"") + f"[include]\n\tpath = {_GENERAL}\n".encode()
        includes = []
        for number, (folder, settings) in enumerate(self.own.items()):
            name = f".gitconfig-repository{number}"
            files |= written(name, settings)
            includes.append(
                git.Setting(f"includeif.gitdir:{escape(moved(folder))}.path", name, "command", "")
            )
        if includes:
            files |= config_files(_BY_REPOSITORY, includes)
        links = {name: moved(target) for name, target in self.home_links.items()}
        for number, (folder, hooks, _) in enumerate(self.starters):
            place = f"{STARTERS}/{number}"
            files |= {
                f"{place}/{os.path.basename(it.path)}": starter(it, moved, self.is_local) for it in hooks
            }
            # For a hook that asks git where its neighbours are.
            links |= {f"{place}/{name}": f"{folder}/{name}" for name in self.opened[folder]}
        return Placed(
            files=files,
            links={name: target for name, target in links.items() if name not in files},
            # Only variables beat a repository's own file.
            variables=forcing({"include.path": f"{home}/{_BY_REPOSITORY}"}) if includes else {},
        )


def find_setup(settings: git.Settings, needs: Needs) -> GitSetup:
    """`settings` are the workspace's. Afterwards `needs` has what must be opened."""
    translator = _Translator(needs)
    general = translator.general(settings)
    own, copied = {}, git.pattern_files(settings, needs.workspace.path).get("attributes")
    for checkout in git.checkouts_of(needs.workspace):
        is_nearest = is_within(needs.workspace.path, checkout.tree)
        theirs = settings if is_nearest else git.settings_for(checkout.tree)
        needs.sources.update(theirs.sources)
        lacking = translator.lacking(checkout, theirs, general)
        if lacking := lacking + translator.filters_assigned(checkout.tree, theirs, copied):
            own[checkout.folder] = lacking
    return GitSetup(
        general=general,
        own=own,
        starters=translator.starters,
        opened={hooks.folder: _names_opened(hooks.folder, needs) for hooks in translator.starters},
        home_files=translator.home_files,
        home_links=needs.home_links,
        is_local=needs.is_local,
    )


def _names_opened(folder: str, needs: Needs) -> list[str]:
    inside = [path for path in (*needs.files, *needs.links) if is_within(path, folder) and path != folder]
    return sorted({os.path.relpath(path, folder).partition("/")[0] for path in inside})


class _Translator:
    """From the settings that bare git reads to those that have the same effect in a sandbox."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self.starters: list[Hooks] = []
        self.home_files: dict[str, bytes] = {}

    def general(self, settings: git.Settings) -> list[git.Setting]:
        personal = [setting for setting in settings.entries if setting.scope != "repository"]
        return self._translated([*self._from_template(personal), *personal], tree="")

    def _from_template(self, personal: list[git.Setting]) -> list[git.Setting]:
        """A plan keeps no hook of a repository that it creates, so there the template's own are run."""
        named = [setting for setting in personal if setting.key == "init.templatedir"]
        template = os.environ.get("GIT_TEMPLATE_DIR", git.as_path(named[-1].value) if named else "")
        if not os.path.isabs(template):
            return []
        default = git.Setting(_HOOKS, f"{template}/hooks", "global", named[-1].file if named else "")
        return [default] if find_hooks(default.value, "", self._author(default), self._needs).hooks else []

    def lacking(
        self, checkout: git.Checkout, settings: git.Settings, general: list[git.Setting]
    ) -> list[git.Setting]:
        """Every setting of each key that the repository would otherwise get wrong."""
        seen = [setting for setting in settings.entries if git.is_seen(setting, self._needs.workspace.path)]
        given = _by_key([*general, *filter(git.concerns_programs, seen)])
        wanted = self._translated(settings.entries, checkout.tree)
        if not any(setting.key == _HOOKS and not setting.branches for setting in wanted):
            default = git.Setting(_HOOKS, f"{git.common_folder(checkout.folder)}/hooks", "repository", "")
            hooks = find_hooks(default.value, checkout.tree, "repository", self._needs)
            if _HOOKS in given or not hooks.is_found:
                wanted.insert(0, default._replace(value=self._place_of(hooks, checkout.tree)))
        wrong = {key for key, values in _by_key(wanted).items() if values != given.get(key)}
        # In a copy of the workspace, that path must be another.
        wrong |= {setting.key for setting in wanted if self._needs.workspace.path in setting.value}
        return [setting for setting in wanted if setting.key in wrong]

    def filters_assigned(self, tree: str, settings: git.Settings, copied: str | None) -> list[git.Setting]:
        """For a file of attributes that a command does not get: a stand-in, so that its filters still run."""
        named = [git.Setting(_ATTRIBUTES, f"{git.user_folder()}/attributes", "global", "")]
        for setting in (it for it in settings.entries if it.key == _ATTRIBUTES):
            named = [*named, setting] if setting.branches else [setting]
        found, workspace = [], self._needs.workspace.path
        for setting in named:
            path = os.path.join(tree, git.as_path(setting.value))
            is_seen = git.is_seen(setting, workspace) and git.is_inside(path, workspace)
            if not setting.value or is_seen or path == copied:
                continue
            self._needs.sources.add(path)
            if text := texts.filters_in(os.fsdecode(read(path))):
                name = f".gitattributes-{len(self.home_files)}"
                self.home_files[name] = os.fsencode(text)
                found.append(setting._replace(value=f"{_HOME}/{name}"))
        return found

    def _translated(self, settings: list[git.Setting], tree: str) -> list[git.Setting]:
        """`tree` is empty where the repository is not known."""
        relevant = filter(git.concerns_programs, settings)
        return requiring([setting._replace(value=self._value(setting, tree)) for setting in relevant])

    def _value(self, setting: git.Setting, tree: str) -> str:
        treatment = git.treatment(setting)
        if treatment == "program":
            return command_for(setting, tree, self._author(setting), self._needs)
        folder = os.path.join(tree, git.as_path(setting.value))
        if treatment != "hooks" or not setting.value or not os.path.isabs(folder):
            return setting.value
        hooks = find_hooks(folder.rstrip("/") or "/", tree, self._author(setting), self._needs)
        place = self._place_of(hooks, tree)
        return setting.value if place == os.path.normpath(setting.value) else place

    def _place_of(self, hooks: Hooks, tree: str) -> str:
        """As a value of core.hooksPath."""
        is_in_tree = (
            tree and is_within(hooks.folder, tree) and is_within(hooks.folder, self._needs.workspace.path)
        )
        if hooks.is_found and is_in_tree:
            return os.path.relpath(hooks.folder, tree)
        if hooks not in self.starters:
            self.starters.append(hooks)
        return f"{_HOME}/{STARTERS}/{self.starters.index(hooks)}"

    def _author(self, setting: git.Setting) -> Author:
        author: Author = "repository" if setting.scope == "repository" else "person"
        return self._needs.author_of(os.path.realpath(setting.file), author) if setting.file else author


def _by_key(settings: list[git.Setting]) -> dict[str, list[tuple[str, tuple[str, ...]]]]:
    found: dict[str, list[tuple[str, tuple[str, ...]]]] = {}
    for setting in settings:
        found.setdefault(setting.key, []).append((setting.value, setting.branches))
    return found
