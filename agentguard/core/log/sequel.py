"""The events after a given one, for a reader that must get each of them once."""

from collections.abc import Iterator

from agentguard.core.log import search
from agentguard.core.log.chain import Event
from agentguard.errors import Failed, Invalid


class Sequel:
    """It ends before a line that is still being written, and at a gap."""

    def __init__(self, folder: str, after: int) -> None:
        newest = next(search.backwards(folder, "{"), {"seq": 0})["seq"]
        if after > newest:
            message = (
                f"the log ends at event {newest}, so event {after} was of another log, or has been cut off"
            )
            raise Invalid("not_found", message, "check the workspace, or start again with --after 0.")
        self._folder = folder
        self.last = after  # the last event that was given
        self._beyond_gap: int | None = None

    def __iter__(self) -> Iterator[Event]:
        for event in search.forwards(self._folder, after=self.last):
            if event["seq"] != self.last + 1:
                self._beyond_gap = event["seq"]
                return
            self.last += 1
            yield event

    def check_whole(self) -> None:
        """Raises if it ended at a gap."""
        if self._beyond_gap is not None:
            message = (
                f"after event {self.last} the log goes on with event {self._beyond_gap}; that is not exported"
            )
            hint = (
                f"put archived files back and resume with --after {self.last}. `agentguard audit verify`"
                f" finds damage. To accept the gap, resume with --after {self._beyond_gap - 1}."
            )
            raise Failed("log_broken", message, hint)
