"""All that one guard holds open: workspace, policy, plan, log and sandbox."""

import contextlib
import fcntl
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

from agentguard.base.storage import is_within, locked, real_workspace
from agentguard.base.user import user_name
from agentguard.core import git
from agentguard.core.backend import Backend, Proxy
from agentguard.core.files import Area, View, Workspace, parent, parents
from agentguard.core.files.secrets import KnownSecrets
from agentguard.core.log.append import AuditLog
from agentguard.core.log.mask import Masker
from agentguard.core.migration import migrate
from agentguard.core.plan import garbage, tsc
from agentguard.core.plan.likely_conflicts import LikelyConflicts
from agentguard.core.plan.operations import RESTORABLE
from agentguard.core.plan.protections import ProtectedPaths, Protections
from agentguard.core.plan.store import PlanStore
from agentguard.core.policy import always
from agentguard.core.policy.in_force import load_policy, places
from agentguard.core.policy.layers import LayeredRules
from agentguard.core.policy.load import WORKSPACE_POLICY
from agentguard.core.policy.model import Policy
from agentguard.core.policy.paths import PathRules
from agentguard.core.state import state_folder
from agentguard.core.tool import Toolbox
from agentguard.results import Answer


class Closable(Protocol):
    def close(self) -> None: ...


class Equipment(NamedTuple):
    """What the core is handed, since it imports no tool and no backend."""

    tools: Callable[[Policy, str], tuple[Toolbox, list[str]]]  # for a workspace; with the files of their code
    backend: Callable[[Policy, str, bool], Backend]  # for a workspace; confined or not
    untried_backend: Callable[[Policy], Backend]  # the one that the policy names, to ask what it can do
    # To these hosts, logging by the first function, to others that the second says yes to, and by routes.
    proxy: Callable[..., Proxy]
    salvage: Callable[["Session"], None]  # stages what a wrapped client left when its guard died


class Session:
    """The attributes that depend on the policy exist once `load` has returned."""

    policy: Policy
    workspace: Workspace
    tools: Toolbox
    protections: Protections

    def __init__(
        self, workspace: str | os.PathLike[str], policy: str | None, plan: str, equipment: Equipment
    ):
        self.path = real_workspace(workspace)
        self._named_as = os.path.abspath(os.path.expanduser(workspace))
        self.state = state_folder(self.path)
        self.plan = PlanStore(self.state, plan)
        migrate(self.state)
        self.log = AuditLog(f"{self.state}/audit")
        self.approver_name = user_name()
        self.host_approver: Callable[[str, str, threading.Event], Answer] | None = None
        self.policy_name = policy
        self.policy_hash = ""
        self.rehearsing = False  # calls only stage: nothing is applied and nobody is asked
        self.takes_pictures = False  # the front end can give one to the model
        self.page_bytes: int | None = None  # the most of one result that the front end can give to the model
        self.keeps_jobs = True  # not in a process that ends with its one call
        self.jobs: dict[str, Closable] = {}
        self.garbage = False  # stored content may have lost its last use
        self.conflicts = LikelyConflicts()
        self.equipment = equipment
        self._lock = threading.RLock()
        self._open = ExitStack()
        self._stamps: dict[str, object] | None = None
        self._backends: dict[bool, Backend] = {}
        self._outdated: list[Backend] = []  # of an earlier policy
        self._others: dict[str | None, Session] = {}

    def load(self) -> None:
        """Read the policy if it is new or has changed: a workspace's own counts only while it is trusted."""
        with self._lock:
            # After `mv project old; git clone ... project`, the descriptor still holds the old folder.
            held = os.fstat(self.workspace.root.fd) if self.policy_hash else None
            if held and not os.path.samestat(held, os.stat(self.path)):
                self._stamps, self.policy_hash = None, ""
                self.plan = PlanStore(state_folder(self.path), self.plan.name)
                migrate(self.state)
            if self._stamps is not None and all(_stamp(path) == was for path, was in self._stamps.items()):
                return
            earlier, self._stamps = self._stamps or {}, None
            own = places(self.path)
            stamps = {path: _stamp(path) for path in (*own, *earlier)}  # before reading, to miss no save
            policy = load_policy(self.path, self.policy_name, self.state, git.in_other_worktrees)
            if policy.hash != self.policy_hash:
                self._adopt(policy)
            if self.policy_name and policy.files:  # a later change of folder must not name another file
                named = os.path.abspath(os.path.expanduser(self.policy_name))
                self.policy_name = named if named in policy.files else self.policy_name
            self._stamps = {path: stamps.get(path) or _stamp(path) for path in (*own, *policy.files)}

    def _adopt(self, policy: Policy) -> None:
        self.tools, sources = self.equipment.tools(policy, self.path)
        # The one that this replaces closes itself, once no call in another thread uses it.
        self.workspace = git.open_workspace(self.path, policy, self.state)
        self.workspace.named_as = self._named_as
        fold = self.workspace.fold
        own = (WORKSPACE_POLICY, *self._inside([*policy.files, *sources]))
        paths = ProtectedPaths(policy.paths.hidden, policy.paths.protected, own)
        self.protections = Protections(paths, fold, policy.layers)
        self.untrusted = LayeredRules("untrusted", policy.paths.untrusted, policy.layers, fold)
        self.auto_apply = PathRules(policy.effects.auto_apply, fold)
        self.always_review = LayeredRules("always_review", policy.effects.always_review, policy.layers, fold)
        self._scratch = PathRules(policy.paths.scratch, fold)
        self._secrets = KnownSecrets(self.workspace, policy)
        self._outdated += self._backends.values()
        self._backends = {}
        self.policy, self.policy_hash = policy, policy.hash

    def _inside(self, paths: list[str]) -> list[str]:
        """Each way in which these absolute paths pass through the workspace."""
        found = set()
        for path in paths:
            names = path.split("/")
            for cut in range(1, len(names) + 1):
                start = os.path.realpath("/".join(names[:cut]) or "/")
                spelt = os.path.join(start, *names[cut:])
                if is_within(spelt, self.path):
                    found.add(spelt[len(self.path) + 1 :])
        return sorted(found)

    def is_scratch(self, view: View, path: str, is_dir: bool) -> bool:
        """Whether a pattern names it, or a folder above it, in which neither git nor the plan has a file."""
        if Area.of(path) is not Area.WORK or not self._scratch.matches(path, is_dir):
            return False
        places = ((path, is_dir), *((folder, True) for folder in parents(path)))
        named = (place for place in places if self._scratch.matches_name(*place))
        return any(
            it not in view.staged.occupied and not git.tracks(view, it, as_dir) for it, as_dir in named
        )

    def is_record(self, view: View, path: str) -> bool:
        """Whether it is tsc's, and scratch by its own name."""
        is_named = path.endswith(tsc.RECORD) and self.is_scratch(view, path, False)
        return is_named and not self.is_scratch(view, parent(path), True)

    def masker(self) -> Masker:
        self.log.masker = masker = self._secrets.masker()
        return masker

    def backend(self, *, confined: bool = True) -> Backend:
        with self._lock:
            while self._outdated and self.plan.held:  # then no other thread is running a command
                self._outdated.pop().close()
            if confined not in self._backends:
                self._backends[confined] = self.equipment.backend(self.policy, self.path, confined)
            return self._backends[confined]

    def record(self, event: str, /, *, sync: bool = False, **fields: Any) -> None:
        self.log.append(event, sync=sync, **{"plan": self.plan.name, "policy": self.policy_hash, **fields})

    def change_always(
        self, add: always.Saved = always.NOTHING, remove: always.Saved = always.NOTHING
    ) -> None:
        if add.shown() or remove.shown():
            shown = {"added": add.shown(), "removed": remove.shown()}
            self.record("always_changed", sync=True, by=self.approver_name, **shown)
            always.change(self.state, add, remove)

    def view(self) -> View:
        return View(self.workspace, self.plan.version().staged)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """No stored content is freed meanwhile. What has lost its use goes once nobody reads."""
        compactions = self.plan.compactions
        try:
            with garbage.using_blobs(self.state):
                yield
        finally:  # also after a call that was refused, which may have stored much
            self.garbage |= compactions != self.plan.compactions
            self.garbage = self.garbage and not garbage.collect_if_alone(self.state)

    @contextmanager
    def writing(self, digest: str | None = None, *, rewrites: bool = False) -> Iterator[None]:
        """A running client's changes join the plan first; with `digest`, those that were shown under it."""
        if self.plan.held:
            yield
            return
        self.plan.take_from_client(digest, rewrites=rewrites)
        with self.reading(), self.plan.writing():
            yield

    def limit_rejections(self) -> None:
        """After an operation that `restore` can take back."""
        self.garbage |= self.plan.history.limit(RESTORABLE, self.policy.undo.keep, self.plan.name)

    def hold_name(self) -> None:
        """For a long-lived server: take the plan's name, or the first of NAME-2, NAME-3... that is free."""
        for number in itertools.count(1):
            plan = PlanStore(self.state, f"{self.plan.name[:58]}-{number}") if number > 1 else self.plan
            with contextlib.suppress(BlockingIOError):
                self._open.enter_context(locked(f"{plan.folder}/server.lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
                self.plan = plan
                return

    def under(self, policy: str | None) -> "Session":
        """The same plan and log under another policy. It closes with this session."""
        if policy not in self._others:
            self._others[policy] = Session(self.path, policy, self.plan.name, self.equipment)
        other = self._others[policy]
        other.plan, other.log, other.host_approver = self.plan, self.log, self.host_approver
        other.approver_name = self.approver_name
        other.load()
        return other

    def close(self) -> None:
        while self.jobs:
            self.jobs.popitem()[1].close()
        with self._lock:
            for backend in (*self._outdated, *self._backends.values()):
                backend.close()
            for other in self._others.values():
                other.close()
            self._open.close()
            self._others, self._outdated, self._backends = {}, [], {}
            if self.policy_hash:
                self.workspace.close()
            self._stamps, self.policy_hash = None, ""
            self.plan.close()
            self.log.close()


def _stamp(path: str) -> object:
    if not os.access(path, os.F_OK, follow_symlinks=False):  # as for most, and quicker than an exception
        return False
    try:
        found = os.stat(path)
    except OSError:
        return True
    return found.st_ino, found.st_size, found.st_ctime_ns
