"""The downloads that lie beneath a command's own caches. Each approval adds a folder of them."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from agentguard.base.storage import locked, remove_tree
from agentguard.core.plan.caches import AT_ONCE, OFFLINE, Caches, caches_in, in_use
from agentguard.sandbox.hostenv.tools import names_in
from agentguard.sandbox.overlay.merging import merge, uncover

_MOST_FOLDERS = 8  # a mount's options must fit one page
# What the others are folded into. These names sort before any ID, and in this order.
_FOR_ALL, _FOR_ORDINARY = "0", f"0{OFFLINE}"


@contextmanager
def downloads_beneath(own: str, caches: Caches, hosts: Mapping[str, str]) -> Iterator[list[str]]:
    """Topmost first. `hosts` are the host's package caches, by name."""
    mounted = f"{caches.downloads}.mounted.lock"
    unfolded = _unfolded(caches)
    if len(unfolded) > _MOST_FOLDERS:
        _fold(caches, hosts)
    elif unfolded:  # better not beneath a running job, whose overlay would go stale
        with suppress(BlockingIOError), locked(mounted, AT_ONCE):
            _fold(caches, hosts)
    with ExitStack() as held:
        held.enter_context(locked(mounted, fcntl.LOCK_SH))
        names = names_in(caches.downloads)
        if names and own != caches.current("ordinary"):
            names = [name for name in names if not name.endswith(OFFLINE)]
        folders = [f"{caches.downloads}/{name}" for name in reversed(names)]
        if (pending := caches.current("network")) and pending != own:
            held.enter_context(in_use(pending))
            folders.insert(0, pending)
        yield folders


def _unfolded(caches: Caches) -> list[str]:
    return [name for name in names_in(caches.downloads) if name not in (_FOR_ALL, _FOR_ORDINARY)]


def _fold(caches: Caches, hosts: Mapping[str, str]) -> None:
    for_all, for_ordinary = f"{caches.downloads}/{_FOR_ALL}", f"{caches.downloads}/{_FOR_ORDINARY}"
    with caches.arranging_downloads():
        for later in (f"{caches.downloads}/{name}" for name in _unfolded(caches)):
            into = for_ordinary if later.endswith(OFFLINE) else for_all
            os.makedirs(into, 0o700, exist_ok=True)
            for name in caches_in(later):
                beneath = [hosts[name]] if name in hosts else []
                with suppress(OSError):  # too deep: none of it is precious
                    if into == for_ordinary:
                        beneath.append(f"{for_all}/{name}")
                    elif name in caches_in(for_ordinary):  # which lies on top, and is older
                        uncover(f"{for_ordinary}/{name}", f"{later}/{name}")
                    merge(f"{later}/{name}", f"{into}/{name}", beneath)
            remove_tree(later)
