"""Which hidden paths exist, without reading every folder on every call.

A folder's names change only with its ctime, so a new process checks one stamp a folder against a saved index.
A process that keeps asking starts a watch, and then checks nothing until an event arrives.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from agentguard.base.storage import load_if_sound, save
from agentguard.core.files.credentials import SETTLED_NS
from agentguard.core.files.entries import join
from agentguard.core.files.hiding import Hiding
from agentguard.core.files.root import ABSENT, Root
from agentguard.core.files.watch import Watch
from agentguard.core.policy.credentials import Kind

_VERSION = 3
_SCANS_BEFORE_WATCHING = 4  # more than one shell command needs: starting and ending a watch takes time


class _Folder(NamedTuple):
    stamp: str  # empty when it cannot be relied on
    subfolders: list[str]
    hidden: list[str]  # by their names
    suspects: dict[str, Kind]  # whose content decides
    names: str = ""  # all of them, between slashes


class _Saved(Struct):
    key: str
    folders: dict[str, _Folder]


class HiddenIndex:
    def __init__(self, root: Root, hiding: Hiding, saved: str, *, specials: bool = False) -> None:
        self._specials = specials  # whether sockets, pipes and devices count as hidden
        self._root, self._hiding, self._saved = root, hiding, saved
        self._lock = threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._by_name: frozenset[str] = frozenset()
        self._suspects: dict[str, Kind] = {}
        self._judged_at: object = None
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
            self._judge_suspects()
            return self._hidden

    def _judge_suspects(self) -> None:
        """A file can gain a secret, or git a file, with no change to any folder's names."""
        credentials = self._hiding.credentials
        moment = self._generation, self._suspects and credentials.stamp()  # the index may lie outside
        if moment != self._judged_at:
            found = (path for path, kind in self._suspects.items() if credentials.hides(path, kind))
            hidden = self._by_name.union(found)
            if hidden != self._hidden:
                self._hidden = hidden
            self._judged_at = moment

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
        self._by_name = frozenset(path for folder in folders.values() for path in folder.hidden)
        self._suspects = {path: kind for folder in folders.values() for path, kind in folder.suspects.items()}
        self._judged_at = None
        if first and folders != known:
            with contextlib.suppress(OSError):  # only a cache
                save(self._saved, _Saved(self._hiding.key, folders), _VERSION)
        self._folders, self._changed = folders, set()

    def _look(self, path: str, known: _Folder | None) -> _Folder:
        try:
            self._start_watching(path)  # before reading, so that no change falls between the two
            status = self._root.lstat(path)
            stamp = f"{status.st_ino}:{status.st_ctime_ns}"
            if known and known.stamp == stamp:
                return known
            settled = time.time_ns() - status.st_ctime_ns > SETTLED_NS
            names = self._root.names(path)
        except OSError as error:
            if not path:
                raise
            # A folder that cannot be listed could hold anything.
            return _Folder("", [], [] if error.errno in ABSENT else [path], {})
        subfolders, hidden = [], []
        rules = self._hiding.by_name
        matches = rules.matches_name if path else rules.matches  # a layer can hide a folder above the top
        for name, kind in names.items():
            inner = join(path, name)
            if matches(inner, kind == "dir") or (self._specials and kind == "other"):
                hidden.append(inner)
            elif kind == "dir":
                subfolders.append(inner)
        suspects = self._hiding.suspects(path, names)
        return _Folder(stamp if settled else "", subfolders, hidden, suspects, "/".join(["", *names, ""]))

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
        return saved.folders if saved and saved.key == self._hiding.key else {}

    def close(self) -> None:
        with self._lock:
            if self._watch:
                self._watch.close()
            self._watch = None
