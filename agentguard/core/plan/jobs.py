"""A plan's running jobs and client, for any process. The guard of each holds its folder's lock."""

import fcntl
import os
import threading
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from agentguard.base.storage import load_if_sound, locked, save
from agentguard.results import JobInfo

CLEARED = "cleared"  # in a job's folder: the scratch that it started from is no longer the plan's


class Listing(Struct, frozen=True):
    info: JobInfo
    # Where its guard keeps the network namespace open, and which one that is.
    loopback: str = ""
    inode: int = 0
    host_ports: frozenset[int] = frozenset()  # that can be reached from it
    is_shared: bool = True  # the plan's commands join its loopback
    pid: int = 0  # of its sandbox's first process

    def open_loopback(self) -> int | None:
        with suppress(OSError):
            if self.loopback and os.stat(self.loopback).st_ino == self.inode:
                fd = os.open(self.loopback, os.O_RDONLY)
                if os.fstat(fd).st_ino == self.inode:
                    return fd
                os.close(fd)
        return None


def enlist(
    folder: str, info: JobInfo, loopback: int, pid: int, host_ports: Iterable[int], *, is_shared: bool
) -> None:
    listing = Listing(
        info=info,
        loopback=f"/proc/{os.getpid()}/fd/{loopback}",
        inode=os.fstat(loopback).st_ino,
        host_ports=frozenset(host_ports),
        is_shared=is_shared,
        pid=pid,
    )
    save(f"{folder}/job.json", listing)


class StopSignal(threading.Event):
    """Also set once a person, in another process, has asked for that."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._request = f"{folder}/stop"

    def is_set(self) -> bool:
        return super().is_set() or self.is_requested()

    def is_requested(self) -> bool:
        return os.path.exists(self._request)


def job_folders(plan_folder: str) -> list[str]:
    try:
        return [f"{plan_folder}/jobs/{name}" for name in os.listdir(f"{plan_folder}/jobs")]
    except FileNotFoundError:
        return []


def is_held(folder: str) -> bool:
    try:
        with locked(f"{folder}/", fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


def listing_in(folder: str) -> Listing | None:
    return load_if_sound(f"{folder}/job.json", Listing)


def running(plan_folder: str) -> list[Listing]:
    found = filter(None, map(listing_in, filter(is_held, job_folders(plan_folder))))
    return sorted(found, key=lambda it: it.info.time)


def with_client(plan_folder: str) -> list[Listing]:
    folder = f"{plan_folder}/wrap"
    client = listing_in(folder) if is_held(folder) else None
    return [*filter(None, [client]), *running(plan_folder)]


def open_loopback(plan_folder: str, host_ports: Iterable[int]) -> int | None:
    """The network namespace that the plan's jobs share, while any of them runs."""
    for listing in running(plan_folder):
        may_join = listing.is_shared and listing.host_ports == set(host_ports)
        if may_join and (fd := listing.open_loopback()) is not None:
            return fd
    return None
