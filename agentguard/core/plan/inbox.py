"""What a plan's agent is yet to be told. No rewind or rejection takes that back."""

from collections.abc import Collection, Iterable, Mapping

from agentguard.base.storage import Ledger, locked
from agentguard.core.plan.notes import new_id

_NOTICE, _CONFLICTS = "notice:", "told"
_WAKES = ":wakes"  # in a notice's key
_GOES_ON = "(continued) "
_LINE_BYTES = 3  # around each notice in a list


class Inbox:
    def __init__(self, plan_folder: str) -> None:
        self._ledger = Ledger(f"{plan_folder}/inbox.jsonl")
        self._lock = f"{plan_folder}/notices.lock"

    def tell(self, notice: str, *, wakes: bool = False) -> None:
        """One that `wakes` is worth a new turn of an idle client."""
        self._ledger.update({f"{_NOTICE}{new_id()}{_WAKES * wakes}": notice})

    @staticmethod
    def wakes(key: str) -> bool:
        return _WAKES in key

    def due(self, page_bytes: int | None = None) -> dict[str, str]:
        """Oldest first; those that fit a third of the page. A client would cut the rest."""
        with self._ledger.lock:
            waiting = dict(
                sorted(item for item in self._ledger.load().items() if item[0].startswith(_NOTICE))
            )
        return self.first_of(waiting, page_bytes // 3) if page_bytes else waiting

    @staticmethod
    def first_of(notices: Mapping[str, str], room: int) -> dict[str, str]:
        """The first, and those after it that fit so many bytes."""
        first: dict[str, str] = {}
        for key, notice in notices.items():
            room -= _size(notice) + _LINE_BYTES
            if first and room < 0:
                break
            first[key] = notice
        return first

    def split(self, room: int) -> None:
        """Make several of each notice that is longer than so many bytes."""
        if all(_size(notice) <= room for notice in self.due().values()):
            return
        with locked(self._lock):
            for key, notice in self.due().items():
                if _size(notice) > room:
                    first, *rest = _parts(notice, room - len(_GOES_ON))
                    later = {f"{key}.{number:06}": _GOES_ON + part for number, part in enumerate(rest)}
                    self._ledger.update({key: first, **later})

    def take(self, page_bytes: int | None = None) -> list[str]:
        """Each notice goes to one caller."""
        if not self.due():
            return []
        with locked(self._lock):
            notices = self.due(page_bytes)
            self.remove(notices)
        return list(notices.values())

    def remove(self, keys: Iterable[str]) -> None:
        self._ledger.update(dict.fromkeys(keys))

    def news_among(self, conflicts: Collection[str]) -> list[str]:
        """Of all the plan's conflicts, those that the agent has not heard of. It then counts as told."""
        told = set(self._ledger.load().get(_CONFLICTS, ()))
        if told != set(conflicts):
            self._ledger.update({_CONFLICTS: sorted(conflicts) or None})
        return sorted(set(conflicts) - told)

    def close(self) -> None:
        self._ledger.close()


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _parts(text: str, room: int) -> list[str]:
    """Each ends after a space or a line, if one is in its second half."""
    parts = []
    while text:
        end = len(text[:room].encode(errors="replace")[:room].decode(errors="ignore"))
        if end < len(text):
            end = max(text.rfind(gap, end // 2, end) for gap in " \n") + 1 or end
        parts.append(text[:end])
        text = text[end:]
    return parts
