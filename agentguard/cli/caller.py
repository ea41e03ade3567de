"""Whose input and output a tool's command has: this process's, or under `serve` a wrapper's."""

from typing import Any, Protocol

import click

from agentguard.results import Result


class Caller(Protocol):
    """A wrapper in another process, whose call `serve` runs."""

    def is_terminal(self, err: bool) -> bool: ...

    def write(self, data: str | bytes, err: bool) -> None: ...

    def read(self, most: int) -> bytes: ...

    def call(self, tool: str, arguments: Any) -> Result: ...


def caller() -> Caller | None:
    context = click.get_current_context(silent=True)
    return context.obj.caller if context and context.obj else None
