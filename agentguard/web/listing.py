"""A review's files as the page lists them, with their flags. A `path` is a key; a `name` is escaped."""

from functools import partial
from typing import Any, NamedTuple

from agentguard.core.files.entries import Change
from agentguard.core.review.diff import line_counts
from agentguard.core.review.risks import own_risks
from agentguard.core.review.snapshot import Review
from agentguard.core.review.summary import flags
from agentguard.web.desk import Desk, stamp
from agentguard.web.parts import PlanQuery, chosen, paired
from agentguard.web.wording import for_page, name_of

GIT = "/git"  # no file of the workspace has such a path
Row = dict[str, Any]


def of_part(desk: Desk, wanted: PlanQuery) -> list[Row]:
    review = chosen(desk, wanted)
    return [_file(review, *pair) for pair in paired(review)]


class Examined(NamedTuple):
    """What it takes a comparison of each file to know."""

    rows: list[Row]
    own_risks: dict[str, list[str]]


def examined(desk: Desk, review: Review, all: bool) -> Examined:
    paths = stamp([change.path for change in review.unfolded(all)])  # the digest does not say what is folded
    return desk.derived(review, f"files {paths}", partial(_examine, review, all))


def _examine(review: Review, all: bool) -> Examined:
    found, originals = Examined([], {}), {change.path: change for change in review.changes}
    for change, source in paired(review, all):
        # Counted and flagged in one go, since only the last few comparisons are cached.
        found.own_risks[change.path] = own_risks(review.view, originals[change.path])
        found.rows.append(_file(review, change, source))
    return found


def of_plan(desk: Desk, review: Review, all: bool) -> tuple[list[Row], list[Row]]:
    """The files, and each flag with the places that carry it."""
    known = examined(desk, review, all)
    rows: list[Row] = [row | {"flags": []} for row in known.rows]
    for fold in () if all else review.folds:
        kind = "install" if fold.is_install else "ignored"
        rows.append(_folder(fold.folder, kind, fold.changes, fold.meaning(True)))
    if review.git_diff:
        rows.append(_row(GIT, "Git's data", "git", [], stamp(review.git_diff)))
    return rows, _flags(rows, flags(review, all, known.own_risks))


def _row(path: str, name: str, kind: str, paths: list[str], version: str) -> Row:
    """`paths` is all that the row stands for, and that rejecting it drops."""
    row = {"path": path, "name": name, "kind": kind, "paths": paths, "version": version}
    return row | {"added": 0, "removed": 0, "flags": [], "steps": []}


def _folder(folder: str, kind: str, changes: list[Change], meaning: str) -> Row:
    version = stamp([(change.path, _version(change)) for change in changes])
    row = _row(f"{folder}/", name_of(folder), kind, [change.path for change in changes], version)
    return row | {"meaning": for_page(meaning)}


def _file(review: Review, change: Change, source: Change | None) -> Row:
    name = name_of(change.path) + "/" * change.is_folder
    row = _row(change.path, name, change.kind, [change.path], _version(change))
    if source:
        row |= {"kind": "rename", "paths": [change.path, source.path], "from": name_of(source.path)}
        row["version"] = stamp((source.path, row["version"]))
    row["added"], row["removed"] = line_counts(change, review.view.blobs)
    row["entry"] = change.new
    return row


def _version(change: Change) -> str:
    return stamp((change.old, change.new))


def _flags(files: list[Row], flagged: dict[str, list[str]]) -> list[Row]:
    """Also notes each label on its files."""
    holder = {path: file for file in files for path in file["paths"]}
    found: dict[str, list[Row]] = {}
    for core_label, paths in flagged.items():
        label = for_page(core_label)
        for path in paths:
            file = holder.get(path)
            if file and label == "deleted" and file["kind"] == "rename":
                continue
            if file and label not in file["flags"]:
                file["flags"].append(label)
            found.setdefault(label, []).append({"name": name_of(path), "file": file and file["name"]})
    return [{"label": label, "places": places} for label, places in found.items()]
