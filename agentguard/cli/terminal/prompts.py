"""Questions for the person at the terminal. A yes covers the digest of the text that was shown."""

import json
import select
import shlex
import sys
import termios
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import click

from agentguard.base.display import always_means, count, visible, visible_line
from agentguard.cli.terminal.modes import modes
from agentguard.cli.terminal.output import at_terminal, progress, show, without_progress
from agentguard.core.decide.decision import Approval, Decision
from agentguard.core.review.snapshot import Review
from agentguard.core.review.summary import extent, render, summary
from agentguard.guard import Guard
from agentguard.results import Answer, ApprovalRequest, Result


def ask(question: str, ended: threading.Event | None = None) -> str:
    """The end of input counts as an interruption, never as an answer. So does `ended`."""
    click.echo(f"{question} ", err=True, nl=False)
    while ended and not select.select([sys.stdin], [], [], 0.1)[0]:
        if ended.is_set():
            click.echo(err=True)
            raise KeyboardInterrupt
    line = sys.stdin.buffer.readline()
    if not line:
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip()


def agrees(question: str) -> bool:
    return _reply(question, ()) == "yes"


def _reply(question: str, rules: Sequence[str]) -> str:
    """`yes`, `always` if there are rules to save, or else what was typed."""
    if rules:
        click.echo(f"a (always): yes, and {always_means(rules)}", err=True)
    typed = ask(f"{question} {'[y/a/N]' if rules else '[y/N]'}").lower()
    if typed in ("a", "always"):
        return "always" if rules else "no"
    return "yes" if typed == "y" else typed


def _agrees_or_always(question: str, rules: Sequence[str]) -> Answer:
    reply = _reply(question, rules)
    return "always" if reply == "always" else reply == "yes"


def _reply_to_plan(guard: Guard, question: str, review: Review) -> Approval | str:
    """For a yes, the approval of the whole plan. Else what was typed."""
    rules = guard.always_offer() if review.actions else ()
    reply = _reply(question, list(map(shlex.join, rules)))
    return Approval(always=rules if reply == "always" else ()) if reply in ("yes", "always") else reply


def ask_for_approval(guard: Guard, question: str, review: Review) -> Approval | None:
    reply = _reply_to_plan(guard, question, review)
    return reply if isinstance(reply, Approval) else None


def _show_review(head: str, rest: Iterable[str]) -> None:
    if show(chain([head], rest)):  # the pager may have taken it off the screen, so repeat the summary
        show(head, page=False)


def terminal_approver(request: ApprovalRequest, *, for_agent: bool = True) -> Answer:
    if not at_terminal():
        return None
    with without_progress(), modes.as_found():
        if request.diff:  # the whole review, which holds the agent's summary
            head, gap, rest = visible(request.diff).partition("\n\n")
            _show_review(head, [gap, rest])
            return _agrees_or_always(f"Apply the plan {request.digest[:12]}?", request.always)
        arguments = json.dumps(request.arguments, ensure_ascii=False, default=str)
        show(f"{visible_line(request.tool)} {visible_line(arguments)}")
        act = visible_line(request.summary)
        question = f"May the agent {act}?" if for_agent else f"{act[:1].upper()}{act[1:]}?"
        return _agrees_or_always(question, request.always)


def own_approver(request: ApprovalRequest) -> Answer:
    """For the person's own command or call."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead is no answer
    return terminal_approver(request, for_agent=False)


def ask_about_host(command: str, host: str, ended: threading.Event) -> Answer:
    with without_progress(), modes.as_found(), suppress(KeyboardInterrupt, termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        show(f"`{visible_line(command)}` reaches for {visible_line(host)}, which the policy does not list.")
        answer = ask("Allow it? o: once; a: always, in this workspace [o/a/N]", ended).lower()
        return "always" if answer in ("a", "always") else answer in ("o", "once", "y", "yes")
    return None


def confirm_plan(guard: Guard, revise: Callable[[], None] | None = None) -> Result | None:
    """Show the diff and ask. None when there is nothing to ask, nobody to ask, or the answer is no."""
    with guard.reading():
        review = prepare_review(guard)
        return None if review.empty or not at_terminal() else confirm(guard, review, revise=revise)


def prepare_review(guard: Guard, only: tuple[str, ...] = ()) -> Review:
    with progress("preparing the review"):
        return guard.review(only)


def confirm(
    guard: Guard,
    review: Review,
    *,
    whole: bool = True,
    everything: bool = False,
    revise: Callable[[], None] | None = None,
    branch: str | None = None,
) -> Result | None:
    """Of a review that is not the whole plan, just the changes shown are applied.

    With `revise`, the answer r calls that, and asks again about the plan as it has become.
    """
    approval = Approval()
    if not review.empty:  # a selection of nothing goes straight to its refusal
        with progress("preparing the diff"):
            parts = render(review, everything)
            head = next(parts)
        _show_review(head, parts)
        question = f"Apply {extent(review)}{'' if whole else ', leaving the rest pending'}?"
        if branch is not None:
            question = f"Put {extent(review)} on the new branch {visible_line(branch)}?"
        reply = _reply_to_plan(guard, question + " (r: comment, or reject a part)" * bool(revise), review)
        if revise and reply == "r":
            revise()
            return confirm_plan(guard, revise)
        if not isinstance(reply, Approval):
            return None
        # A branch takes nothing that git ignores.
        approval = replace(reply, leave_out=folders_left_out(review) if branch is None else ())
    if not whole:
        approval = replace(approval, only={change.path for change in review.changes}.__contains__)
    approval = replace(approval, branch=branch)
    with progress("applying"):
        return guard.decide(Decision(digest=review.digest, approval=approval))


def folders_left_out(review: Review) -> list[str]:
    """A yes to the plan is not yet a yes to a folder that nobody has read."""
    left = []
    for fold in review.ignored_folders:
        show(f"New, and ignored by git: {fold.meaning()}.", page=False)
        if not agrees(f"Take {visible_line(fold.folder)} too?"):
            left.append(fold.folder)
    return left


def confirm_actions(guard: Guard, review: Review) -> Result | None:
    show(summary(review), page=False)
    approval: Approval | None = Approval()  # with no action, it goes straight to its refusal
    if review.actions:
        question = (
            f"Run {count(len(review.actions), 'action')} on the plan's files as they are, and apply nothing?"
        )
        approval = ask_for_approval(guard, question, review)
    if approval is None:
        return None
    with progress("running"):
        return guard.decide(Decision(digest=review.digest, approval=replace(approval, actions=True)))


def choose_plan(names: list[str]) -> str:
    choices = {str(number): name for number, name in enumerate(names, 1)}
    click.echo("Several plans are waiting:", err=True)
    for number, name in choices.items():
        click.echo(f"  {number}  {visible_line(name)}", err=True)
    while True:
        answer = ask(f"Which? [1-{len(names)}]")
        if answer in choices or answer in names:
            return choices.get(answer, answer)
