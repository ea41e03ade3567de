"""The workspace's plans, and the last few reviews that were handed to a page."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from agentguard.base.user import user_name
from agentguard.core.review.snapshot import Review
from agentguard.core.state import state_folder
from agentguard.errors import Conflict, Failed
from agentguard.guard import Guard
from agentguard.web.apps import Apps
from agentguard.web.colour import Lexer
from agentguard.web.hosts import HostQuestions

_REVIEWS_KEPT = 8
T = TypeVar("T")


class Desk:
    def __init__(self, workspace: str, policy: str | None) -> None:
        self.workspace, self.state = workspace, state_folder(workspace)
        self.log = f"{self.state}/audit"
        self.hosts, self.apps = HostQuestions(), Apps()
        self._policy = policy
        self._lock = threading.Lock()
        self._working = threading.RLock()  # whoever comes second waits for the first one's result
        self._guards: dict[str, Guard] = {}
        self._reviews: dict[tuple[str, str], Review] = {}
        self._derived: dict[tuple[str, str], dict[str, Any]] = {}
        self.main = self._open("default")
        self.main.policy()  # a broken one is said at the terminal, before any address
        self.lexer = Lexer()

    def _open(self, name: str) -> Guard:
        with self._lock:
            if name not in self._guards:
                self._guards[name] = Guard(self.workspace, self._policy, name)
                self._guards[name].name_approver(f"web:{user_name()}")
                self._guards[name].ask_about_hosts(self.hosts.ask)
            return self._guards[name]

    def guards(self) -> list[Guard]:
        """Of the plans that hold something."""
        return [self._open(name) for name in self.main.plans()]

    def guard(self, name: str) -> Guard:
        """Of a plan that holds something, or that has something to restore."""
        if name not in self._guards and name not in (
            *self.main.plans(),
            *(it.plan for it in self.main.reversible()),
        ):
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
                del self._reviews[oldest := next(iter(self._reviews))]
                self._derived.pop(oldest, None)
        return review

    def derived(self, review: Review, name: str, work: Callable[[], T]) -> T:
        """What follows from a review's digest alone is worked out once, and kept for as long as that."""
        known = self._derived.setdefault((review.name, review.digest), {})
        if name not in known:
            with self._working:
                if name not in known:
                    known[name] = work()
        return cast(T, known[name])

    def forget_reviews(self) -> None:
        with self._lock:
            self._reviews.clear()
            self._derived.clear()

    def close(self) -> None:
        self.apps.keep_only(set())
        self.lexer.close()
        for guard in self._guards.values():
            guard.close()


def stamp(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
