"""Search a plan's files, those that are folded too, and what only git's data holds."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any

from msgspec import Meta

from agentguard.base.display import visible
from agentguard.core.review.search import Match, excerpt, folded, search
from agentguard.web import lines
from agentguard.web.desk import Desk
from agentguard.web.listing import GIT
from agentguard.web.parts import PlanQuery, paired
from agentguard.web.wording import name_of

_MOST = 300


class SearchQuery(PlanQuery, frozen=True, kw_only=True):
    text: Annotated[str, Meta(min_length=1, max_length=1000, pattern="^[^\n]*$")]


def matches(desk: Desk, wanted: SearchQuery) -> dict[str, Any]:
    review = desk.review(wanted.plan, wanted.digest)
    blobs, shown = review.view.blobs, review.unfolded(wanted.all)
    changes = [
        change
        for change, _ in desk.derived(review, f"pairs {wanted.all}", lambda: paired(review, wanted.all))
    ]
    in_folds = sorted(set(review.changes).difference(shown))
    everything = chain(
        search(changes, blobs, wanted.text),
        _in_git(review.git_diff, wanted.text),
        search(in_folds, blobs, wanted.text),
    )
    found = list(islice(everything, _MOST + 1))
    return {"matches": list(map(_row, found[:_MOST])), "hasMore": len(found) > _MOST}


def _in_git(diff: str, text: str) -> Iterator[Match]:
    """Its lines are numbered as rows."""
    wanted = folded(text)
    for index, line in enumerate(lines.of_text(visible(diff)) if wanted in folded(diff) else ()):
        if (at := folded(line.text).find(wanted)) >= 0:
            yield Match(GIT, " ", index, excerpt(line.text, at, len(wanted)))


def _row(match: Match) -> dict[str, Any]:
    if match.path == GIT:
        return {"file": "Git's data", "line": f"row{match.line}", "mark": " ", "excerpt": match.excerpt}
    line = f"old{match.line}" if match.mark == "-" else str(match.line)
    return {"file": name_of(match.path), "line": line, "mark": match.mark, "excerpt": match.excerpt}
