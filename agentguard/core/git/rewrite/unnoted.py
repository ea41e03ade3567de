"""The ref moves of a plan that was stored by a release which noted none. Its reflogs say where they start."""

from collections.abc import Iterator
from contextlib import suppress

from agentguard.core.files import View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import Place
from agentguard.core.git.repository import Repository, text_in
from agentguard.core.git.rewrite.moves import Move, Moves, before_plan, holder_of, moves_in, repositories
from agentguard.core.git.rewrite.strays import ids_in


def unnoted_moves(view: View, branch: str | None) -> Moves:
    """`branch`, or the commit, was checked out in the workspace when the plan began."""
    noted = {}
    for repository, places in repositories(view).items():
        with suppress(BadData):  # the review says what it cannot read
            starts = dict(logged_starts(view, places))
            if "HEAD" in starts:
                head, commit = _head_at_start(view, repository, branch), starts.pop("HEAD")
                starts |= {"HEAD": head, holder_of(head): commit}
            noted[repository.folder] = {name: Move(start, start) for name, start in starts.items()}
    return moves_in(view, noted)


def logged_starts(view: View, places: list[Place]) -> Iterator[tuple[str, str | None]]:
    """HEAD and each branch, with the commit that the plan's first entry in its reflog moves it from."""
    for log in places:
        if log.name == "logs/HEAD" or log.name.startswith("logs/refs/heads/"):
            known = set(text_in(before_plan(view), log.path).split("\n"))
            if added := [line for line in text_in(view, log.path).split("\n") if line not in known]:
                start = added[0].partition(" ")[0]
                yield log.name.removeprefix("logs/"), start if start.strip("0") else None


def _head_at_start(view: View, repository: Repository, branch: str | None) -> str:
    path = f"{repository.folder}/HEAD"
    if path in view.staged or repository.tree != "" or not branch:
        return text_in(before_plan(view), path).strip()
    return branch if ids_in(branch) == [branch] else f"ref: refs/heads/{branch}"
