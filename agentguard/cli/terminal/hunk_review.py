"""`review` at a terminal: hunk by hunk, as with `git add -p`. Nothing is done until the last answer."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import click
from msgspec.structs import replace

from agentguard.base.display import some, visible_line
from agentguard.cli.terminal.editor import edit_lines
from agentguard.cli.terminal.output import progress, show
from agentguard.cli.terminal.prompts import ask, ask_for_approval
from agentguard.core.decide.decision import Approval, Comment, Decision, Rejection
from agentguard.core.review.diff import diff_parts, file_diff
from agentguard.core.review.editing import Correction
from agentguard.core.review.snapshot import Review
from agentguard.core.review.summary import action_lines, extent, git_section, summary
from agentguard.guard import Guard
from agentguard.results import Result

_KEYS = {
    "y": "accept this",
    "n": "skip this; its file stays in the plan",
    "r": "reject this; `agentguard restore` brings it back",
    "a": "accept this, and all later changes that you have not answered",
    "b": "go back to the one before",
    "c": "comment on a line; the agent is told",
    "e": "edit its lines in your editor, and accept them; the agent is told",
    "q": "stop here, and carry out what was decided so far (Ctrl-C carries out nothing)",
}
_WORDS = {"yes": "y", "accept": "y", "no": "n", "skip": "n", "s": "n", "reject": "r", "all": "a", "quit": "q"}
_WORDS |= {"back": "b", "k": "b", "comment": "c", "edit": "e"}


class _Piece(NamedTuple):
    """What one question is about: a hunk, a whole file, or a folded folder."""

    paths: list[str]
    subject: str
    text: str | Callable[[], Iterator[str]]  # a diff that is too long to hold is made when it is shown
    hunk: int = 0  # its number, in a file that has several
    ignored: str = ""  # a new folder that git ignores, which only its own yes takes


class _Answers(NamedTuple):
    keys: dict[int, str]  # by a piece's index
    comments: list[Comment]
    corrections: dict[int, Correction]


def walk(guard: Guard, review: Review, everything: bool) -> Result | None:
    """None if nothing was decided."""
    show(summary(review, everything), page=False)
    with progress("preparing the diff"):
        pieces = _pieces(review, everything)
    answers = _ask_each(pieces, review)
    keys = [answers.keys.get(index, "n") for index in range(len(pieces))]
    rejected = [piece for piece, key in zip(pieces, keys, strict=True) if key == "r"]
    accepted, skipped = _paths(pieces, keys, "y"), _paths(pieces, keys, "n")
    corrections = [it for index, it in answers.corrections.items() if keys[index] != "r"]
    left = [piece.ignored for piece, key in zip(pieces, keys, strict=True) if piece.ignored and key == "n"]
    approval = _ask_rest(guard, review) if keys.count("y") + len(left) == len(keys) else None
    if approval:
        approval = dataclasses.replace(approval, leave_out=left)
    elif accepted - skipped:
        approval = Approval(only=(accepted - skipped).__contains__)
    rejection = _ask_why(rejected) if rejected else None
    if mixed := sorted(accepted & skipped):
        click.echo(f"With a hunk skipped, all of {some(mixed)} stays in the plan.", err=True)
    if not (answers.comments or corrections or rejection or approval):
        return None
    decision = Decision(
        digest=review.digest,
        comments=answers.comments,
        rejection=rejection,
        corrections=corrections,
        approval=approval,
    )
    with progress("applying"):
        return guard.decide(decision)


def _ask_why(rejected: list[_Piece]) -> Rejection:
    message = ask("Why reject? The agent is told. (Enter for no reason)")
    files = {path for piece in rejected if not piece.hunk for path in piece.paths}
    hunks = [f"{piece.paths[0]}:{piece.hunk}" for piece in rejected if piece.hunk]
    return Rejection(message, only=files.__contains__, hunks=hunks)


def _paths(pieces: list[_Piece], keys: list[str], wanted: str) -> set[str]:
    return {path for piece, key in zip(pieces, keys, strict=True) if key == wanted for path in piece.paths}


def _pieces(review: Review, everything: bool) -> list[_Piece]:
    pieces = []
    for change in review.unfolded(everything):
        name = visible_line(change.path)
        notes, hunks, is_cut = file_diff(change, review.view.blobs)
        if is_cut:
            whole = partial(diff_parts, change, review.view.blobs)
            pieces.append(_Piece([change.path], f"{change.kind} {name}", whole))
            continue
        head = "\n".join([f"diff a/{name} b/{name}", *notes]) + "\n"
        if len(hunks) < 2 or change.kind != "modify":
            pieces.append(_Piece([change.path], f"{change.kind} {name}", head + "".join(hunks)))
            continue
        for number, hunk in enumerate(hunks, 1):
            pieces.append(
                _Piece([change.path], f"{name}, hunk {number} of {len(hunks)}", head + hunk, number)
            )
    for fold in () if everything else review.folds:
        text = f"{fold.meaning()}\n(`agentguard review --all` goes through every file)"
        paths, ignored = [change.path for change in fold.changes], "" if fold.is_install else fold.folder
        subject = f"the new folder {visible_line(ignored)}, which git ignores" if ignored else "the install"
        pieces.append(_Piece(paths, subject, text, ignored=ignored))
    return pieces


def _ask_each(pieces: list[_Piece], review: Review) -> _Answers:
    answers, index, takes_rest = _Answers({}, [], {}), 0, False
    while index < len(pieces):
        piece = pieces[index]
        if takes_rest and (index in answers.keys or not piece.ignored):
            answers.keys.setdefault(index, "y")  # an answer that was given before going back stands
            index += 1
            continue
        click.echo()
        show(piece.text if isinstance(piece.text, str) else piece.text(), page=callable(piece.text))
        key = _answer(pieces, index, review, answers)
        if key == "q":
            break
        if key == "b":
            index, takes_rest = max(0, index - 1), False
            continue
        takes_rest |= key == "a"
        answers.keys[index] = "y" if key in "ae" else key
        index += 1
    return answers


def _answer(pieces: list[_Piece], index: int, review: Review, answers: _Answers) -> str:
    """After a comment, or an edit that came to nothing, it asks again."""
    piece = pieces[index]
    while True:
        edited = ", as you edited it" * (index in answers.corrections)
        key = _ask_key(f"({index + 1}/{len(pieces)}) {piece.subject}{edited}")
        if key == "c":
            answers.comments.extend(_ask_comment(piece))
        elif key != "e":
            return key
        elif (lines := _lines(piece)) is None:
            click.echo("This has no lines to edit.", err=True)
        elif correction := edit_lines(review, piece.paths[0], lines[0], answers.corrections.get(index)):
            answers.corrections[index] = correction
            return key


def _ask_key(subject: str) -> str:
    while True:
        answer = ask(f"{subject}: accept? (b back, c comment, e edit) [y,n,r,a,q,?]").lower()
        if (key := _WORDS.get(answer, answer)) in _KEYS:
            return key
        click.echo("\n".join(f"{key} - {meaning}" for key, meaning in _KEYS.items()), err=True)


def _lines(piece: _Piece) -> tuple[range, int] | None:
    """The numbers that its hunk has in the plan's file, and that of the first change."""
    shown = piece.text if isinstance(piece.text, str) else ""
    if not (found := re.search(r"(?m)^@@ -\S+ \+([1-9]\d*),?(\d*) @@\n((?: .*\n)*)", shown)):
        return None
    lines = range(int(found[1]), int(found[1]) + int(found[2] or 1))
    return (lines, min(lines.start + found[3].count("\n"), lines[-1])) if lines else None


def _ask_comment(piece: _Piece) -> list[Comment]:
    place = piece.paths[0]
    if found := _lines(piece):
        (lines, changed), line = found, "none yet"
        while line not in map(str, lines):
            line = ask(f"On which line, {lines[0]} to {lines[-1]}? [{changed}]") or str(changed)
        place += f":{line}"
    text = ask("Comment (Enter for none):")
    return [Comment(place, text)] if text else []


def _ask_rest(guard: Guard, review: Review) -> Approval | None:
    """Git's data and the actions rest on the files, so they are offered only with every file accepted."""
    rest = replace(review, changes=[])
    if rest.empty:
        return Approval()
    lines = [f"  * {visible_line(line)}" for line in review.git_lines]
    lines += [f"  {line}" for line in action_lines(review.actions)]
    if review.git_diff:
        lines.append(git_section(review))
    click.echo()
    show("\n".join(lines), page=False)
    return ask_for_approval(guard, f"Apply {extent(rest)}{' too' if review.changes else ''}?", review)
