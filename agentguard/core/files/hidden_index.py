"""Which hidden paths exist, without reading every folder on every call.

A folder's names change only with its ctime, so a new process checks one stamp a folder against a saved index.
A process that keeps asking starts the drift detector, and then checks only what that names.
The same walk notes what else a sandbox must know beforehand: repositories, links that lead out, and owners.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from agentguard.base.storage import load_if_sound, save
from agentguard.core.files.blobs import Blobs
from agentguard.core.files.credentials import SETTLED_NS
from agentguard.core.files.drift import Drift, Look, Moment
from agentguard.core.files.entries import Type, join
from agentguard.core.files.hiding import Hiding
from agentguard.core.files.links import leaves
from agentguard.core.files.root import ABSENT, Root
from agentguard.core.policy.credentials import Kind

_VERSION = 5
_MOST_EXITS = 50  # of one folder: a data set can be nothing but links
_SCANS_BEFORE_WATCHING = 4  # more than one shell command needs: starting and ending a watch takes time


class _IndexedFolder(NamedTuple):
    stamp: str  # empty when it cannot be relied on
    subfolders: list[str]
    hidden: list[str]  # by their names
    suspects: dict[str, Kind]  # whose content decides
    names: str = ""  # all of them, between slashes
    inode: int = 0
    exits: tuple[tuple[str, str], ...] = ()  # the links that lead out of the tree, each with its target
    is_shared: bool = False  # for root: whether it holds anything of another user or group


class Listed(NamedTuple):
    """A folder in a stored listing."""

    inode: int
    names: str  # between slashes


class Listing:
    """The names in every folder that is not hidden, at one moment."""

    def __init__(self, folders: Mapping[str, _IndexedFolder]) -> None:
        self._folders = folders
        self._stored = "", 0

    @property
    def folders(self) -> Collection[str]:
        return self._folders.keys()

    def ending_in(self, suffix: str) -> list[str]:
        folders = ((path, it.names) for path, it in self._folders.items() if f"{suffix}/" in it.names)
        return [join(path, it) for path, names in folders for it in names.split("/") if it.endswith(suffix)]

    def folder(self, path: str) -> Listed | None:
        found = self._folders.get(path)
        return found and Listed(found.inode, found.names)

    def holds(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return folder in self._folders and f"/{name}/" in self._folders[folder].names

    def store(self, blobs: Blobs) -> str:
        """Without git's folders, so that it is the same content after a commit. Returns its hash."""
        if not (self._stored[0] and blobs.has(*self._stored)):
            kept = (item for item in self._folders.items() if "/.git/" not in f"/{item[0]}/")
            data = os.fsencode("\0".join(f"{path}\0{it.inode}\0{it.names}" for path, it in kept))
            self._stored = blobs.put(data), len(data)
        return self._stored[0]


def listed_in(stored: bytes) -> dict[str, Listed]:
    fields = iter(os.fsdecode(stored).split("\0"))
    return {
        path: Listed(int(inode), names) for path, inode, names in zip(fields, fields, fields, strict=True)
    }


class _SavedIndex(Struct):
    key: str
    folders: dict[str, _IndexedFolder]


def _is_git_folder(names: str) -> bool:
    return "/HEAD/" in names and ("/objects/" in names or "/commondir/" in names)


class HiddenIndex:
    def __init__(
        self, root: Root, drift: Drift, hiding: Hiding, saved: str, *, specials: bool = False
    ) -> None:
        self._specials = specials  # whether sockets, pipes and devices count as hidden
        self._root, self._drift, self._hiding, self._saved = root, drift, hiding, saved
        self._lock = threading.Lock()
        self._scans = 0
        self._moment: Moment | None = None
        self._folders: dict[str, _IndexedFolder] = {}
        self._listing = Listing(self._folders)  # a scan replaces them, and never changes them
        self._by_name: frozenset[str] = frozenset()
        self._with_suspects: frozenset[str] = frozenset()  # folders
        self._git_folders: frozenset[str] = frozenset()
        self._by_content: set[str] = set()
        self._tracked: object = None  # the stamp of git's index when the suspects were judged
        self._hidden: frozenset[str] = frozenset()
        self.repositories: frozenset[str] = frozenset()  # the folders with a `.git`, as of the last `current`
        self.exits: dict[str, str] = {}  # likewise
        self.is_shared = False

    def current(self) -> frozenset[str]:
        with self._lock:
            if self._scans + 1 == _SCANS_BEFORE_WATCHING:
                self._drift.start()
            look = self._drift.look(self._moment)
            self._moment = None  # stays so if this fails half way
            if not look.is_quiet:
                self._scan(look.changed)
            self._judge_suspects(look)
            self._moment = look.moment
            return self._hidden

    def _judge_suspects(self, look: Look) -> None:
        """A file can gain a secret, or git a file, with no change to any folder's names."""
        tracked = self._with_suspects and self._hiding.credentials.stamp()  # the index may lie outside
        if look.is_quiet and tracked == self._tracked:
            verdicts = self._verdicts(self._with_suspects & look.unsure)
            if all(hides == (path in self._by_content) for path, hides in verdicts.items()):
                return
        self._by_content = {path for path, hides in self._verdicts(self._with_suspects).items() if hides}
        self._tracked = tracked
        hidden = self._by_name | self._by_content
        if hidden != self._hidden:
            self._hidden = hidden

    def _verdicts(self, folders: Iterable[str]) -> dict[str, bool]:
        """Whether each suspect in these folders is hidden."""
        verdicts: dict[str, bool] = {}
        for folder in folders:
            suspects = self._folders[folder].suspects
            self._drift.watch_files(folder, [path.rpartition("/")[2] for path in suspects])
            verdicts |= {path: self._hiding.credentials.hides(path, kind) for path, kind in suspects.items()}
        return verdicts

    def listing(self) -> Listing:
        """As of the last `current`."""
        self.last()
        return self._listing

    def last(self) -> frozenset[str]:
        """What `current` last gave."""
        return self._hidden if self._scans else self.current()

    def git_folders(self) -> frozenset[str]:
        """Those that are shaped like one, as of the last `current`."""
        self.last()
        return self._git_folders

    def _scan(self, changed: frozenset[str] | None) -> None:
        self._scans += 1
        if changed is None:
            self._check_all()
            return
        known = self._folders
        fresh = {path: self._read(path, known[path]) for path in sorted(known.keys() & changed)}
        if any(folder != known[path] for path, folder in fresh.items()):
            current = known | fresh
            self._walk(lambda path: current.get(path) or self._read(path, None))

    def _check_all(self) -> None:
        is_first = self._scans == 1
        known = self._load() if is_first else self._folders
        self._walk(lambda path: self._read(path, known.get(path)))
        if is_first and self._folders != known:
            with contextlib.suppress(OSError):  # only a cache
                save(self._saved, _SavedIndex(self._hiding.key, self._folders), _VERSION)

    def _walk(self, folder_at: Callable[[str], _IndexedFolder]) -> None:
        folders: dict[str, _IndexedFolder] = {}
        waiting = [""]
        while waiting:
            path = waiting.pop()
            folders[path] = folder_at(path)
            waiting += folders[path].subfolders
        self._folders, self._listing = folders, Listing(folders)
        self._by_name = frozenset(path for folder in folders.values() for path in folder.hidden)
        self._with_suspects = frozenset(path for path, folder in folders.items() if folder.suspects)
        self._git_folders = frozenset(
            path for path, folder in folders.items() if _is_git_folder(folder.names)
        )
        self.repositories = frozenset(path for path, folder in folders.items() if "/.git/" in folder.names)
        self.exits = {path: target for folder in folders.values() for path, target in folder.exits}
        self.is_shared = any(folder.is_shared for folder in folders.values())

    def _read(self, path: str, known: _IndexedFolder | None) -> _IndexedFolder:
        self._drift.watch(path)
        try:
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
            return _IndexedFolder("", [], [] if error.errno in ABSENT else [path], {})
        subfolders, hidden = [], []
        rules = self._hiding.by_name
        matches = rules.matches_name if path else rules.matches  # a layer can hide a folder above the top
        for name, kind in names.items():
            inner = join(path, name)
            if matches(inner, kind == "dir") or (self._specials and kind == "other"):
                hidden.append(inner)
            elif kind == "dir":
                subfolders.append(inner)
        return _IndexedFolder(
            stamp=stamp if settled else "",
            subfolders=subfolders,
            hidden=hidden,
            suspects=self._hiding.suspects(path, names),
            names="/".join(["", *names, ""]),
            inode=status.st_ino,
            exits=tuple(islice(self._exits(path, names), _MOST_EXITS)),
            is_shared=os.geteuid() == 0 and self._holds_anothers(path, names),
        )

    def _exits(self, folder: str, names: dict[str, Type]) -> Iterator[tuple[str, str]]:
        for path in (join(folder, name) for name, kind in names.items() if kind == "link"):
            with contextlib.suppress(OSError):  # it has just gone
                if leaves(path, target := self._root.readlink(path)):
                    yield path, target

    def _holds_anothers(self, folder: str, names: Iterable[str]) -> bool:
        own = os.geteuid(), os.getegid()
        with contextlib.suppress(OSError), self._root.parent(join(folder, ".")) as (fd, _):
            statuses = (os.lstat(name, dir_fd=fd) for name in names)
            return any((status.st_uid, status.st_gid) != own for status in statuses)
        return False

    def _load(self) -> dict[str, _IndexedFolder]:
        saved = load_if_sound(self._saved, _SavedIndex, _VERSION)
        return saved.folders if saved and saved.key == self._hiding.key else {}
