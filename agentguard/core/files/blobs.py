"""File contents, old and new, kept in the state folder under their SHA-256."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator

from agentguard.base.boot import BOOT
from agentguard.base.storage import write_atomic, write_content
from agentguard.core.files.entries import Change
from agentguard.errors import Failed

CHUNK = 1 << 20
SPARE = f".{BOOT}.spare"  # nothing checks such a copy, so none may outlast a power cut


def chunks(fd: int, size: int = CHUNK) -> Iterator[bytes]:
    while chunk := os.read(fd, size):
        yield chunk


class Blobs:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        os.makedirs(folder, 0o700, exist_ok=True)

    def path(self, hash: str) -> str:
        return f"{self.folder}/{hash}"

    def spare(self, hash: str) -> str:
        """Where a second copy may lie, for a sandbox to take. It is freed once no plan has that content."""
        return f"{self.folder}/{hash}{SPARE}"

    def has(self, hash: str, size: int) -> bool:
        try:
            return os.stat(self.path(hash)).st_size == size  # a power cut can leave one short
        except FileNotFoundError:
            return False

    def has_sides(self, change: Change) -> bool:
        return all(self.has(it.hash, it.size) for it in (change.old, change.new) if it and it.hash)

    def put(self, data: bytes) -> str:
        hash = hashlib.sha256(data).hexdigest()
        if not self.has(hash, len(data)):
            write_atomic(self.path(hash), data)
        return hash

    def put_stream(self, content: Iterable[bytes]) -> tuple[str, int]:
        rest = iter(content)
        first, second = next(rest, b""), next(rest, None)
        if second is None:
            return self.put(first), len(first)
        digest, size = hashlib.sha256(), 0
        temporary = self.path(f"{os.urandom(6).hex()}.tmp")
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

        def counted() -> Iterator[bytes]:
            nonlocal size
            for chunk in itertools.chain((first, second), rest):
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        try:
            write_content(fd, counted())
            if not self.has(digest.hexdigest(), size):
                os.replace(temporary, self.path(digest.hexdigest()))
        finally:
            os.close(fd)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)
        return digest.hexdigest(), size

    def stream(self, hash: str) -> Iterator[bytes]:
        """Raises at the end if the bytes are not those that the hash names."""
        digest = hashlib.sha256()
        with contextlib.suppress(FileNotFoundError):
            fd = os.open(self.path(hash), os.O_RDONLY)
            try:
                for chunk in chunks(fd, min(CHUNK, os.fstat(fd).st_size + 1)):
                    digest.update(chunk)
                    yield chunk
            finally:
                os.close(fd)
        if digest.hexdigest() != hash:
            raise self._damaged(hash)

    def read(self, hash: str) -> bytes:
        return b"".join(self.stream(hash))

    def check(self, hash: str) -> None:
        for _ in self.stream(hash):
            pass

    def part(self, hash: str, size: int, offset: int) -> bytes:
        """Not checked against the hash."""
        with contextlib.suppress(FileNotFoundError), open(self.path(hash), "rb", buffering=0) as file:
            if len(data := os.pread(file.fileno(), size, offset)) == size:
                return data
        raise self._damaged(hash)

    def _damaged(self, hash: str) -> Failed:
        hint = "reject the plan, delete that file, and start over."
        return Failed("invalid_state", f"the stored content {self.path(hash)} is missing or damaged", hint)
