"""The `namespaces` backend: an overlay on the workspace's own path, whose upper folder is the effect."""

import dataclasses
import os
import sys
import threading

from agentguard.core.display import some
from agentguard.core.policy.model import Policy
from agentguard.core.storage import remove_tree
from agentguard.errors import from_os_error
from agentguard.sandbox.hostenv import environment
from agentguard.sandbox.hostenv.provisions import Setting, Settings, open_cache, pipelines
from agentguard.sandbox.launch import Launcher, Message, NotStarted
from agentguard.sandbox.limits import backstops
from agentguard.sandbox.overlay import marks as overlay
from agentguard.sandbox.overlay.layers import Layers, Unsupported
from agentguard.sandbox.overlay.run_folders import Slot
from agentguard.sandbox.overlay.upper import TooMuch, Upper
from agentguard.sandbox.protocol import Effect, Job, Outcome

_HOME, _CACHE = "/run/agentguard/home", "/run/agentguard/cache"
_PROXY_PORT = 31280  # on the sandbox's own loopback, below the ports that the kernel hands out
_NO_WORK: Message = {"overlays": [], "binds": [], "write": [], "proxy_port": 0, "pipelines": []}


class NamespacesBackend:
    name = "namespaces"

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._launcher = Launcher()
        self._settings = Settings()
        self._layers: Layers | None = None
        self._slot: Slot | None = None
        self._overlay_fails: set[str] = set()
        self._lock = threading.Lock()

    def unavailable(self, workspace: str) -> str | None:
        if sys.platform != "linux":
            return "it needs Linux"
        with self._lock:
            cause = self._launcher.probe(_bare_spec(self._policy), _NO_WORK)
        return cause and f"{cause}; {_remedy()}"

    def run(self, job: Job) -> Outcome:
        with self._lock:
            try:
                outcome = self._run(job)
            except OSError as error:
                raise from_os_error(error) from None
            self._launcher.prepare_next()
            return outcome

    def close(self) -> None:
        self._launcher.close()
        self._close_slot()

    def _close_slot(self) -> None:
        slot, self._slot = self._slot, None
        if slot:
            slot.close()

    def _run(self, job: Job) -> Outcome:
        workspace = job.view.workspace
        setting = self._settings.for_job(job)
        spec, work = _spec(job, setting), _work(job, setting)
        # Only our own IDs are mapped, and an overlay cannot copy up what belongs to others.
        owners = {
            (status.st_uid, status.st_gid) for status in (os.fstat(root.fd) for root in workspace.roots)
        }
        foreign = owners != {(spec["uid"], spec["gid"])}
        if not (job.script.mirror or foreign or workspace.path in self._overlay_fails):
            try:
                return self._on_overlay(job, spec, work)
            except (Unsupported, NotStarted) as error:
                if isinstance(error, NotStarted) and not error.overlay:
                    raise
                self._overlay_fails.add(workspace.path)
        return self._on_mirror(job, spec, work)

    def _on_overlay(self, job: Job, spec: Message, work: Message) -> Outcome:
        if self._layers is None or self._layers.folder != job.folder:
            self._layers = Layers(job.folder)
        if self._slot is None or self._slot.cache != job.cache or not os.path.isdir(self._slot.path):
            self._close_slot()
            self._slot = Slot(job.cache)
        layers, slot, workspace = self._layers, self._slot, job.view.workspace
        layers.sync(job)
        overlays: list[tuple[str, list[str], str | None, str | None]] = []
        binds, uppers, renew = [], [], []
        for root in sorted(workspace.roots, key=lambda root: len(root.path)):
            name, top = ("work", "") if root is workspace.root else ("git", root.path)
            lower = [*layers.lower(name), root.path]
            # The upper folder gives the merged one its mode.
            renew += [
                (slot.upper(name), overlay.open_mode(os.fstat(root.fd).st_mode)),
                (slot.work(name), 0o700),
            ]
            if not job.script.read_only:
                overlays.append((root.path, lower, slot.upper(name), slot.work(name)))
                uppers.append(Upper(job, layers, slot.upper(name), top))
            elif len(lower) > 1 or len(workspace.roots) > 1:
                overlays.append((root.path, [slot.upper(name), *lower], None, None))
            else:
                binds.append((root.path, root.path, False))
        try:
            work = work | {"overlays": overlays, "binds": binds}
            outcome = self._launcher.run(job, spec | {"renew": renew}, work, [slot.path, job.cache])
            return outcome if outcome.stopped or not uppers else _with_effects(outcome, uppers)
        finally:
            for upper in uppers:
                upper.clear()

    def _on_mirror(self, job: Job, spec: Message, work: Message) -> Outcome:
        from agentguard.sandbox.mirror.copy import Mirror

        mirror = Mirror(job)
        mirror.sync()
        copies = {top or job.view.workspace.path: mirror.locate(top) for top in mirror.places}
        binds = [(copies[path], path, not job.script.read_only) for path in sorted(copies)]
        outcome = self._launcher.run(job, spec, work | {"binds": binds}, [*copies.values(), job.cache])
        if outcome.stopped == "disk_mb":  # or what it wrote to scratch would stay
            for copy in copies.values():
                remove_tree(copy)
        return outcome if job.script.read_only else mirror.finish(outcome)


def _with_effects(outcome: Outcome, uppers: list[Upper]) -> Outcome:
    try:
        for upper in uppers:
            upper.scan()
    except TooMuch:
        hint = (
            "what the command left is larger than `disk_mb` under [limits], or deeper than a plan can hold."
        )
        return dataclasses.replace(
            outcome, exit_code=outcome.exit_code or 137, stopped="disk_mb", hints=(hint,)
        )
    effects: dict[str, Effect] = {}
    for upper in uppers:
        effects |= upper.effects()
        upper.keep_scratch()
    hints = outcome.hints
    if left_out := [path for upper in uppers for path in upper.left_out]:
        hints += (f"left out, since a plan holds only files, folders and links: {some(left_out)}",)
    return dataclasses.replace(outcome, effects=effects, hints=hints)


def _work(job: Job, setting: Setting) -> Message:
    network = environment.through_proxy(_PROXY_PORT) if job.proxy else environment.OFFLINE
    return _NO_WORK | {
        "write": [] if job.script.read_only else [root.path for root in job.view.workspace.roots],
        "proxy_port": _PROXY_PORT if job.proxy else 0,
        "pipelines": pipelines(job, setting, environment.private(_HOME, "/tmp", _CACHE) | network),
    }


def _bare_spec(policy: Policy) -> Message:
    return {
        "backend": "namespaces",
        "host_loopback": False,
        "uid": os.geteuid(),
        "gid": os.getegid(),
        **backstops(policy.limits),
        **dict.fromkeys(("read", "secret", "write", "folders", "private", "renew"), ()),
        "links": {},
        "files": {},
    }


def _spec(job: Job, setting: Setting) -> Message:
    """All that is set up ahead of the call. A prepared sandbox is used only while this is the same."""
    return _bare_spec(job.policy) | {
        "read": setting.grants.read,
        "secret": setting.grants.secret,
        "links": setting.grants.links | {f"{_HOME}/{name}": to for name, to in setting.home_links.items()},
        "files": {f"{_HOME}/{name}": content for name, content in setting.home_files.items()},
        "folders": [_HOME, *(root.path for root in job.view.workspace.roots)],
        "write": [(job.cache, _CACHE)],
        "private": [_HOME, _CACHE],
        "stamp": [setting.stamp, open_cache(job)],
    }


# A setting, the value at which it stands in the way, and what to do.
_OBSTACLES = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces: give this Python an AppArmor profile with `userns,`, or run"
        " `sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
    ("user/max_user_namespaces", "0", "user namespaces are off: run `sysctl user.max_user_namespaces=15000`"),
    ("kernel/unprivileged_userns_clone", "0", "run `sysctl kernel.unprivileged_userns_clone=1`"),
)


def _remedy() -> str:
    for name, value, remedy in _OBSTACLES:
        if os.path.exists(f"/proc/sys/{name}"):
            with open(f"/proc/sys/{name}") as file:
                if file.read().strip() == value:
                    return remedy
    return "it needs Linux 5.12 and user namespaces, which a container's default profile forbids"
