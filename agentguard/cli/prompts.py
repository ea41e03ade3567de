"""Questions for the person at the terminal. A yes covers the digest of the text that was shown."""

import json
import shlex
import sys
from collections.abc import Sequence

import click
from msgspec.structs import replace

from agentguard.cli.terminal import at_terminal, progress, show, without_progress
from agentguard.core.display import always_means, visible, visible_line
from agentguard.core.review.diff import diff_change
from agentguard.core.review.snapshot import Review
from agentguard.core.review.summary import action_lines, extent, git_section, render, summary
from agentguard.guard import Guard
from agentguard.results import Answer, ApprovalRequest, Result

_KEYS = {
    "y": "accept this",
    "n": "skip this; it stays in the plan",
    "r": "reject this; `agentguard restore` brings it back",
    "a": "accept this and all later files",
    "q": "stop here, and carry out what was decided so far (Ctrl-C carries out nothing)",
}
_WORDS = {"yes": "y", "accept": "y", "no": "n", "skip": "n", "s": "n", "reject": "r", "all": "a", "quit": "q"}


def ask(question: str) -> str:
    """The end of input counts as an interruption, never as an answer."""
    click.echo(f"{question} ", err=True, nl=False)
    line = sys.stdin.buffer.readline()
    if not line:
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip()


def agrees(question: str) -> bool:
    return ask(f"{question} [y/N]").lower() in ("y", "yes")


def _agrees_or_always(question: str, rules: Sequence[str]) -> Answer:
    if not rules:
        return agrees(question)
    click.echo(f"a (always): yes, and {always_means(rules)}", err=True)
    answer = ask(f"{question} [y/a/N]").lower()
    return "always" if answer in ("a", "always") else answer in ("y", "yes")


def _agrees_to_plan(guard: Guard, question: str, review: Review) -> bool:
    rules = guard.always_offer() if review.actions else ()
    answer = _agrees_or_always(question, list(map(shlex.join, rules)))
    if answer == "always":
        guard.change_always(rules)
    return bool(answer)


def _show_review(text: str) -> None:
    if show(text):  # the pager may have taken it off the screen, so repeat the summary beside the question
        show(text.partition("\n\n")[0], page=False)


def terminal_approver(request: ApprovalRequest) -> Answer:
    if not at_terminal():
        return None
    with without_progress():
        if request.diff:  # the whole review, which holds the agent's summary
            _show_review(visible(request.diff))
            return _agrees_or_always(f"Apply the plan {request.digest[:12]}?", request.always)
        arguments = json.dumps(request.arguments, ensure_ascii=False, default=str)
        show(f"{visible_line(request.tool)} {visible_line(arguments)}")
        return _agrees_or_always(f"May the agent {visible_line(request.summary)}?", request.always)


def confirm_plan(guard: Guard) -> Result | None:
    """Show the diff and ask. None when there is nothing to ask, nobody to ask, or the answer is no."""
    review = prepare_review(guard)
    return None if review.empty or not at_terminal() else confirm(guard, review)


def prepare_review(guard: Guard, only: tuple[str, ...] = ()) -> Review:
    with progress("preparing the review"):
        return guard.review(only)


def confirm(guard: Guard, review: Review, *, whole: bool = True) -> Result | None:
    """Of a review that is not the whole plan, just the changes shown are applied."""
    if not review.empty:  # a selection of nothing goes straight to its refusal
        with progress("preparing the diff"):
            text = render(review)
        _show_review(text)
        question = f"Apply {extent(review)}{'' if whole else ', leaving the rest pending'}?"
        if not _agrees_to_plan(guard, question, review):
            return None
    with progress("applying"):
        shown = {change.path for change in review.changes}
        return guard.approve(review.digest, only=() if whole else shown.__contains__)


def review_by_file(guard: Guard, review: Review) -> list[Result]:
    """Nothing is carried out until the last question is answered."""
    show(summary(review), page=False)
    answers, finished = _ask_each(review)
    accepted = {path for path, answer in answers.items() if answer == "y"}
    rejected = {path for path, answer in answers.items() if answer == "r"}
    whole = finished and len(accepted) == len(review.changes) and _ask_rest(guard, review)
    message = ask("Why reject? The agent is told. (Enter for no reason)") if rejected else ""
    results = []
    with progress("applying"):
        if whole or accepted:
            results.append(guard.approve(review.digest, only=() if whole else accepted.__contains__))
        if rejected and not any(result.error for result in results):
            results.append(guard.reject(message, only=rejected.__contains__))
    return results


def _ask_each(review: Review) -> tuple[dict[str, str], bool]:
    """The answer for each path, and whether the person went on to the end."""
    answers: dict[str, str] = {}
    for index, change in enumerate(review.changes):
        click.echo()
        show(diff_change(change, review.view.blobs))
        answer = _ask_key(f"({index + 1}/{len(review.changes)}) {change.kind} {visible_line(change.path)}")
        if answer == "q":
            return answers, False
        if answer == "a":
            return answers | {later.path: "y" for later in review.changes[index:]}, True
        answers[change.path] = answer
    return answers, True


def _ask_key(subject: str) -> str:
    while True:
        answer = ask(f"{subject}: accept? [y,n,r,a,q,?]").lower()
        if (key := _WORDS.get(answer, answer)) in _KEYS:
            return key
        click.echo("\n".join(f"{key} - {meaning}" for key, meaning in _KEYS.items()), err=True)


def _ask_rest(guard: Guard, review: Review) -> bool:
    """Git's data and the actions rest on the files, so they are offered only with every file accepted."""
    rest = replace(review, changes=[])
    if rest.empty:
        return True
    lines = [f"  * {visible_line(line)}" for line in review.git_lines]
    lines += [f"  {line}" for line in action_lines(review.actions)]
    if review.git_diff:
        lines.append(git_section(review))
    click.echo()
    show("\n".join(lines))
    return _agrees_to_plan(guard, f"Apply {extent(rest)}{' too' if review.changes else ''}?", review)


def choose_plan(names: list[str]) -> str:
    choices = {str(number): name for number, name in enumerate(names, 1)}
    click.echo("Several plans are waiting:", err=True)
    for number, name in choices.items():
        click.echo(f"  {number}  {visible_line(name)}", err=True)
    while True:
        answer = ask(f"Which? [1-{len(names)}]")
        if answer in choices or answer in names:
            return choices.get(answer, answer)
