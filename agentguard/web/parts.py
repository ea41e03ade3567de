"""What a question is about: a whole plan, one of its steps, or one of its commits."""

from functools import lru_cache, partial

from msgspec import Struct

from agentguard.core.files.entries import Change
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.version import files_among
from agentguard.core.review.commits import Commit, commits_of, review_of_commit
from agentguard.core.review.renames import renames
from agentguard.core.review.snapshot import Review
from agentguard.errors import Failed
from agentguard.guard import Guard
from agentguard.web.desk import Desk
from agentguard.web.wording import name_of


class PlanQuery(Struct, frozen=True, kw_only=True):
    plan: str
    digest: str | None = None
    step: int | None = None
    commit: str | None = None
    all: bool = False


def chosen(desk: Desk, wanted: PlanQuery) -> Review:
    """The plan's review, or one that holds just what a step or a commit did."""
    review = desk.review(wanted.plan, wanted.digest)
    if wanted.commit is not None:
        return _of_commit(desk, review, wanted.commit)
    if wanted.step is None:
        return review
    changes = _of_step(desk.guard(wanted.plan), review, wanted.step)
    return Review(review.name, review.digest, review.view, changes)


def _of_step(guard: Guard, review: Review, number: int) -> list[Change]:
    for step in guard.past().steps:
        if step.step == number:
            made = made_by(guard, step)
            if not all(map(review.view.blobs.has_sides, made)):
                message = f"the large files of step {number} are no longer kept"
                raise Failed("not_found", message, "look at a later step, or the whole plan.")
            return made
    raise Failed("not_found", f"step {number} is no longer kept", "load the plan again.")


@lru_cache(256)
def made_by(guard: Guard, step: Operation) -> list[Change]:
    return files_among(guard.detail(step).made)


def _of_commit(desk: Desk, review: Review, oid: str) -> Review:
    for commit in commits(desk, review):
        if commit.oid == oid:
            return desk.derived(review, oid, partial(review_of_commit, review, commit))
    raise Failed("not_found", "the plan no longer has that commit", "load the plan again.")


def commits(desk: Desk, review: Review) -> list[Commit]:
    return desk.derived(review, "commits", partial(commits_of, review))


def paired(review: Review, all: bool = False) -> list[tuple[Change, Change | None]]:
    """Each with the deletion that it was renamed from, if any. Its old side is then that one's."""
    changes = review.unfolded(all)
    sources = renames(changes, review.view.blobs)
    moved = {source.path for source in sources.values()}
    pairs = [(change, sources.get(change.path)) for change in changes if change.path not in moved]
    return [(change._replace(old=source.old) if source else change, source) for change, source in pairs]


def change_at(review: Review, path: str) -> Change:
    for change in review.changes:
        if change.path == path:
            return change
    raise Failed("not_found", f"the plan does not change {name_of(path)}", "reload the page.")
