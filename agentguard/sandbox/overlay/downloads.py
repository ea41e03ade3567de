"""The downloads that lie beneath a command's own caches. Each approval adds a folder of them."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from agentguard.core.plan.caches import AT_ONCE, Caches, caches_in, in_use
from agentguard.core.storage import locked, remove_tree
from agentguard.sandbox.hostenv.tools import names_in
from agentguard.sandbox.overlay.merging import merge

_MOST_FOLDERS = 8  # a mount's options must fit one page


@contextmanager
def downloads_beneath(own: str, caches: Caches, hosts: Mapping[str, str]) -> Iterator[list[str]]:
    """Topmost first. `hosts` are the host's package caches, by name."""
    mounted = f"{caches.downloads}.mounted.lock"
    count = len(names_in(caches.downloads))
    if count > _MOST_FOLDERS:
        _fold(caches.downloads, hosts)
    elif count > 1:  # better not beneath a running job, whose overlay would go stale
        with suppress(BlockingIOError), locked(mounted, AT_ONCE):
            _fold(caches.downloads, hosts)
    with ExitStack() as held:
        held.enter_context(locked(mounted, fcntl.LOCK_SH))
        folders = [f"{caches.downloads}/{name}" for name in reversed(names_in(caches.downloads))]
        if (pending := caches.current("network")) and pending != own:
            held.enter_context(in_use(pending))
            folders.insert(0, pending)
        yield folders


def _fold(downloads: str, hosts: Mapping[str, str]) -> None:
    """Into the oldest."""
    with locked(f"{downloads}/"):
        folders = [f"{downloads}/{name}" for name in names_in(downloads)]
        for later in folders[1:]:
            for name in caches_in(later):
                with suppress(OSError):  # too deep: none of it is precious
                    merge(f"{later}/{name}", f"{folders[0]}/{name}", [hosts[name]] if name in hosts else [])
            remove_tree(later)
