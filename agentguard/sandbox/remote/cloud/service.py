"""What the keeper needs of a service. The module of that name, beside this one, is a `Service`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Protocol

STDOUT, STDERR = 1, 2
Emit = Callable[[int, bytes], Awaitable[None]]  # is given a stream's number, and what came on it


class Process(Protocol):
    async def write(self, data: bytes) -> None: ...

    async def close_input(self) -> None: ...

    async def follow(self, emit: Emit) -> int:
        """Pass on all of its output, and return its exit status."""


class Sandbox(Protocol):
    async def start(self, line: str) -> Process:
        """Run `line` in sh."""

    async def remove(self) -> None: ...


class Service(Protocol):
    ADVICE: Mapping[tuple[type[Exception], ...], str]  # what to do about the SDK's errors

    async def create(self, image: str, lifetime_seconds: int) -> Sandbox:
        """With no network. The service itself removes it when its lifetime is over."""

    def tokens(self) -> Iterable[str]:
        """The secrets with which the SDK logs in."""
