"""The few ways in which files in the state folder are written."""

import contextlib
import fcntl
import gc
import json
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from agentguard.errors import Failed, Invalid

VERSION = 1
T = TypeVar("T")
_ZEROS = bytes(4096)
_MUCH = 100_000  # bytes of JSON
_ENCODER = json.JSONEncoder(separators=(",", ":"))  # msgspec's cannot carry a file name that is not UTF-8


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def upward(folder: str) -> list[str]:
    """An absolute `folder` and all above it, nearest first."""
    found = [folder]
    while folder := folder.rpartition("/")[0]:
        found.append(folder)
    return found if found[-1] == "/" else [*found, "/"]


def real_path(path: str | os.PathLike[str]) -> str:
    try:
        return os.path.realpath(os.path.expanduser(path))
    except ValueError:
        message = f"{os.fspath(path)!r} holds a NUL, or a character that cannot be encoded"
        raise Invalid("invalid_arguments", message, "use another path.") from None


def real_workspace(path: str | os.PathLike[str]) -> str:
    name, real = os.fspath(path), real_path(path)
    if not os.path.isdir(real):
        hint = "name an existing folder."
        raise Invalid("invalid_arguments", f"the workspace {name!r} is not a folder", hint)
    return real


def _check_version(record: Any, path: str, known: int = VERSION) -> None:
    version = record.get("v") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise _damaged(path)
    if version != known:
        message = f"{path} has format {version}; this agentguard reads format {known}"
        raise Failed("invalid_state", message, "upgrade agentguard.")


def _damaged(path: str) -> Failed:
    return Failed("invalid_state", f"{path} is damaged", "move it away to go on without what it held.")


@contextlib.contextmanager
def locked(path: str, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Each entry opens the file, or `folder/`, anew, so the lock holds between threads too."""
    fd = os.open(path, os.O_RDONLY if path.endswith("/") else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, operation)
        yield
    finally:
        os.close(fd)


def is_awaited(lock: str) -> bool:
    """Whether any process is blocked on it. By inode alone: Btrfs numbers devices in two ways."""
    with contextlib.suppress(OSError), open("/proc/locks") as rows:
        inode = f":{os.stat(lock).st_ino} "
        return any("->" in row and inode in row for row in rows)
    return False


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[os.write(fd, rest) :]
    except OSError as error:
        with contextlib.suppress(OSError):  # so that a full disk can be named
            error.filename = os.readlink(f"/proc/self/fd/{fd}")
        raise


def write_content(fd: int, chunks: Iterable[bytes]) -> None:
    """Fill a new file. Its blocks of zeros become holes."""
    has_holes = False
    for chunk in chunks:
        if _ZEROS not in chunk:
            write_all(fd, chunk)
            continue
        blocks = (chunk[at : at + len(_ZEROS)] for at in range(0, len(chunk), len(_ZEROS)))
        for is_hole, run in groupby(blocks, _ZEROS.__eq__):
            if is_hole:
                os.lseek(fd, sum(map(len, run)), os.SEEK_CUR)
                has_holes = True
            else:
                write_all(fd, b"".join(run))
    if has_holes:
        os.ftruncate(fd, os.lseek(fd, 0, os.SEEK_CUR))


def sync_path(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def write_atomic(path: str, data: bytes, *, sync: bool = False) -> None:
    temporary = f"{path}.{os.urandom(6).hex()}.tmp"
    fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(fd, data)
        if sync:
            os.fsync(fd)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    finally:
        os.close(fd)
    if sync:
        sync_path(os.path.dirname(path))


def remove_tree(path: str) -> None:
    """Remove what a command may have left: any modes, any depth, links not followed."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            return os.unlink(path)
    except FileNotFoundError:
        return None
    os.chmod(path, 0o700)
    top = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        # Subfolders are moved up to the top before they are emptied, so nothing nests.
        folders = _empty(top, top)
        while folders:
            name = folders.pop()
            fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=top)
            try:
                folders += _empty(fd, top)
            finally:
                os.close(fd)
            os.rmdir(name, dir_fd=top)
    finally:
        os.close(top)
    return os.rmdir(path)


def _empty(folder: int, top: int) -> list[str]:
    moved = []
    for item in list(os.scandir(folder)):
        if item.is_dir(follow_symlinks=False):
            os.chmod(item.name, 0o700, dir_fd=folder)
            moved.append(os.urandom(8).hex())
            os.rename(item.name, moved[-1], src_dir_fd=folder, dst_dir_fd=top)
        else:
            os.unlink(item.name, dir_fd=folder)
    return moved


def encode_line(record: object) -> bytes:
    return _ENCODER.encode(record).encode() + b"\n"


def save(path: str, content: msgspec.Struct, version: int = VERSION, *, sync: bool = False) -> None:
    """As one JSON object, with the format's version."""
    write_atomic(path, encode_line({"v": version, **msgspec.to_builtins(content)}), sync=sync)


@contextlib.contextmanager
def _building(size: int) -> Iterator[None]:
    """While that many bytes become objects. None is garbage, yet the collector would search them often."""
    is_paused = size > _MUCH and gc.isenabled()
    if is_paused:
        gc.disable()
    try:
        yield
    finally:
        if is_paused:
            gc.enable()


def load(path: str, kind: type[T], version: int = VERSION) -> T:
    with open(path, "rb") as file:
        data = file.read()
    try:
        with _building(len(data)):
            saved = json.loads(data)
            _check_version(saved, path, version)
            return msgspec.convert(saved, kind)
    except (ValueError, msgspec.ValidationError):
        raise _damaged(path) from None


def load_if_sound(path: str, kind: type[T], version: int = VERSION) -> T | None:
    """For what can be done without: None if it is missing, damaged or of another version."""
    with contextlib.suppress(OSError, Failed):
        return load(path, kind, version)
    return None


def write_ledger(path: str, values: Mapping[str, Any], version: int = VERSION) -> None:
    """A whole new file for a `Ledger`."""
    write_atomic(path, encode_line({"v": version}) + encode_line(values), sync=True)


class Ledger:
    """A dict that several processes share, kept as JSON lines: a version, then one line an update.

    An update is whole or absent: a line counts only with its line feed. `observe(updates, reset)` sees each.
    """

    def __init__(
        self, path: str, observe: Callable[[dict[str, Any], bool], None] | None = None, version: int = VERSION
    ) -> None:
        self.path = path
        self._version = version
        self._observe = observe or (lambda updates, reset: None)
        self.lock = threading.RLock()
        self._values: dict[str, Any] = {}
        self._fd = -1  # kept open, so that its inode number cannot be given to a replacement
        self._inode = self._offset = self._written = 0
        self.compactions = 0

    def load(self) -> dict[str, Any]:
        with self.lock:
            try:
                now = os.stat(self.path)
            except FileNotFoundError:
                self.close()
                return self._values
            if now.st_ino != self._inode:
                self.close()
                self._fd = os.open(self.path, os.O_RDWR | os.O_APPEND)
                now = os.fstat(self._fd)
                self._inode = now.st_ino
            if now.st_size > self._offset:
                with _building(unread := now.st_size - self._offset):
                    self._take(os.pread(self._fd, unread, self._offset))
            return self._values

    def _take(self, data: bytes) -> None:
        whole = data[: data.rfind(b"\n") + 1]
        updates: dict[str, Any] = {}
        try:
            records = [json.loads(line) for line in whole.splitlines()]
            if not self._offset:
                _check_version(records.pop(0), self.path, self._version)
            for record in records:
                updates.update(record)
            self._observe(updates, False)
        except (ValueError, TypeError, IndexError, msgspec.ValidationError):
            self.close()
            raise _damaged(self.path) from None
        self._offset += len(whole)
        self._written += sum(map(len, records))
        for key, value in updates.items():
            if value is None:
                self._values.pop(key, None)
            else:
                self._values[key] = value

    def update(self, updates: Mapping[str, Any], *, sync: bool = False) -> None:
        """None removes a key."""
        if not updates:
            return
        with self.lock, locked(self.path + ".lock"):
            self.load()
            mostly_superseded = self._written > 4 * len(self._values) + 256
            if mostly_superseded:
                self.compactions += 1
            if self._fd < 0 or mostly_superseded:
                write_ledger(self.path, self._values, self._version)
                self.load()
            if os.fstat(self._fd).st_size > self._offset:  # a writer died in mid-line
                os.ftruncate(self._fd, self._offset)
            write_all(self._fd, encode_line(updates))
            if sync:
                os.fsync(self._fd)
            self.load()

    def close(self) -> None:
        """Forget what was read. The next `load` reads it again."""
        with self.lock:
            if self._fd >= 0:
                os.close(self._fd)
                self._observe({}, True)
            self._fd, self._values = -1, {}
            self._inode = self._offset = self._written = 0

    def __del__(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
