"""When a command's build tools ran. What it wrote meanwhile may be their products."""

import os
import select
from contextlib import suppress

from agentguard.base import file_clock
from agentguard.core.backend import BUILD_TOOLS, Span


class Builds:
    def __init__(self, spans: list[Span]) -> None:
        self._spans = spans
        self._tool: int | None = None  # the outermost that is running, as a descriptor

    def starting(self, pid: int, program: str) -> None:
        """While that process waits to start it."""
        self.tend()
        if self._tool is None and os.path.basename(program) in BUILD_TOOLS:
            with suppress(OSError):
                self._tool = os.pidfd_open(pid)
                self._spans.append(Span(file_clock.boundary()))

    def tend(self) -> None:
        if self._tool is not None:
            ended = select.poll()
            ended.register(self._tool)
            if ended.poll(0):
                self.close()

    def close(self) -> None:
        if self._tool is not None:
            os.close(self._tool)
            self._tool = None
            self._spans[-1] = self._spans[-1]._replace(end=file_clock.boundary())
