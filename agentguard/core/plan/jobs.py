"""The list of a plan's running jobs, which any process can read. A job's guard holds its folder's lock."""

import fcntl
import os
import threading
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from agentguard.base.storage import load_if_sound, locked
from agentguard.results import JobInfo

CLEARED = "cleared"  # in a job's folder: the scratch that it started from is no longer the plan's


class Listing(Struct, frozen=True):
    info: JobInfo
    # Where its guard keeps the network namespace open, and which one that is. Empty if it is not shared.
    loopback: str = ""
    inode: int = 0
    host_ports: frozenset[int] = frozenset()  # that can be reached from it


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


def open_loopback(plan_folder: str, host_ports: Iterable[int]) -> int | None:
    """The network namespace that the plan's jobs share, while any of them runs."""
    for listing in running(plan_folder):
        if listing.host_ports != set(host_ports):
            continue
        with suppress(OSError):
            if listing.loopback and os.stat(listing.loopback).st_ino == listing.inode:
                fd = os.open(listing.loopback, os.O_RDONLY)
                if os.fstat(fd).st_ino == listing.inode:
                    return fd
                os.close(fd)
    return None
