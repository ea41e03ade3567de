"""Which hidden paths exist, without reading every folder on every call.

A folder's names change only with its ctime, so a new process checks one stamp a folder against a saved index.
A process that keeps asking starts a watch, and then checks nothing until an event arrives.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct

from agentguard.core.files.entries import join
from agentguard.core.files.root import ABSENT, Root
from agentguard.core.files.watch import Watch
from agentguard.core.policy.paths import PathRules
from agentguard.core.storage import load_if_sound, save

_VERSION = 2
# Timestamps are coarse. A folder that changed this recently could change again and keep its stamp.
_SETTLED_NS = 2_000_000_000
_SCANS_BEFORE_WATCHING = 4  # more than one shell command needs: starting and ending a watch takes time


class _Folder(NamedTuple):
    stamp: str  # empty when it cannot be relied on
    subfolders: list[str]
    hidden: list[str]
    names: str = ""  # all of them, between slashes


class _Saved(Struct):
    patterns: tuple[str, ...]
    folders: dict[str, _Folder]


class HiddenIndex:
    def __init__(
        self, root: Root, rules: PathRules, patterns: Sequence[str], saved: str, *, specials: bool = False
    ) -> None:
        self._specials = specials  # whether sockets, pipes and devices count as hidden
        self._root, self._rules, self._patterns, self._saved = root, rules, tuple(patterns), saved
        self._lock = threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._hidden: frozenset[str] = frozenset()
        self._watch: Watch | None = None
        self._changed: set[str] | None = None  # the folders to read again; None: check them all
        self._scans = self._generation = 0

    def generation(self) -> int | None:
        with self._lock:
            self._drain()
            return self._generation if self._watch and self._changed == set() else None

    def current(self) -> frozenset[str]:
        with self._lock:
            self._drain()
            if self._changed != set():
                self._scan()
            return self._hidden

    def listing(self) -> Callable[[str], bool]:
        """As of the last `current`."""
        folders = self._folders  # a scan replaces it, and never changes it

        def held(path: str) -> bool:
            folder, _, name = path.rpartition("/")
            return folder in folders and f"/{name}/" in folders[folder].names

        return held

    def _drain(self) -> None:
        happened, changed = self._watch.drain() if self._watch else (True, None)
        if happened:
            self._generation += 1
        self._changed = None if changed is None or self._changed is None else self._changed | changed

    def _scan(self) -> None:
        self._scans += 1
        first = self._scans == 1
        known = self._load() if first else self._folders
        changed = self._changed
        if self._scans == _SCANS_BEFORE_WATCHING:
            with contextlib.suppress(OSError):
                self._watch = Watch(self._root)
        if self._watch and changed is None:
            self._watch.forget()
        self._changed = None  # stays so if the scan fails
        folders: dict[str, _Folder] = {}
        waiting = [""]
        while waiting:
            path = waiting.pop()
            folder = known.get(path)
            if changed is None or path in changed or folder is None:
                folder = self._look(path, folder)
            folders[path] = folder
            waiting += folder.subfolders
        hidden = frozenset(path for folder in folders.values() for path in folder.hidden)
        if hidden != self._hidden:
            self._hidden = hidden
        if first and folders != known:
            with contextlib.suppress(OSError):  # only a cache
                save(self._saved, _Saved(self._patterns, folders), _VERSION)
        self._folders, self._changed = folders, set()

    def _look(self, path: str, known: _Folder | None) -> _Folder:
        try:
            self._start_watching(path)  # before reading, so that no change falls between the two
            status = self._root.lstat(path)
            stamp = f"{status.st_ino}:{status.st_ctime_ns}"
            if known and known.stamp == stamp:
                return known
            settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
            names = self._root.names(path)
        except OSError as error:
            if not path:
                raise
            # A folder that cannot be listed could hold anything.
            return _Folder("", [], [] if error.errno in ABSENT else [path])
        subfolders, hidden = [], []
        for name, kind in names.items():
            inner = join(path, name)
            if self._rules.matches_name(inner, kind == "dir") or (self._specials and kind == "other"):
                hidden.append(inner)
            elif kind == "dir":
                subfolders.append(inner)
        return _Folder(stamp if settled else "", subfolders, hidden, "/".join(["", *names, ""]))

    def _start_watching(self, path: str) -> None:
        if self._watch:
            try:
                self._watch.add(path)
            except OSError as error:
                if error.errno is not None:  # the folder's fault, not the watch's
                    raise
                self._watch = None

    def _load(self) -> dict[str, _Folder]:
        saved = load_if_sound(self._saved, _Saved, _VERSION)
        return saved.folders if saved and saved.patterns == self._patterns else {}

    def close(self) -> None:
        with self._lock:
            if self._watch:
                self._watch.close()
            self._watch = None
