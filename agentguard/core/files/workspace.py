"""The user's project on disk, and which of its paths are hidden."""

import hashlib
import os
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within
from agentguard.core.files.blobs import Blobs
from agentguard.core.files.credentials import Credentials, Tracking
from agentguard.core.files.disk import Disk
from agentguard.core.files.drift import Drift
from agentguard.core.files.entries import Area, Type
from agentguard.core.files.hidden_index import HiddenIndex, Listing
from agentguard.core.files.hiding import Hiding
from agentguard.core.files.links import trace
from agentguard.core.files.readable import Survey, survey
from agentguard.core.files.root import Root
from agentguard.core.policy import layers
from agentguard.core.policy.model import Paths, Policy
from agentguard.core.policy.paths import escape
from agentguard.errors import Denied, Failed


class OutsideGit(NamedTuple):
    """A workspace's repository, when that is not inside it."""

    common: str  # the folder of `Area.GIT`
    folder: str  # within that, the one with this work tree's HEAD and index
    tree: str  # the top of the work tree: the workspace, or a folder above it


FindGit = Callable[["Workspace"], OutsideGit | None]


def _ignores_case(root: Root) -> bool:
    """Where `.ENV` opens `.env`, rules must ignore case too."""
    names = os.listdir(root.fd)
    for name in names:
        if name.isascii() and name.swapcase() not in names:
            return root.stat(name.swapcase()) is not None
    return not os.path.exists("/proc")  # with no name to try: Linux tells case apart, and macOS does not


def _folder_opener(workspace: "Workspace") -> Callable[[str], int]:
    """It does not keep the workspace alive, so one that is dropped unclosed frees its watches at once."""
    weak = weakref.proxy(workspace)
    return lambda folder: weak.open(folder, os.O_RDONLY | os.O_DIRECTORY)


class Workspace(Disk):
    """Its methods take a plan's paths, and see the disk as it is, hidden paths included."""

    _hides_specials = False
    takes_stand_ins = True  # else a file can only be closed to commands

    def __init__(
        self,
        path: str,
        policy: Policy,
        state: str,
        find_git: FindGit = lambda _: None,
        tracking: Callable[["Workspace"], Tracking | None] = lambda _: None,
    ) -> None:
        self.path = path
        self.named_as = path  # by the person, perhaps through a link
        self.root = Root(path)
        self._find_git, self._tracking = find_git, tracking
        self.blobs = Blobs(f"{state}/blobs")
        self.fold = _ignores_case(self.root)
        self.hiding = Hiding(policy, self.fold, Credentials(self.root, state, tracking(self)))
        self.drift = Drift(_folder_opener(self))  # `hidden` has it watch every folder that is not hidden
        if self.fold:  # an event could spell a name another way
            self.drift.close()
        self._index = HiddenIndex(
            self.root, self.drift, self.hiding, f"{state}/hidden.json", specials=self._hides_specials
        )
        self._policy, self.state = policy, state
        self.activity = ""  # for a progress line: the long work that is going on, if any
        self._readable: dict[str, ReadableFolder] = {}
        self._above: dict[str, ReadableFolder] = {}

    def name(self, path: str) -> str:
        """How results and the log spell a path."""
        return path

    def survey(self) -> Survey:
        return survey(self._policy.paths.readable, self.path, self.hiding.by_name)

    def commands_may_read(self, real: str) -> bool:
        """Whether this absolute path is in the workspace, its git folder, or what the policy opens."""
        named = (os.path.join(self.path, os.path.expanduser(it)) for it in self._policy.sandbox.read)
        trails = [trail for trail in map(trace, named) if trail.real]
        # A link in the workspace must not choose what is opened.
        granted = [it.real for it in trails if not any(is_within(link, self.path) for link in it.links)]
        folders = [*(root.path for root in self.roots), *self.survey().folders, *filter(None, granted)]
        return any(is_within(real, folder) for folder in folders)

    def unusable(self) -> list[str]:
        """A sentence on each entry of `paths.readable` that does not count."""
        return [
            f'"{entry}" in paths.readable is left out: {why}.'
            for entry, why in self.survey().unusable.items()
        ]

    def readable(self) -> list["ReadableFolder"]:
        """Looked for each time: such a folder can be made, or replaced, while a server runs."""
        found = {}
        for path in self.survey().folders:
            known, policy = self._readable.get(path), self._policy_for(path)
            is_same = known and os.path.samestat(os.fstat(known.root.fd), os.stat(path))
            found[path] = (
                known if known and is_same and known._policy == policy else self._open_readable(path, policy)
            )
        self._readable = found
        return list(found.values())

    def hidden_under(self, top: str) -> set[str]:
        """The absolute hidden paths of the workspace, and of all else in `top`: itself, or a folder above."""
        found = {f"{self.path}/{path}" for path in self.hidden()}
        if top == self.path:
            return found
        around = {f"{top}/{path}" for path in self.folder_above(top).hidden()}
        return found | (around - {root.path for root in self.roots})  # closed there, but not hidden

    def folder_above(self, top: str) -> "ReadableFolder":
        if top not in self._above:
            self._above[top] = self._open_readable(top, self._policy_for(top))
        return self._above[top]

    def _policy_for(self, path: str) -> Policy:
        """Of a readable folder. The workspace is seen only through the plan, and the state folder never."""
        closed = [state_home(), *(root.path for root in self.roots)]
        inside = [os.path.relpath(it, path) for it in closed if is_within(it, path)]
        patterns = ["*" if inner == "." else f"/{escape(inner)}" for inner in inside]
        ours = layers.seen_from(path, self._policy.layers, self.path)
        its_own = [layers.of_project(sources, path) for sources in layers.read_projects(path)]
        return Policy(paths=Paths(hidden=(*self._policy.paths.hidden, *patterns)), layers=(*ours, *its_own))

    def _open_readable(self, path: str, policy: Policy) -> "ReadableFolder":
        state = f"{self.state}/readable/{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
        os.makedirs(state, 0o700, exist_ok=True)
        return ReadableFolder(path, policy, state, tracking=self._tracking)

    @cached_property
    def outside_git(self) -> OutsideGit | None:
        """Looked for on first use: a server can start before its worktree is made."""
        return self._find_git(self)

    @cached_property
    def git_root(self) -> Root | None:
        return Root(self.outside_git.common) if self.outside_git else None

    @property
    def enclosing_git(self) -> OutsideGit | None:
        """Of a workspace that is one folder of a work tree."""
        return self.outside_git if self.outside_git and self.outside_git.tree != self.path else None

    @property
    def roots(self) -> list[Root]:
        return [self.root, self.git_root] if self.git_root else [self.root]

    @property
    def tops(self) -> list[str]:
        """Each area's own folder, as a plan's path."""
        return ["", self.git_root.path] if self.git_root else [""]

    def split(self, path: str) -> tuple[Root, str]:
        if Area.of(path) is Area.WORK:
            return self.root, path
        if self.git_root and is_within(path, self.git_root.path):
            return self.git_root, path[len(self.git_root.path) + 1 :]
        hint = "reject the plan's git data."
        raise Failed("invalid_state", f"{path} is no longer in this workspace's git folder", hint)

    def is_hidden(self, path: str, is_dir: bool = False) -> bool:
        return Area.of(path) is Area.WORK and self.hiding.covers(path, is_dir)

    def hidden_error(self, path: str) -> Denied:
        return self.hiding.error(path, self.name(path))

    def rules_from(self, folder: str) -> layers.LayeredRules:
        """The patterns that hide, for the paths of a folder above."""
        moved = layers.seen_from(folder, self._policy.layers, self.path)
        return layers.LayeredRules("hidden", self._policy.paths.hidden, moved, self.fold)

    def without_hidden(self, folder: str, names: dict[str, Type]) -> dict[str, Type]:
        if Area.of(folder) is Area.GIT:
            return names
        if self.is_hidden(folder, True):
            return {}
        hidden = self.hiding.among(folder, names)
        return {name: kind for name, kind in names.items() if name not in hidden} if hidden else names

    def hidden(self) -> frozenset[str]:
        """The topmost hidden paths on disk now. The same object is returned while they are the same."""
        return self._index.current()

    def last_hidden(self) -> frozenset[str]:
        """What `hidden` last found, for a later step of the same call."""
        return self._index.last()

    def hidden_with_reasons(self) -> dict[str, str]:
        return {path: self.hiding.reason(path) for path in sorted(self.hidden())}

    def stand_ins(self) -> dict[str, bytes]:
        """For the hidden files of settings, as of the last look: what a command gets of each."""
        found = {path: self.hiding.stand_in(path) for path in sorted(self.last_hidden())}
        return {path: content for path, content in found.items() if content is not None}

    def listing(self) -> Listing:
        """The names that were on disk when `hidden` last looked."""
        return self._index.listing()

    def git_folders(self) -> frozenset[str]:
        """Those inside the workspace, when `hidden` last looked."""
        return self._index.git_folders()

    def repositories(self) -> frozenset[str]:
        """The folders that held a `.git` when `hidden` was last called."""
        return self._index.repositories

    def exits(self) -> dict[str, str]:
        """The links that led out when `hidden` was last called, each with its target."""
        return self._index.exits

    def is_shared(self) -> bool:
        """Whether we are root, and `hidden` last came across anything of another user or group."""
        return self._index.is_shared

    def index_stamp(self) -> object:
        """Differs once git's index does. That may lie outside, where `drift` does not look."""
        return self.hiding.credentials.stamp()

    def close(self) -> None:
        self.drift.close()
        for folder in (*self._readable.values(), *self._above.values()):
            folder.close()
        for root in filter(None, (self.root, vars(self).get("git_root"))):
            root.close()


class ReadableFolder(Workspace):
    """One of `paths.readable`. No plan has a change in it, and no draft is made on it."""

    _hides_specials = True  # a read-only mount would still let a command talk to a socket
    takes_stand_ins = False

    def name(self, path: str) -> str:
        return f"{self.path}/{path}" if path else self.path
