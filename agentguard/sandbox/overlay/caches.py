"""A command's caches as overlays. core/plan/caches.py says whose each layer is. From the top:

the run's own          what this command writes; merged into the next when it ends
its kind's             what the plan's earlier commands of that kind wrote
the plan's downloads   what its commands with the network wrote
the workspace's        the same, of plans that were approved
the host's             a package cache of the person's

Mounting one takes about as long as starting a sandbox. So a command gets the package caches whose tools it
names, and the lasting ones that have been written to. The private cache is a plain folder where that will do.
"""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from agentguard.core.plan.caches import PRIVATE, Caches, caches_in, in_use, without_writers, written_directly
from agentguard.sandbox.hostenv.provisions import Provisions
from agentguard.sandbox.hostenv.tools import CACHES, names_in
from agentguard.sandbox.overlay.copying import copy_newer
from agentguard.sandbox.overlay.downloads import downloads_beneath
from agentguard.sandbox.overlay.marks import can_hold_layers
from agentguard.sandbox.overlay.merging import merge, uncover
from agentguard.sandbox.overlay.run_folders import RunFolder, runs_folder
from agentguard.sandbox.protocol import Job

HOME, CACHE = "/run/agentguard/home", "/run/agentguard/cache"  # in the sandbox
_NAMES = [name for cache in CACHES.values() for name in cache.programs.split()]
_PROGRAMS = rf"(?<![\w.-])(?:{'|'.join(_NAMES)})(?![\w./-])"
_PATIENCE_SECONDS = 2.0


class Overlay(NamedTuple):
    target: str
    lower: list[str]
    upper: str
    work: str


class Mounts(NamedTuple):
    overlays: list[Overlay]
    variables: dict[str, str]


@contextmanager
def layered(job: Job, provisions: Provisions) -> Iterator[Mounts]:
    """The sandbox has `job.cache` at `CACHE` already, beneath any overlay."""
    own = os.path.dirname(job.cache)
    with ExitStack() as stack:
        stack.enter_context(in_use(own))
        downloads = []
        if job.caches and not job.script.read_only:
            downloads = stack.enter_context(downloads_beneath(own, job.caches, provisions.caches))
        if job.caches and own == job.caches.current("network"):
            stack.callback(_uncover_downloads, job.caches, own)
        overlays: dict[str, Overlay] = {}
        if names := _wanted(job, provisions, own, downloads):
            run = stack.enter_context(_run_folder(job))
            if can_hold_layers(f"{run}/probe"):
                overlays = {name: _overlay(name, provisions, [own, *downloads], run) for name in names}
                stack.callback(_keep, job, own, overlays)
            else:  # the launcher then mounts each upper folder alone
                _copy_downloads(own, downloads, names)
                for name in set(names) - {PRIVATE}:
                    overlays[name] = _overlay(name, provisions, [], run)._replace(
                        upper=_made(f"{own}/{name}")
                    )
        if PRIVATE not in overlays:
            stack.enter_context(written_directly(job.cache))
        yield Mounts(list(overlays.values()), _variables(overlays))


@contextmanager
def _run_folder(job: Job) -> Iterator[str]:
    folder = RunFolder(runs_folder(job))
    try:
        yield folder.path
    finally:
        if job.keeps_effects:  # a call is waiting, and removing folders would add a quarter to its time
            threading.Thread(target=folder.close).start()
        else:
            folder.close()


def _wanted(job: Job, provisions: Provisions, own: str, downloads: list[str]) -> list[str]:
    # A job or `try` can run for hours. If it wrote straight to its folder, nothing could be merged there.
    runs_beside_others = not job.keeps_effects
    is_layered = runs_beside_others or any(names_in(f"{folder}/{PRIVATE}") for folder in downloads)
    private = [PRIVATE] if is_layered else []
    if job.script.read_only:
        return private
    named = set(re.findall(_PROGRAMS, job.script.text))
    written = {name for folder in (own, *downloads) for name in caches_in(folder)}

    def is_wanted(name: str) -> bool:
        cache = CACHES[name]
        return not named.isdisjoint(cache.programs.split()) or (cache.lasting and name in written)

    return private + [name for name in provisions.caches if job.proxy or is_wanted(name)]


def _overlay(name: str, provisions: Provisions, folders: list[str], run: str) -> Overlay:
    lower = [f"{folder}/{name}" for folder in folders if os.path.isdir(f"{folder}/{name}")]
    if name == PRIVATE:
        target = CACHE
    elif os.path.isdir(target := provisions.caches[name]):
        lower.append(target)
    elif CACHES[name].linked:
        target = f"{HOME}/{CACHES[name].linked}"
    lower = lower or [_made(f"{run}/{name}.empty")]
    return Overlay(target, lower, _made(f"{run}/{name}"), _made(f"{run}/{name}.work"))


def _variables(overlays: dict[str, Overlay]) -> dict[str, str]:
    variables = {}
    for name, overlay in overlays.items():
        if (cache := CACHES.get(name)) and cache.variable:
            in_home = os.path.dirname(f"{HOME}/{cache.linked}")
            variables[cache.variable] = in_home if cache.linked else overlay.target
    return variables


def _keep(job: Job, own: str, overlays: dict[str, Overlay]) -> None:
    """Nothing is kept if `own` was dropped while the command ran."""
    for overlay in overlays.values():
        os.chmod(overlay.upper, 0o700)  # whatever mode the command gave it
    written = {name: overlay for name, overlay in overlays.items() if os.listdir(overlay.upper)}
    if not written:
        return
    # A job that ends waits for the command that runs, as it does to hand over its scratch.
    with suppress(OSError), _alone_with(own, until=job.cancel if job.background else None):
        for name, overlay in written.items():
            layer = f"{own}/{name}"
            merge(overlay.upper, layer, [lower for lower in overlay.lower if lower != layer])


def _uncover_downloads(caches: Caches, downloads: str) -> None:
    """An offline command may have deleted or rewritten what has now been downloaded again."""
    for folder in filter(None, (caches.current("ordinary"), caches.current("secret"))):
        with suppress(OSError), _alone_with(folder):
            for name in caches_in(folder) & caches_in(downloads):
                uncover(f"{folder}/{name}", f"{downloads}/{name}")


def _copy_downloads(own: str, downloads: list[str], names: list[str]) -> None:
    for folder in reversed(downloads):
        with suppress(OSError), _alone_with(folder):
            for name in caches_in(folder).intersection(names):
                copy_newer(f"{folder}/{name}", _made(f"{own}/{name}"))


@contextmanager
def _alone_with(folder: str, until: threading.Event | None = None) -> Iterator[None]:
    """Raises `BlockingIOError` if a command still writes to it after a moment, and `until` is set."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(without_writers(folder))
                break
            except BlockingIOError:
                if time.monotonic() > deadline and (until is None or until.is_set()):
                    raise
                time.sleep(0.01)
        yield


def _made(folder: str) -> str:
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    return folder
