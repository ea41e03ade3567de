"""A running sandbox's TCP sockets, and who has them, as /proc shows them. `pid` is its first process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import psutil

_LISTENING = "0A"


class _Socket(NamedTuple):
    port: int
    listens: bool
    link: str  # as a descriptor of it reads


def listens_on(pid: int, port: int) -> bool:
    """Whether anything on its loopback does, which may be a shared one."""
    return any(it.listens and it.port == port for it in _on_loopback(pid))


def own_ports(pid: int) -> list[int]:
    """Those on which its own processes listen. The host holds the proxy's, and those that it carries."""
    ports = {it.link: it.port for it in _on_loopback(pid) if it.listens}
    return sorted({ports[link] for _, link in _descriptors(pid) if link in ports}) if ports else []


def program_at(pid: int, port: int) -> list[str]:
    """The arguments of the process that has connected from this port, which it can set at will."""
    import psutil

    links = {it.link for it in _on_loopback(pid) if it.port == port and not it.listens}
    with suppress(psutil.Error):
        return next((process.cmdline() for process, link in _descriptors(pid) if link in links), [])
    return []


def _on_loopback(pid: int) -> Iterator[_Socket]:
    for name in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{pid}/net/{name}") as table:
            for fields in map(str.split, table.readlines()[1:]):
                address, state, inode = fields[1], fields[3], fields[9]
                port = int(address.rpartition(":")[2], 16)
                yield _Socket(port, listens=state == _LISTENING, link=f"socket:[{inode}]")


def _descriptors(pid: int) -> Iterator[tuple["psutil.Process", str]]:
    import psutil

    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(OSError):
                for name in os.listdir(f"/proc/{process.pid}/fd"):
                    with suppress(OSError):
                        yield process, os.readlink(f"/proc/{process.pid}/fd/{name}")
