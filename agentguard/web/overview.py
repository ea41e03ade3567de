"""A plan, or one of its steps, without the diffs. A `path` is a key; all that is shown is escaped."""

import shlex
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentguard.base.display import always_means, visible, visible_line
from agentguard.core.files.entries import Change
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.version import files_among
from agentguard.core.review.diff import line_counts
from agentguard.core.review.renames import renames
from agentguard.core.review.snapshot import Review
from agentguard.core.review.summary import cautions, extent, flags
from agentguard.errors import Failed
from agentguard.guard import Guard
from agentguard.web.desk import Desk, stamp

GIT = "/git"  # no file of the workspace has such a path
Row = dict[str, Any]


class PlanQuery(Struct, frozen=True, kw_only=True):
    plan: str
    digest: str | None = None
    step: int | None = None
    all: bool = False


def chosen(desk: Desk, wanted: PlanQuery) -> Review:
    """The plan's review, or one that holds just what a step did."""
    review = desk.review(wanted.plan, wanted.digest)
    if wanted.step is None:
        return review
    guard = desk.guard(wanted.plan)
    for step in guard.past_steps():
        if step.step == wanted.step:
            made = _made(guard, step)
            if not all(map(review.view.blobs.has_sides, made)):
                message = f"the large files of step {step.step} are no longer kept"
                raise Failed("not_found", message, "look at a later step, or the whole plan.")
            return replace(review, changes=made, folds=[], git_diff="")
    raise Failed("not_found", f"step {wanted.step} is no longer kept", "load the plan again.")


@lru_cache(256)
def _made(guard: Guard, step: Operation) -> list[Change]:
    return files_among(guard.made_by(step))


def plan(desk: Desk, wanted: PlanQuery) -> Row:
    review, guard = desk.review(wanted.plan, wanted.digest, anew=True), desk.guard(wanted.plan)
    steps, steps_of = [], dict[str, list[int]]()
    for it in guard.past_steps():
        about = visible_line(it.title)
        steps.append({"step": it.step, "time": it.time, "tool": it.by, "digest": it.after, "about": about})
        for change in _made(guard, it):
            steps_of.setdefault(change.path, []).append(it.step)
    files, flagged = _files(review, wanted.all)
    for file in files:
        file["steps"] = sorted({step for path in file["paths"] for step in steps_of.get(path, ())})
    rules = list(map(shlex.join, guard.always_offer())) if review.actions else []
    return {
        "name": review.name,
        "digest": review.digest,
        "submitted": review.submitted,
        "empty": review.empty,
        "extent": extent(review),
        "summary": visible(review.summary.strip()),
        "files": files,
        "flags": _flags(files, flagged),
        "cautions": cautions(review),
        "conflicts": len(set(review.conflicts).difference(review.clashes)),
        "clashes": [{"path": path, "name": visible_line(path)} for path in review.clashes],
        "git": list(map(visible_line, review.git_lines)),
        "actions": [
            {
                "command": visible(action.command).replace("\n", "\n> "),
                "cwd": visible_line(action.cwd),
                "reason": visible_line(action.reason),
            }
            for action in review.actions
        ],
        "always": {"rules": rules, "meaning": always_means(rules)},
        "evidence": [
            {
                "command": visible_line(trial.ran.command),
                "cwd": visible_line(trial.ran.cwd),
                "ending": trial.ending,
                "fails": trial.fails,
                "current": trial.current,
            }
            for trial in review.trials
        ],
        "steps": steps,
    }


def standing(desk: Desk, wanted: PlanQuery) -> Row:
    """It takes no snapshot."""
    return {"decidable": bool(wanted.digest and desk.guard(wanted.plan).has_shown(wanted.digest))}


def step(desk: Desk, wanted: PlanQuery) -> list[Row]:
    return _files(chosen(desk, wanted), True)[0]


def _files(review: Review, all: bool) -> tuple[list[Row], dict[str, list[str]]]:
    """With the paths that carry each flag."""
    changes, blobs = review.unfolded(all), review.view.blobs
    sources = renames(changes, blobs)
    moved = {source.path for source in sources.values()}
    rows, flagged = [], flags(replace(review, changes=[]))
    for change in changes:  # counted and flagged in one go, since only the last few comparisons are cached
        for label, paths in flags(Review(review.name, review.digest, review.view, [change])).items():
            flagged.setdefault(label, []).extend(paths)
        if change.path not in moved:
            rows.append(_file(review, change, sources.get(change.path)))
    for fold in () if all else review.folds:
        paths = [change.path for change in fold.changes]
        version = stamp([(change.path, _version(change)) for change in fold.changes])
        name = visible_line(fold.folder)
        rows.append(
            _row(f"{fold.folder}/", name, "install", paths, version) | {"meaning": fold.meaning(True)}
        )
    if review.git_diff:
        rows.append(_row(GIT, "Git's data", "git", [], stamp(review.git_diff)))
    return rows, flagged


def _row(path: str, name: str, kind: str, paths: list[str], version: str) -> Row:
    """`paths` is all that the row stands for, and that rejecting it drops."""
    row = {"path": path, "name": name, "kind": kind, "paths": paths, "version": version}
    return row | {"added": 0, "removed": 0, "flags": [], "steps": []}


def _file(review: Review, change: Change, source: Change | None) -> Row:
    name = visible_line(change.path) + "/" * change.is_folder
    if source:
        change = change._replace(old=source.old)
    row = _row(change.path, name, change.kind, [change.path], _version(change))
    if source:
        row |= {"kind": "rename", "paths": [change.path, source.path], "from": visible_line(source.path)}
        row["version"] = stamp((source.path, row["version"]))
    row["added"], row["removed"] = line_counts(change, review.view.blobs)
    row["entry"] = change.new
    return row


def _version(change: Change) -> str:
    return stamp((change.old, change.new))


def _flags(files: list[Row], flagged: dict[str, list[str]]) -> list[Row]:
    """Also notes each label on its files."""
    holder = {path: file for file in files for path in file["paths"]}
    found = []
    for label, paths in flagged.items():
        places = []
        for path in paths:
            file = holder.get(path)
            if file and label == "deleted" and file["kind"] == "rename":
                continue
            if file and label not in file["flags"]:
                file["flags"].append(label)
            places.append({"name": visible_line(path), "path": file and file["path"]})
        if places:
            found.append({"label": label, "places": places})
    return found
