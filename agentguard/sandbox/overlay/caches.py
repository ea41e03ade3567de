"""Copy-on-write layers on the host's package caches. Each workspace has its own.

Mounting one takes about as long as starting a sandbox. So a command gets those whose tools it names, and
the lasting ones that the workspace has written to.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from agentguard.sandbox.hostenv.provisions import Provisions
from agentguard.sandbox.hostenv.tools import CACHES, names_in
from agentguard.sandbox.overlay.run_folders import RunFolder
from agentguard.sandbox.protocol import Job

_NAMES = [name for cache in CACHES.values() for name in cache.programs.split()]
_PROGRAMS = rf"(?<![\w.-])(?:{'|'.join(_NAMES)})(?![\w./-])"


class Mounts(NamedTuple):
    overlays: list[tuple[str, list[str], str, str]]  # target, lower, upper, work
    variables: dict[str, str]


def layers_folder(job: Job) -> str:
    """Not inside the private cache, where a command could leave a link in a layer's place."""
    return f"{job.cache}.layers"


@contextmanager
def layered(job: Job, provisions: Provisions, home: str) -> Iterator[Mounts]:
    mounts = Mounts([], {})
    wanted = [] if job.script.read_only else _wanted(job, provisions)
    if not wanted:
        yield mounts
        return
    with ExitStack() as stack:
        run = RunFolder(job.cache)
        stack.callback(run.close)
        for name in wanted:
            cache, target = CACHES[name], provisions.caches[name]
            lower = [target]
            if not os.path.isdir(target):
                lower = [_made(f"{run.path}/{name}.empty")]
                target = f"{home}/{cache.linked}" if cache.linked else target
            upper = f"{layers_folder(job)}/{name}"
            # Two overlays cannot share it, so the second one's writes are dropped. A job would hold it
            # for hours, so only one that can download anything asks for it.
            if (job.background and not job.proxy) or not _claim(upper, stack):
                lower, upper = [_made(upper), *lower], _made(f"{run.path}/{name}")
            mounts.overlays.append((target, lower, upper, _made(f"{run.path}/{name}.work")))
            if cache.variable:
                in_home = os.path.dirname(f"{home}/{cache.linked}")
                mounts.variables[cache.variable] = in_home if cache.linked else target
        yield mounts


def _wanted(job: Job, provisions: Provisions) -> list[str]:
    named = set(re.findall(_PROGRAMS, job.script.text))
    written = names_in(layers_folder(job))

    def is_wanted(name: str) -> bool:
        cache = CACHES[name]
        return not named.isdisjoint(cache.programs.split()) or (cache.lasting and name in written)

    return [name for name in provisions.caches if job.proxy or is_wanted(name)]


def _made(folder: str) -> str:
    os.makedirs(folder, 0o700, exist_ok=True)
    return folder


def _claim(layer: str, stack: ExitStack) -> bool:
    os.chmod(_made(layer), 0o700)  # whatever mode the last command gave it
    fd = os.open(layer, os.O_RDONLY)
    stack.callback(os.close, fd)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    stack.callback(_remove_if_empty, layer)
    return True


def _remove_if_empty(layer: str) -> None:
    with suppress(OSError):
        os.rmdir(layer)
