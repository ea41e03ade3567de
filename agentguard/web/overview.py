"""A plan without its diffs. All that is shown is escaped."""

import shlex
from datetime import UTC, datetime
from typing import Any

from agentguard.base.display import always_means, visible, visible_line
from agentguard.core.review.commits import Commit
from agentguard.core.review.summary import cautions
from agentguard.web import listing, memory, runs, steps
from agentguard.web.desk import Desk
from agentguard.web.parts import PlanQuery, commits
from agentguard.web.wording import for_page, name_of

Row = dict[str, Any]


def plan(desk: Desk, wanted: PlanQuery) -> Row:
    review, guard = desk.review(wanted.plan, wanted.digest, anew=True), desk.guard(wanted.plan)
    past = guard.past()
    last = next(reversed(past.in_force), None)
    files, flags = listing.of_plan(desk, review, wanted.all)
    steps_of = steps.by_path(guard, past)
    for file in files:
        file["steps"] = sorted({step for path in file["paths"] for step in steps_of.get(path, ())})
    rules = list(map(shlex.join, guard.always_offer())) if review.actions else []
    mine = {change.path for change in review.other_sides}
    return {
        "name": review.name,
        "digest": review.digest,
        "beginning": past.beginning,
        "memory": memory.recall(desk, memory.Notes(review.name, past.beginning)),
        "submitted": review.submitted,
        "empty": review.empty,
        "summary": visible(review.summary.strip()),
        "files": files,
        "flags": flags,
        "cautions": list(map(for_page, cautions(review))),
        "conflicts": [
            {"path": path, "name": name_of(path), "isMerged": path in review.clashes, "hasMine": path in mine}
            for path in sorted({*review.conflicts, *review.clashes})
        ],
        "git": list(map(visible_line, review.git_lines)),
        "commits": list(map(_commit, commits(desk, review))),
        "ignored": [
            {"folder": it.folder, "meaning": it.meaning(), "files": len(it.changes)}
            for it in review.ignored_folders
        ],
        "canBranch": bool(guard.work_trees()),
        "actions": [
            {
                "command": visible(action.command).replace("\n", "\n> "),
                "cwd": visible_line(action.cwd),
                "reason": visible_line(action.reason),
            }
            for action in review.actions
        ],
        "always": {"rules": rules, "meaning": always_means(rules)},
        "evidence": runs.listed(review, past),
        "steps": steps.listed(past),
        "standsAt": last.step if last and past.submission(last).after == review.digest else None,
    }


def _commit(commit: Commit) -> Row:
    subject, _, body = commit.message.partition("\n")
    return {
        "oid": commit.oid,
        "subject": visible_line(subject),
        "body": visible(body.strip("\n")),
        "author": visible_line(commit.author),
        "time": datetime.fromtimestamp(commit.time, UTC).isoformat(),
        "isMerge": len(commit.parents) > 1,
    }


def standing(desk: Desk, wanted: PlanQuery) -> Row:
    """It takes no snapshot."""
    return {"decidable": bool(wanted.digest and desk.guard(wanted.plan).has_shown(wanted.digest))}
