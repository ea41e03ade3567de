"""What a plan's agent is yet to be told. No rewind or rejection takes that back."""

from collections.abc import Collection

from agentguard.base.storage import Ledger, locked
from agentguard.core.plan.notes import new_id

_NOTICE, _CONFLICTS = "notice:", "told"


class Inbox:
    def __init__(self, plan_folder: str) -> None:
        self._ledger = Ledger(f"{plan_folder}/inbox.jsonl")
        self._lock = f"{plan_folder}/notices.lock"

    def tell(self, notice: str) -> None:
        self._ledger.update({f"{_NOTICE}{new_id()}": notice})

    def due(self, page_bytes: int | None = None) -> dict[str, str]:
        """The oldest notice, and those after it that fit a third of the page. A client would cut the rest."""
        with self._ledger.lock:
            waiting = sorted(item for item in self._ledger.load().items() if item[0].startswith(_NOTICE))
        due: dict[str, str] = {}
        size = 0
        for key, notice in waiting:
            size += len(notice.encode(errors="replace"))
            if due and page_bytes and size > page_bytes // 3:
                break
            due[key] = notice
        return due

    def take(self, page_bytes: int | None = None) -> list[str]:
        """Each notice goes to one caller."""
        if not self.due():
            return []
        with locked(self._lock):
            notices = self.due(page_bytes)
            self._ledger.update(dict.fromkeys(notices))
        return list(notices.values())

    def news_among(self, conflicts: Collection[str]) -> list[str]:
        """Of all the plan's conflicts, those that the agent has not heard of. It then counts as told."""
        told = set(self._ledger.load().get(_CONFLICTS, ()))
        if told != set(conflicts):
            self._ledger.update({_CONFLICTS: sorted(conflicts) or None})
        return sorted(set(conflicts) - told)

    def close(self) -> None:
        self._ledger.close()
