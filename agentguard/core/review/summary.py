"""The text that a person reads before approving: risks first, then what changes, then every diff.

Whatever the agent controls is escaped and follows a prefix of ours, so none of it can start a line.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from agentguard.base.display import count, some, visible, visible_line
from agentguard.core.files import Change, View, join, parent
from agentguard.core.plan.conflicts import by_writer
from agentguard.core.review.diff import CUT, Start, diff_parts, line_counts
from agentguard.core.review.evidence import Trial
from agentguard.core.review.risks import risks
from agentguard.core.review.snapshot import Review
from agentguard.results import PlanAction

_MOST_ROWS = 40
_MOST_NAMES = 8
_MOST_TRIALS = 8
_MOST_PRINTED = 3  # lines of a command's output
_LONGEST_COMMAND = 100
_MOST_QUOTED = 1500  # characters of the agent's summary; more could scroll the risks out of sight
_MOST_QUOTED_LINES = 15


def extent(review: Review) -> str:
    """`2 changes, git data and 1 action`."""
    parts = [count(len(review.changes), "change")] if review.changes else []
    if review.git_lines or review.git_diff:
        parts.append("git data")
    if review.actions:
        parts.append(count(len(review.actions), "action"))
    return " and ".join(", ".join(parts).rsplit(", ", 1))


def summary(review: Review, all: bool = False) -> str:
    """Long lists are folded unless `all` is set. Actions never are."""
    name = visible_line(review.name)
    if review.empty:
        return f"Plan {name} is empty.\n"
    sections = {
        "Look closely": _warnings(review, all),
        "Actions (each runs once, after the files are applied)": action_lines(review.actions),
        "Changes": _change_lines(review, all),
        "Installed (`agentguard diff --all` shows every file)": [
            f"+ {fold.meaning(all)}" for fold in review.folds if fold.is_install
        ],
        "New, and ignored by git (`agentguard diff --all` shows every file)": [
            f"+ {fold.meaning(all)}" for fold in review.ignored_folders
        ],
        "Git": [f"* {visible_line(line)}" for line in review.git_lines],
        "Commands that ran": _evidence_lines(review.trials, all),
        "The agent says": _quoted(review.summary, all),
    }
    lines = [f"Plan {name}: {extent(review)}", f"Digest {review.digest}"]
    for heading, body in sections.items():
        if body:
            lines += [f"{heading}:", *(f"  {line}" for line in body)]
    return "\n".join(lines) + "\n"


def render(review: Review, all: bool = False) -> Iterator[str]:
    """The summary, then every diff but those of folded files, which take `all`. It comes in parts."""
    yield summary(review, all)
    for change in review.unfolded(all):
        yield "\n"
        yield from diff_parts(change, review.view.blobs)
    if review.other_sides:
        yield "\nIn the workspace since, and not yet merged into the plan:\n"
    for change in review.other_sides:
        yield from diff_parts(change, review.view.blobs)
    yield from _git_parts(review)


def render_held(review: Review) -> str:
    """For a question that carries the review as one text. A very long diff is cut, and named at the top."""
    parts, cut = [], []
    for change in review.unfolded():
        start = Start(diff_parts(change, review.view.blobs))
        parts += ["\n", *start.parts]
        if start.is_cut:
            parts.append(f"(cut: {CUT})\n")
            cut.append(change.path)
    remarks = [f"{CUT}: {some(cut)}"] if cut else []
    return "".join([summary(replace(review, remarks=review.remarks + remarks)), *parts, *_git_parts(review)])


def _git_parts(review: Review) -> list[str]:
    return ["\n", git_section(review).removesuffix("\n"), "\n"] if review.git_diff else []


def git_section(review: Review) -> str:
    return f"In git's data, and not in the files above:\n{visible(review.git_diff)}"


def action_lines(actions: list[PlanAction]) -> list[str]:
    lines = []
    for action in actions:
        place = f"in {visible_line(action.cwd)}/; " if action.cwd else ""
        # An escaped line break would look like the two characters, which do not end a comment.
        first, *rest = visible(action.command).split("\n")
        lines += [f"$ {first}", *(f"> {line}" for line in rest), f"  ({place}{visible_line(action.reason)})"]
    return lines


def flags(review: Review, all: bool = False, own_risks: Mapping[str, list[str]] = {}) -> dict[str, list[str]]:
    """What to look at closely: each label, with its paths."""
    clashes = set(review.clashes)
    found = {
        "in conflict (`agentguard refresh` merges)": [it for it in review.conflicts if it not in clashes],
        "in conflict (`agentguard resolve PATH --keep mine|plan` chooses)": sorted(
            clashes & {*review.conflicts}
        ),
        "a commit holds your own uncommitted changes": review.swept,
    }
    for writer, paths in by_writer(review.held_open).items():
        found[f"cannot be applied while open for writing in {writer}"] = paths
    found["among installed files, but not from the install"] = [
        stray for fold in review.folds if fold.added or fold.is_install for stray in fold.strays
    ]
    found["left by a command that was stopped (`agentguard rewind` takes it back)"] = [
        *(change.path for change in review.unfolded(all) if change.stopped),
        *(fold.folder for fold in review.folds if not all and any(it.stopped for it in fold.changes)),
    ]
    found |= risks(review.view, review.unfolded(all), review.git_diff, own_risks)
    return {label: paths for label, paths in found.items() if paths}


def cautions(review: Review) -> list[str]:
    """What to look at closely that is about no one path. Escaped."""
    lines = [f"{count(len(review.actions), 'action')}: effects outside the plan cannot be undone"] * bool(
        review.actions
    )
    lines += map(visible_line, review.remarks)
    return lines + [f"needs review: {visible_line(reason)}" for reason in review.reasons]


def _warnings(review: Review, all: bool) -> list[str]:
    found = flags(review, all).items()
    lines = [f"{label}: {some(paths, len(paths) if all else _MOST_NAMES)}" for label, paths in found]
    return [f"! {line}" for line in lines + cautions(review)]


def _evidence_lines(trials: list[Trial], all: bool) -> list[str]:
    wanted = [trial for trial in trials if trial.fails] + trials[-_MOST_TRIALS:]
    shown = [trial for trial in trials if all or trial in wanted]
    lines = []
    for trial in shown:
        command, half = trial.ran.command, _LONGEST_COMMAND // 2
        if len(command) > _LONGEST_COMMAND and not all:  # its end can be `|| true`
            command = f"{command[:half]} [...] {command[-half:]}"
        place = "" if trial.ran.cwd == "." else f" (in {visible_line(trial.ran.cwd)})"
        lines.append(f"- {visible_line(command)}{place}: {trial.ending}")
        if trial.ran.output and (all or trial.fails or trial.current):
            printed = visible(trial.ran.output).strip("\n").split("\n")
            last = printed if all else [line[:_LONGEST_COMMAND] for line in printed[-_MOST_PRINTED:]]
            lines += [f"  | {line}" for line in last]
    if len(shown) < len(trials):
        rest = count(len(trials) - len(shown), "earlier one")
        lines.insert(0, f"({rest}; `agentguard status --all` lists them)")
    return lines


def _change_lines(review: Review, all: bool) -> list[str]:
    changes = review.unfolded(all)
    rows = sorted(_fold(changes, len(changes) if all else _MOST_ROWS, top=True), key=lambda row: row[0])
    lines = [
        _change_line(group[0], review.view) if len(group) == 1 else _folded_line(label, group)
        for label, group in rows
    ]
    if len(rows) < len(changes):
        lines.append("(folded by folder; `agentguard status --all` lists every path)")
    return lines


def _change_line(change: Change, view: View) -> str:
    added, removed = line_counts(change, view.blobs)
    counts = f"  +{added:,} -{removed:,}" if added or removed else ""
    return f"{change.kind:<7}{visible_line(change.path)}{'/' if change.is_folder else ''}{counts}"


def _folded_line(label: str, changes: list[Change]) -> str:
    kinds = Counter(change.kind for change in changes)
    detail = ", ".join(f"{kind} {number:,}" for kind, number in sorted(kinds.items()))
    return f"{'folder':<7}{visible_line(label)}  ({detail})"


def _fold(changes: list[Change], room: int, top: bool = False) -> list[tuple[str, list[Change]]]:
    """About `room` labelled groups. Small folders get room first: one edit beside a big build stays named."""
    if len(changes) <= room:
        return [(change.path, [change]) for change in changes]
    folder = os.path.commonpath({parent(change.path) for change in changes})
    start = len(folder) + 1 if folder else 0
    groups: dict[str, list[Change]] = {}
    for change in changes:
        name, slash, _ = change.path[start:].partition("/")
        groups.setdefault(name if slash else "", []).append(change)
    if len(groups) == 1:
        return [(join(folder, "*"), changes)]
    if len(groups) > room and (folder or not top):
        return [(join(folder, "**"), changes)]
    rows: list[tuple[str, list[Change]]] = []
    for done, group in enumerate(sorted(groups.values(), key=len), 1):
        rows += _fold(group, max(1, room - len(rows) - (len(groups) - done)))
    return rows


def _quoted(text: str, all: bool) -> list[str]:
    whole = visible(text.strip())
    lines = whole.splitlines() if all else whole[:_MOST_QUOTED].splitlines()[:_MOST_QUOTED_LINES]
    quoted = [f"> {line}" for line in lines]
    if "\n".join(lines) != whole:
        quoted.append("(cut short; `agentguard status --all` shows the rest)")
    return quoted
