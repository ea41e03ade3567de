"""Give the plan's notices to a client's model, each once.

A hook can die, and a client can drop what a hook gave it. So a notice leaves the inbox only when the relay
sees its page in a request to the model. A page that has not gone out by the end of the turn is given again.

A client can also take a prompt out of its conversation, with the page that came with it, as Claude Code does
when it is interrupted before the answer. So such a page counts only once the model has answered.

If a client has saved a page and exits before it counts, the resumed conversation has that page twice.
"""

import os
import threading
from contextlib import suppress
from typing import Literal, NamedTuple

from agentguard.core.call.record import conflict_notices
from agentguard.core.session import Session
from agentguard.errors import GuardError

_HEADING = (
    "[agentguard {tag}] Your changes to this project form a plan, which your user (the person) reviews"
    " before it is applied. Ending your turn submits it. Act on this news from that review:"
)
_MORE = "More of the review follows, after your next tool call or when you end your turn."
_CHOICE = "They can choose a side with `agentguard resolve`."
_FRAME_BYTES = 500  # for the heading and the last line


class Page(NamedTuple):
    tag: str
    text: str
    notices: dict[str, str]
    is_with_prompt: bool


class Delivery:
    def __init__(self, session: Session, page_bytes: int) -> None:
        self._session, self._inbox, self._room = session, session.plan.inbox, page_bytes - _FRAME_BYTES
        self._lock = threading.RLock()
        self._given: dict[str, Page] = {}  # by tag: not yet known to have reached the model
        # Of those, the ones that went out with a prompt. Another prompt casts doubt, until the next request.
        self._unanswered: dict[str, Literal["sent", "doubted", "missed"]] = {}
        self._promised: set[str] = set()  # the notices that must follow before the turn may end
        self._dropped: set[str] = set()  # by the client. They start no turn, or that could go on for ever
        self._woken_for: set[str] = set()
        self.is_relayed = False  # a request has passed

    def next_page(self, *, is_with_prompt: bool = False) -> Page | None:
        with self._lock:
            clashes = set(self._session.plan.version().notes.clashes)
            for notice in conflict_notices(self._session, clashes, _CHOICE):
                self._inbox.tell(notice)
            self._inbox.split(self._room)
            waiting = self._waiting()
            if not (notices := self._inbox.first_of(waiting, self._room)):
                return None
            self._promised = waiting.keys() - notices.keys()
            tag = os.urandom(6).hex()
            lines = [_HEADING.format(tag=tag), *(f"- {notice}" for notice in notices.values())]
            text = "\n".join(lines + [_MORE] * bool(self._promised))
            self._given[tag] = Page(tag, text, notices, is_with_prompt)
            return self._given[tag]

    def take_back(self, page: Page) -> None:
        """Its hook has gone."""
        with self._lock:
            self._given.pop(page.tag, None)
            self._unanswered.pop(page.tag, None)

    def see_request(self, body: bytes | bytearray) -> None:
        self.is_relayed = True
        with self._lock, suppress(GuardError, OSError):
            for tag, page in list(self._given.items()):
                if tag.encode() not in body:
                    if self._unanswered.get(tag) == "doubted":
                        self._unanswered[tag] = "missed"
                elif page.is_with_prompt:
                    self._unanswered[tag] = "sent"
                else:
                    self._count_as_told(page, seen=True)

    def see_prompt(self) -> None:
        with self._lock:
            self._unanswered |= {tag: "doubted" for tag, state in self._unanswered.items() if state == "sent"}

    def see_answer(self) -> None:
        with self._lock:
            while self._unanswered:
                tag, state = self._unanswered.popitem()
                if state == "missed":
                    self._promised.update(self._given.pop(tag).notices)
                else:
                    self._count_as_told(self._given[tag], seen=True)

    def settle(self, *, may_be_relayed: bool = False) -> None:
        """At the end of a turn, or of the run. Of a client that avoids the relay, we know only the hook."""
        with self._lock:
            for page in list(self._given.values()):
                if self.is_relayed or may_be_relayed:
                    self._dropped.update(page.notices)
                else:
                    self._count_as_told(page, seen=False)
            self._given.clear()
            self._unanswered.clear()

    def should_continue(self) -> bool:
        with self._lock:
            waiting = self._waiting().keys() - self._dropped
            return any(self._inbox.wakes(key) or key in self._promised for key in waiting)

    def should_wake(self) -> bool:
        """True once for each time that the plan is sent back."""
        with self._lock:
            new = set(filter(self._inbox.wakes, self._waiting())) - self._woken_for - self._dropped
            self._woken_for |= new
            return bool(new)

    def _waiting(self) -> dict[str, str]:
        given = {key for page in self._given.values() for key in page.notices}
        return {key: notice for key, notice in self._inbox.due().items() if key not in given}

    def _count_as_told(self, page: Page, *, seen: bool) -> None:
        self._inbox.remove(page.notices)
        del self._given[page.tag]
        self._session.record("client_told", notices=list(page.notices.values()), claimed=not seen)
