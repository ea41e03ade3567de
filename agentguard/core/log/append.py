"""Append events to the hash-chained log, from any number of threads and processes.

- A line is written whole under an exclusive lock on the file, or else taken back.
- What a crash left of a line stays, and the next writer records it in a `log_torn` event.
- An append costs the same at any length: the chain's head is read from the file's end, and only after
  another writer has moved it.
"""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from agentguard.base.storage import write_all
from agentguard.core.log import chain, evidence
from agentguard.core.log.chain import Event, Head
from agentguard.core.log.mask import Masker
from agentguard.core.log.redact import redact_value
from agentguard.errors import Failed, mount_point

ROTATE_AT = 64 * 1024 * 1024
_LONG_LINE, _LARGE_FIELD = 4096, 512
_ENVELOPE = frozenset({"v", "seq", "ts", "event", "evidence", "prev", "hash"})
# The guard's own words, hashes and real paths. `why` and `drift` need them exact.
_VERBATIM = _ENVELOPE | {
    *("call", "plan", "policy", "digest", "status", "backend", "run", "sha256", "authorship"),
    *("reads", "changes", "paths", "merged", "conflicts"),
}


class AuditLog:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.fspath(folder)
        self.path = os.path.join(self.folder, chain.CURRENT)
        self.masker = Masker()
        self.listeners: list[Callable[[Event], object]] = []
        self._lock = threading.Lock()
        self._logger: Any = None
        self._fd = self._pid = self._inode = self._size = -1
        self._head = Head()

    def append(self, event: str, /, *, sync: bool = False, **fields: Any) -> Event:
        """Write one event and return it, redacted. With `sync` it is on the disk when this returns."""
        if not _ENVELOPE.isdisjoint(fields):
            raise ValueError(f"an event's fields cannot be named {sorted(_ENVELOPE & fields.keys())}")
        with self._lock:
            if self._logger is None:
                self._logger = self._make_logger()
            try:
                try:
                    self._take_file()
                    record = self._write(event, fields, sync=sync)
                finally:
                    if self._fd >= 0:
                        fcntl.flock(self._fd, fcntl.LOCK_UN)
            except OSError as error:
                self._close()
                where = f"the audit log {self.path}, on the disk that is mounted at {mount_point(self.path)},"
                raise Failed(
                    "log_unwritable",
                    f"{where} cannot be written: {error.strerror or error}",
                    "nothing is done without a record. Check the state folder's free space and permissions.",
                ) from error
        for listener in tuple(self.listeners):
            listener(record)
        return record

    def close(self) -> None:
        with self._lock:
            self._close()

    def _close(self) -> None:
        fd = self._fd
        self._fd = self._size = -1
        if fd >= 0:
            with suppress(OSError):
                os.close(fd)

    def _make_logger(self) -> Any:
        # Late, because structlog imports asyncio and more, which a command that logs nothing need not pay.
        try:
            import structlog
        except NameError:  # how asyncio fails once a shortage has stopped its import half way
            hint = "end other programs or raise the limits (`ulimit -v`, `ulimit -n`), and start again."
            raise Failed("io_error", "memory or descriptors ran out as the log was opened", hint) from None

        processors = [self._stamp, self._redact, self._chain]
        return structlog.BoundLogger(structlog.ReturnLogger(), processors, {})  # type: ignore[arg-type]

    def _stamp(self, _logger: object, _method: str, fields: Event) -> Event:
        now = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        return {"v": chain.VERSION, "seq": self._head.seq + 1, "ts": now, "event": "", **fields}

    def _redact(self, _logger: object, _method: str, record: Event) -> Event:
        for name in record.keys() - _VERBATIM:
            record[name] = redact_value(record[name], self.masker)
        return record

    def _chain(self, _logger: object, _method: str, record: Event) -> Event:
        body = chain.encode(record)
        if len(body) > _LONG_LINE:
            moved = {}
            for name, value in record.items():
                data = chain.encode(value)
                if len(data) > _LARGE_FIELD:
                    moved[name] = evidence.store(self.folder, data)
            record["evidence"] = moved
            body = chain.encode({name: value for name, value in record.items() if name not in moved})
        record["prev"] = self._head.hash
        hashed = b'%b,"prev":"%b"' % (body.removesuffix(b"}"), record["prev"].encode())
        record["hash"] = sha256(hashed).hexdigest()
        return {"record": record, "line": b'%b,"hash":"%b"}\n' % (hashed, record["hash"].encode())}

    def _write(self, event: str, fields: Event, *, sync: bool = False, before: bytes = b"") -> Event:
        _, rendered = self._logger.msg(event, **fields)
        record: Event = rendered["record"]
        data = before + rendered["line"]
        try:
            write_all(self._fd, data)
            if sync:
                os.fsync(self._fd)
        except OSError:
            with suppress(OSError):  # what cannot be taken back is a torn line for the next writer
                os.ftruncate(self._fd, self._size)
            raise
        self._head = Head(record["seq"], record["hash"])
        self._size += len(data)
        return record

    def _take_file(self) -> None:
        """Lock the current file, learn where its chain ends, and rotate it if it is full."""
        while True:
            # A forked child shares its parent's lock, so it needs a descriptor of its own.
            if self._fd < 0 or self._pid != os.getpid():
                self._open()
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            try:
                found = os.stat(self.path)
            except FileNotFoundError:
                found = None
            if found and found.st_ino == self._inode:
                if found.st_size != self._size:
                    self._catch_up(found.st_size)
                if self._size < ROTATE_AT:
                    return
                self._rotate()
            fcntl.flock(self._fd, fcntl.LOCK_UN)
            self._close()

    def _open(self) -> None:
        self._close()
        os.makedirs(self.folder, 0o700, exist_ok=True)
        self._fd = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._pid, self._inode = os.getpid(), os.fstat(self._fd).st_ino

    def _rotate(self) -> None:
        target = os.path.join(self.folder, chain.rotated_name(self._head.seq))
        if os.path.exists(target):
            raise OSError(f"{target} is in the way of rotation")
        os.fsync(self._fd)
        os.rename(self.path, target)

    def _catch_up(self, size: int) -> None:
        head, torn = _tail(self._fd, size)
        older = [] if head else chain.rotated_files(self.folder)
        if older:
            with open(older[-1], "rb") as file:
                head, _ = _tail(file.fileno(), os.fstat(file.fileno()).st_size)
        self._head, self._size = head or Head(), size
        if torn:
            closing = b"" if torn.endswith(chain.TORN) else chain.TORN
            torn += closing
            self._write("log_torn", {"bytes": len(torn), "sha256": sha256(torn).hexdigest()}, before=closing)
        elif older:
            self._write("log_rotated", {"file": os.path.basename(older[-1])})


def _tail(fd: int, size: int) -> tuple[Head | None, bytes]:
    """The last event, and the torn bytes at the file's end. Other damage is for `verify` to report."""
    torn = b""
    at_end = True
    for line in _lines_backwards(fd, size):
        if at_end and (not line.endswith(b"\n") or line.endswith(chain.TORN)):
            torn = line + torn
            continue
        at_end = False
        line = line.removeprefix(chain.BOM).rstrip(b"\r\n")
        start, end = chain.START.match(line), chain.END.fullmatch(line[-chain.END_LENGTH :])
        if start and int(start["v"]) != chain.VERSION:
            raise OSError(chain.unknown_version(int(start["v"])))
        if start and end:
            return Head(int(start["seq"]), end["hash"].decode()), torn
    return None, torn


def _lines_backwards(fd: int, size: int) -> Iterator[bytes]:
    held = b""
    while held or size:
        cut = held.rfind(b"\n", 0, len(held) - 1) + 1
        if cut or not size:
            yield held[cut:]
            held = held[:cut]
        else:
            step = min(size, max(2 * _LONG_LINE, len(held)))
            size -= step
            held = os.pread(fd, step, size) + held
