"""The workspace's plans, and the last few reviews that were handed to a page."""

import hashlib
import threading

from agentguard.base.user import user_name
from agentguard.core.review.snapshot import Review
from agentguard.core.state import state_folder
from agentguard.errors import Conflict, Failed
from agentguard.guard import Guard
from agentguard.web.colour import Lexer

_REVIEWS_KEPT = 8


class Desk:
    def __init__(self, workspace: str, policy: str | None) -> None:
        self.workspace, self.state = workspace, state_folder(workspace)
        self._policy = policy
        self._lock = threading.Lock()
        self._guards: dict[str, Guard] = {}
        self._reviews: dict[tuple[str, str], Review] = {}
        self.main = self._open("default")
        self.main.policy()  # a broken one is said at the terminal, before any address
        self.lexer = Lexer()

    def _open(self, name: str) -> Guard:
        with self._lock:
            if name not in self._guards:
                self._guards[name] = Guard(self.workspace, self._policy, name)
                self._guards[name].name_approver(f"web:{user_name()}")
            return self._guards[name]

    def guards(self) -> list[Guard]:
        """Of the plans that hold something."""
        return [self._open(name) for name in self.main.plans()]

    def guard(self, name: str) -> Guard:
        if name not in self._guards and name not in self.main.plans():
            raise Failed("empty_plan", f"no plan named {name!r} is waiting", "choose one from the inbox.")
        return self._open(name)

    def review(self, name: str, digest: str | None = None, *, anew: bool = False) -> Review:
        """As it is now or, with a digest, as it was shown: a page never mixes two versions of a plan.

        With `anew`, what the digest does not cover is brought up to date, if the plan still has that version.
        """
        guard, kept = self.guard(name), self._reviews.get((name, digest or ""))
        if kept and not anew:
            return kept
        review = guard.review(digest=digest)
        if digest not in (None, review.digest):
            if kept:
                return kept
            raise Conflict("stale_digest", "the plan has changed since this was shown", "load the new one.")
        with self._lock:
            self._reviews.pop((name, review.digest), None)
            self._reviews[name, review.digest] = review
            if len(self._reviews) > _REVIEWS_KEPT:
                del self._reviews[next(iter(self._reviews))]
        return review

    def forget_reviews(self) -> None:
        with self._lock:
            self._reviews.clear()

    def close(self) -> None:
        self.lexer.close()
        for guard in self._guards.values():
            guard.close()


def stamp(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
