"""What a command is given of this host, found once and kept for as long as it holds."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.files import Workspace, join, parents
from agentguard.core.policy.model import Sandbox
from agentguard.core.policy.programs import trusted_path
from agentguard.core.policy.script import Stage
from agentguard.sandbox.hostenv import environment, home, precommit
from agentguard.sandbox.hostenv.git_programs.needs import Needs
from agentguard.sandbox.hostenv.git_programs.setup import GitSetup, find_setup
from agentguard.sandbox.hostenv.links import Exit, Links, exits_in, is_through_link, likely_paths, paths_in
from agentguard.sandbox.hostenv.settings import UserSettings
from agentguard.sandbox.hostenv.toolchains import Grants, find_caches, find_grants
from agentguard.sandbox.hostenv.tools import matching
from agentguard.sandbox.launcher import stages
from agentguard.sandbox.protocol import Job

_VENVS = (".venv", "venv", ".env", "env")
_FRESH_SECONDS = 60.0  # the stamp covers the likely changes; a new search covers the rest


class Provisions(NamedTuple):
    grants: Grants
    path: list[str]
    variables: dict[str, str]
    home_files: dict[str, bytes]
    home_links: dict[str, str]
    pins: dict[str, bytes]  # the version files that hold above the workspace, for the folder above its copy
    caches: dict[str, str]  # the real paths of those that can be copy-on-write
    git_setup: GitSetup
    links: Links
    exits: dict[str, Exit]
    aliases: dict[str, str]  # other names of the workspace, or of something in it, each with the real one
    # A bind mount keeps showing a folder that was replaced, and a cover falls off a file that was.
    stamp: Sequence[tuple[int, int] | None] = ()

    def with_paths(self, paths: Iterable[str]) -> "Provisions":
        """So that these absolute paths lead where they do outside, if commands are granted that."""
        paths = list(filter(is_through_link, paths))
        if not paths:
            return self
        grants = self.grants._replace(links=self.grants.links | self.links.on_the_way(paths))
        return self._replace(grants=grants, aliases=self.aliases | self.links.aliases(paths))

    def placed(self, home: str, moved: Callable[[str], str] = str) -> "Provisions":
        """With git's programs, for a command that has this home folder. `moved` is as for `pipelines`."""
        files, links, variables = self.git_setup.placed(home, self.home_files, moved)
        taken = self.home_links
        free = {name: to for name, to in links.items() if not any(is_within(name, other) for other in taken)}
        return self._replace(home_files=files, home_links=taken | free, variables=self.variables | variables)


class ProvisionsCache:
    def __init__(self) -> None:
        self._kept: Provisions | None = None
        self._key: object = None
        self._watched: list[str] = []
        self._expiry = 0.0

    def for_job(self, job: Job) -> Provisions:
        return self._for_any_command(job).with_paths(paths_in(job.script))

    def _for_any_command(self, job: Job) -> Provisions:
        workspace, options = job.view.workspace.path, job.policy.sandbox
        venvs = {venv for stage in job.script.stages for venv in _venvs_for(stage, workspace)}
        pythons = [f"{workspace}/{venv}/bin/python" for venv in venvs]
        found = sorted((python, stamp) for python in pythons if (stamp := _stamp(python)))
        named = [os.environ.get(name) for name in ("PATH", "HOME", *options.env)]
        exits = exits_in(job.view)
        key = (job.view.workspace, job.view.workspace.repositories(), found, options, named, exits)
        fresh = key == self._key and time.monotonic() < self._expiry
        if self._kept and fresh and self._kept.stamp == list(map(_stamp, self._watched)):
            return self._kept
        kept, self._watched = _find(job.view.workspace, [python for python, _ in found], exits, options)
        self._key, self._expiry = key, time.monotonic() + _FRESH_SECONDS
        self._kept = kept._replace(stamp=list(map(_stamp, self._watched)))
        return self._kept


def _find(
    opened: Workspace, pythons: list[str], exits: dict[str, str], options: Sandbox
) -> tuple[Provisions, list[str]]:
    """Also the paths whose change calls for a new search."""
    workspace = opened.path
    path = list(trusted_path(workspace))
    settings, git_settings = UserSettings(workspace), git.settings_for(workspace)
    store = precommit.store_for(opened)
    spellings = [*likely_paths(opened, pythons), *exits.values()]
    pythons = pythons + [python for hook in store.hooks for python in matching(hook, "py_env*/bin/python")]
    variables = settings.places | dict(os.environ)
    programs = [*path, *(f"{venv}/bin" for venv in store.venvs)]
    extra = [*options.read, *settings.pin_files, *store.hooks]
    grants = find_grants(workspace, programs, pythons, extra, variables)
    needs = Needs(opened, grants)
    git_setup = find_setup(git_settings, needs)
    if needs.venvs:
        programs += [f"{venv}/bin" for venv in sorted(needs.venvs)]
        grants = find_grants(workspace, programs, pythons, extra, variables)
    grants = needs.added_to(grants)
    caches = find_caches(workspace, grants, variables)
    files = settings.files | home.git_files(workspace, git_settings) | {precommit.INDEX: store.database}
    host_links = Links(opened, grants)
    provisions = Provisions(
        grants=grants,
        path=path,
        variables=environment.inherited(options.env, variables) | settings.variables,
        home_files={name: content for name, content in files.items() if content},
        home_links=home.home_links(variables, caches),
        pins=settings.pins,
        caches=caches,
        git_setup=git_setup,
        links=host_links,
        exits=host_links.exits(exits),
        aliases={},
    ).with_paths(spellings)
    watched = [*grants.read, *sorted(set(map(os.path.dirname, grants.secret)))]
    watched += [*git_settings.sources, *sorted(needs.sources), *settings.sources, *store.sources]
    watched += sorted(provisions.grants.links.keys() - grants.links.keys())
    return provisions, list(dict.fromkeys(watched))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns  # which a change of mode moves too


def _venvs_for(stage: Stage, workspace: str) -> list[str]:
    """Nearest first."""
    folders = dict.fromkeys([stage.cwd, *parents(stage.cwd), ""])
    found = [join(folder, name) for folder in folders for name in _VENVS]
    prefix, last = os.path.split(os.path.dirname(stage.program or ""))
    if last == "bin" and prefix != workspace and is_within(prefix, workspace):
        found.insert(0, os.path.relpath(prefix, workspace))
    return found


def _holds(job: Job, provisions: Provisions, folder: str, name: str) -> bool:
    """`folder` may be a link to one that is granted."""
    if way_out := provisions.exits.get(folder):
        return way_out.is_open and os.path.exists(f"{way_out.target}/{name}")
    path = f"{folder}/{name}"
    likely = path in job.view.staged or os.access(f"{job.view.workspace.path}/{path}", os.F_OK)
    return likely and job.view.stat(path) is not None


def pipelines(
    job: Job,
    provisions: Provisions,
    private: Mapping[str, str],
    moved: Callable[[str], str] = str,
    moved_argument: Callable[[str], str] = str,
) -> stages.Pipelines:
    """The script as the launcher takes it. `moved` gives a text with the workspace's path in the sandbox."""
    workspace = job.view.workspace.path
    root = moved(workspace)
    variables = dict(provisions.variables)
    variables |= {name: moved(value) for name, value in variables.items() if workspace in value}
    variables |= private
    if job.script.read_only:
        folder = next((root.path for root in job.view.workspace.roots[1:]), f"{workspace}/.git")
        variables |= environment.for_reader(
            variables, moved(folder) if os.path.isdir(f"{folder}/lfs") else ""
        )
    if "MISE_TRUSTED_CONFIG_PATHS" in variables:  # the private home has the versions from higher up
        variables["MISE_CEILING_PATHS"] = os.path.dirname(root)
    if precommit.INDEX in provisions.home_files:
        variables["PRE_COMMIT_HOME"] = os.path.dirname(f"{private['HOME']}/{precommit.INDEX}")

    def convert(stage: Stage) -> stages.Stage:
        venvs = _venvs_for(stage, workspace)
        venv = next((venv for venv in venvs if _holds(job, provisions, venv, "pyvenv.cfg")), None)
        folder = os.path.join(root, stage.cwd).rstrip("/")
        own = {"PWD": folder, "PATH": ":".join(provisions.path)}
        if venv:
            # A reader is taken at its word, so nothing in the workspace may stand in for what it starts.
            host, project = own["PATH"], f"{root}/{venv}/bin"
            own["PATH"] = f"{host}:{project}" if job.script.read_only else f"{project}:{host}"
            own["VIRTUAL_ENV"] = f"{root}/{venv}"
        if job.script.shell:  # what a rule finds in the project, a shell finds too
            tools = (join(above, "node_modules") for above in (stage.cwd, *parents(stage.cwd), ""))
            own["PATH"] += "".join(
                f":{root}/{folder}/.bin"
                for folder in dict.fromkeys(tools)
                if _holds(job, provisions, folder, ".bin")
            )
        own |= {name: moved(value) for name, value in stage.env}
        own |= {name: job.secrets[name] for name in stage.secrets if name in job.secrets}
        redirections = [
            (each.fd, str(each.mode), os.path.join(root, each.target) if each.is_file else each.target)
            for each in stage.redirects
        ]
        program = stage.program and moved(stage.program)
        return tuple(map(moved_argument, stage.argv)), program, folder or "/", variables | own, redirections

    return [(pipeline.after, list(map(convert, pipeline.stages))) for pipeline in job.script.pipelines]
