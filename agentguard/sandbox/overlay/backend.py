"""The `namespaces` backend: an overlay on the workspace's own path, whose upper folder is the effect."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from agentguard.base.storage import is_within
from agentguard.core.backend import CLIENT_HOME, CLIENT_SETTINGS, PROXY_PORT, Client, Snapshot
from agentguard.core.files import Area, Entry, Node, Workspace
from agentguard.sandbox.effects.tree import git_discovery, open_mode
from agentguard.sandbox.hostenv import environment
from agentguard.sandbox.hostenv.authorities import copy_authorities
from agentguard.sandbox.hostenv.provisions import Provisions, pipelines
from agentguard.sandbox.hostenv.tools import CACHES
from agentguard.sandbox.launcher.linux import overrides_modes
from agentguard.sandbox.launcher.wire import Message
from agentguard.sandbox.local.backend import LocalBackend, lasting_tmp, open_cache
from agentguard.sandbox.local.launch import NoOverlay
from agentguard.sandbox.local.limits import backstops
from agentguard.sandbox.local.obstacles import remedy
from agentguard.sandbox.overlay.caches import CACHE, HOME, Mounts, layered
from agentguard.sandbox.overlay.layers import Layers, adopt, copy_layers
from agentguard.sandbox.overlay.live import Mounted
from agentguard.sandbox.overlay.run_folders import RunFolder, runs_folder
from agentguard.sandbox.overlay.upper import Upper
from agentguard.sandbox.protocol import Job, Outcome, Policy

_AUTHORITIES = "/run/agentguard/authorities"
_NO_WORK: Message = {
    "overlays": [],
    "caches": [],
    "binds": [],
    "write": [],
    "proxy_port": 0,
    "host_ports": [],
    "shares": False,
    "views": [],
    "tmp": None,
    "pipelines": [],
}


class NamespacesBackend(LocalBackend):
    name = "namespaces"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._layers: Layers | None = None
        self._run_folder: RunFolder | None = None
        self._left: Upper | None = None  # by a job
        self._client_ended: str | None = None  # its folder
        self._pushed: set[str] = set()  # into the last run
        self._stored: dict[str, tuple[Node, Entry]] = {}  # the files of a client that runs, as they were read
        self._overlay_fails: set[str] = set()

    def close(self) -> None:
        super().close()
        if self._layers:
            self._layers.close()
        if self._run_folder:
            self._run_folder.close()
            self._run_folder = None

    def _run_folder_in(self, runs: str) -> RunFolder:
        """The last command's folder, which the prepared sandbox has renewed, if it is still there."""
        last = self._run_folder
        if last and not (os.path.dirname(last.path) == runs and os.path.isdir(last.path)):
            self.close()
        if self._run_folder is None:
            self._run_folder = RunFolder(runs)
        return self._run_folder

    def copy_layers(self, folder: str, to: str) -> None:
        copy_layers(folder, to)

    def adopt(self, job: Job) -> str:
        if not (self._layers and self._left):
            return "it ran on a copy of the workspace"
        if paths := self._left.scratch_touched():
            if self._left.rewrote_files():  # what it built from them would pass for up to date
                return "that may be built from its own changes to files"
            adopt(job, self._layers, paths)
        return ""

    def cannot_wrap(self, workspace: Workspace) -> str:
        if not self.sees_execs:
            return "another supervisor has the kernel's one listener, so its programs could not be judged"
        return (
            "the workspace is another user's, so an overlay cannot change it"
            if _is_foreign(workspace)
            else ""
        )

    def snapshot(self, job: Job, folder: str, added: Iterable[str], room: int, *, running: bool) -> Snapshot:
        from agentguard.sandbox.overlay.snapshot import LastingUpper

        upper = LastingUpper(job, self._layers_of(job), folder, self._stored if running else None)
        found = upper.snapshot(added, room)
        if self._client_ended == folder:  # nothing of it is left running, which moving scratch relies on
            self._client_ended, self._left = None, upper
            upper.keep_scratch()
        return found

    def _layers_of(self, job: Job) -> Layers:
        if self._layers is None or self._layers.folder != job.folder:
            self._layers = Layers(job.folder)
        return self._layers

    def _probe(self) -> str | None:
        cause = self._launcher.probe(_bare_spec(self._policy), _NO_WORK)
        return cause and f"{cause}; {remedy()}"

    def _run(self, job: Job, provisions: Provisions) -> Outcome:
        provisions = provisions.placed(HOME)
        with layered(job, provisions) as caches:
            spec, work = _spec(job, provisions), _work(job, provisions, caches)
            if job.client:
                with _at_home(spec, job.client, provisions) as spec:
                    return self._wrap(job, job.client, spec, work)
            return self._on_view(job, spec, work)

    def _wrap(self, job: Job, client: Client, spec: Message, work: Message) -> Outcome:
        """Its folders are made here and not by the launcher, which would renew them for the next command."""
        work, folders = self._mounts(job, client.folder, work)
        for folder, mode in folders:
            os.mkdir(folder)
            os.chmod(folder, mode)
        outcome = self._launch(job, spec, work, client.folder, client.home.own, client.home.shared)
        self._client_ended = client.folder
        return outcome

    def _on_view(self, job: Job, spec: Message, work: Message) -> Outcome:
        workspace = job.view.workspace
        has_other_owners = workspace.is_shared() or _is_foreign(workspace)
        if not (job.script.mirror or has_other_owners or workspace.path in self._overlay_fails):
            with suppress(NoOverlay):
                return self._on_overlay(job, spec, work)
            self._overlay_fails.add(workspace.path)
        return self._on_mirror(job, spec, work)

    def _on_overlay(self, job: Job, spec: Message, work: Message) -> Outcome:
        folder = self._run_folder_in(runs_folder(job))
        work, renew = self._mounts(job, folder.path, work)
        try:
            outcome = self._launch(job, spec | {"renew": renew}, work, folder.path)
            if job.script.read_only:
                return outcome
            left = Upper(job, self._layers_of(job), folder.path, self._pushed)
            self._left = left if job.background else None
            return left.finish(outcome)
        finally:
            for area in () if job.script.read_only else map(Area.of, job.view.workspace.tops):
                folder.clear(area)

    def _launch(self, job: Job, spec: Message, work: Message, upper: str, *also_written: str) -> Outcome:
        """On overlays. A run that lasts hands its mounts over."""
        workspace, written = job.view.workspace, [upper, *also_written, *_lasting(job, work)]
        self._pushed = set()
        if job.script.read_only or not job.follow:
            return self._launcher.run(job, spec, work, written)
        work = work | {"views": [root.path for root in workspace.roots]}
        return self._launcher.run(job, spec, work, written, serve_view=partial(self._serving, job, upper))

    @contextmanager
    def _serving(self, job: Job, upper: str, fds: dict[str, int]) -> Iterator[None]:
        assert job.follow
        with closing(Mounted(job.view.workspace, upper, fds)) as view, job.follow(view):
            self._pushed = view.pushed
            yield

    def _mounts(self, job: Job, base: str, work: Message) -> tuple[Message, list[tuple[str, int]]]:
        """The work with the view's mounts, and the empty folders in `base` that they need, with modes."""
        layers, workspace = self._layers_of(job), job.view.workspace
        layers.sync(job)
        overlays: list[tuple[str, list[str], str | None, str | None]] = []
        binds, folders = [], []
        for root in sorted(workspace.roots, key=lambda root: len(root.path)):
            area = Area.WORK if root is workspace.root else Area.GIT
            lower, upper = [*layers.lower(area), root.path], f"{base}/{area}"
            # The upper folder gives the merged one its mode.
            folders += [(upper, open_mode(os.fstat(root.fd).st_mode)), (f"{upper}.work", 0o700)]
            if not job.script.read_only:
                overlays.append((root.path, lower, upper, f"{upper}.work"))
            elif len(lower) > 1 or len(workspace.roots) > 1:
                overlays.append((root.path, [upper, *lower], None, None))
            else:
                binds.append((root.path, root.path, False))
        return work | {"overlays": overlays, "binds": work["binds"] + binds}, folders

    def _on_mirror(self, job: Job, spec: Message, work: Message) -> Outcome:
        from agentguard.sandbox.mirror import Mirror

        mirror = Mirror(job)
        mirror.sync()
        binds = [(copy, path, not job.script.read_only) for path, copy in sorted(mirror.copies.items())]
        written = [*mirror.copies.values(), *_lasting(job, work)]
        outcome = self._launcher.run(job, spec, work | {"binds": work["binds"] + binds}, written)
        return mirror.finish_confined(outcome)


def _is_foreign(workspace: Workspace) -> bool:
    """Only our own IDs are mapped, and an overlay cannot copy up what belongs to others."""
    statuses = [os.fstat(root.fd) for root in workspace.roots]
    return any((it.st_uid, it.st_gid) != (os.geteuid(), os.getegid()) for it in statuses)


@contextmanager
def _at_home(spec: Message, client: Client, provisions: Provisions) -> Iterator[Message]:
    from agentguard.sandbox.overlay.client_home import furnished

    caches = filter(None, (CACHES[name].linked for name in provisions.caches))
    links = {path: f"{HOME}/{path}" for path in (*provisions.home_files, *provisions.home_links, *caches)}
    files = {path[2:]: it for path, it in client.files.items() if path.startswith("~/")}
    settings = {
        f"{CLIENT_SETTINGS}/{path}": it for path, it in client.files.items() if not path.startswith("~/")
    }
    home = client.home
    sessions = [(f"{home.shared}/{path}", f"{CLIENT_HOME}/{path}") for path in home.sessions]
    with furnished(home, links, files):
        yield spec | {
            "files": spec["files"] | settings,
            "write": [*spec["write"], (home.own, CLIENT_HOME), *sessions],
            "private": [*spec["private"], CLIENT_HOME],
        }


def _lasting(job: Job, work: Message) -> list[str]:
    """The folders, besides the workspace, in which a command's writes outlive it."""
    uppers = [upper for _, _, upper, _ in work["caches"]]
    return [job.cache, *uppers, *filter(None, [work["tmp"]])]


def _work(job: Job, provisions: Provisions, caches: Mounts) -> Message:
    network, binds = environment.OFFLINE, []
    if job.proxy:
        network = environment.through_proxy(PROXY_PORT, job.policy.network.allow, has_relay=bool(job.client))
        copies = f"{job.folder}/authorities"
        network |= {it: f"{_AUTHORITIES}/{it}" for it in copy_authorities(job.view.workspace.path, copies)}
        binds.append((copies, _AUTHORITIES, False))
    variables = environment.private(HOME, "/tmp", CACHE) | network | git_discovery(job.view.workspace)
    writable = [] if job.script.read_only else [root.path for root in job.view.workspace.roots]
    return _NO_WORK | {
        "caches": list(map(tuple, caches.overlays)),
        "write": [*writable, *(target for target, *_ in caches.overlays)],
        "binds": binds,
        "host_ports": sorted(set(job.policy.network.host_ports)) if job.reached else [],
        "shares": bool(job.background or job.client or job.published),
        "tmp": lasting_tmp(job),
        "proxy_port": PROXY_PORT if job.proxy else 0,
        "pipelines": pipelines(job, provisions, variables | caches.variables),
    }


def _bare_spec(policy: Policy) -> Message:
    return {
        "backend": "namespaces",
        "host_loopback": False,
        "joins": False,
        "uid": os.geteuid(),
        "gid": os.getegid(),
        "overrides_modes": overrides_modes(),
        **backstops(policy.limits),
        **dict.fromkeys(("read", "secret", "write", "folders", "private", "renew"), ()),
        "links": {},
        "files": {},
    }


def _spec(job: Job, provisions: Provisions) -> Message:
    """All that is set up ahead of the call. A prepared sandbox is used only while this is the same."""
    home_links = {f"{HOME}/{name}": target for name, target in provisions.home_links.items()}
    files = {f"{HOME}/{name}": content for name, content in provisions.home_files.items()}
    above = job.view.workspace.enclosing_git
    is_bound = above and any(is_within(above.tree, path) for path in provisions.grants.read)
    if above and above.folder != f"{above.tree}/.git" and not is_bound:
        files[f"{above.tree}/.git"] = os.fsencode(f"gitdir: {above.folder}\n")
    return _bare_spec(job.policy) | {
        "joins": job.loopback is not None,
        "read": provisions.grants.read,
        "secret": provisions.grants.secret,
        "links": provisions.grants.links | home_links,
        "files": files,
        "folders": [HOME, *(root.path for root in job.view.workspace.roots)],
        "write": [(job.cache, CACHE)],
        "private": [HOME, CACHE],
        "stamp": [provisions.stamp, open_cache(job)],
    }
