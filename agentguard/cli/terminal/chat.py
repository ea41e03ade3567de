"""A model's conversation at the terminal: its words as they come, and the review going back to it."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from agentguard.agent.loop import Agent, AgentRunner
from agentguard.base.display import visible, visible_line
from agentguard.cli.terminal.hunk_review import walk
from agentguard.cli.terminal.output import at_terminal, say
from agentguard.cli.terminal.prompts import prepare_review
from agentguard.errors import Failed
from agentguard.guard import Guard

_MARKS = {"content": "| ", "reasoning": ": "}
_FEEDBACK = ("plan_commented", "plan_rejected")


class Words:
    """Marked on every line, so that the model cannot pass its words off as a diff or a receipt."""

    def __init__(self) -> None:
        self._kind = ""  # of the line that is open
        self._blank = ""  # waits for a word to follow it

    def __call__(self, kind: str, text: str) -> None:
        if kind != self._kind:
            if not text.strip():
                return
            self.end()
            self._kind, text = kind, text.lstrip()
            click.echo(_MARKS[kind], err=True, nl=False)
        text = self._blank + text
        words = text.rstrip()
        self._blank = text[len(words) :]
        click.echo(visible(words).replace("\n", f"\n{_MARKS[kind]}"), err=True, nl=False)

    def end(self) -> None:
        if self._kind:
            click.echo(err=True)
        self._kind = self._blank = ""

    def start_over(self, cause: str) -> None:
        dropped = "; that part is dropped" if self._kind else ""
        self.end()
        click.echo(f"* asking the model again: {cause}{dropped}", err=True)

    def narrate(self, event: dict[str, Any]) -> None:
        self.end()
        if event["event"] == "tool_requested":
            given = event["arguments"] if isinstance(event["arguments"], dict) else {}
            subject = next(
                (given[key] for key in ("command", "pattern", "path", "source") if key in given), ""
            )
            click.echo(visible_line(f"* {event['tool']} {subject}"[:200].rstrip()), err=True)
        elif event["event"] == "tool_completed" and event.get("error"):
            click.echo(visible_line(f"  {event['status']}: {event['error']['message']}"[:200]), err=True)


class Chat:
    def __init__(self, guard: Guard, runner: AgentRunner, agent: Agent) -> None:
        self._guard, self._runner, self._agent = guard, runner, agent
        self.failed = False  # the last task

    def say(self, text: str = "") -> None:
        """With what the person has said of the plan since, anywhere. With neither, finish the task."""
        history = self._agent.history
        notices = [f"notice: {notice}" for notice in self._guard.take_notices()] if history else []
        message = "\n".join(filter(None, [text, *notices]))  # notices alone are no new task
        is_finished = not history or (history[-1].role == "assistant" and not history[-1].tool_calls)
        if is_finished and not message:
            return
        result = self._runner.run(self._agent, message or None)
        if error := result.error:
            click.echo(visible(str(Failed(error.code, error.message, error.hint))), err=True)
        elif result.output.strip() and not _one_place():
            click.echo("\n".join(f"| {line}" for line in visible(result.output.strip()).split("\n")))
        self.failed = not result.success

    def revise(self) -> None:
        """Go through the plan hunk by hunk. The model then works on what was said or rejected."""
        events: list[dict[str, Any]] = []
        with self._guard.reading(), self._guard.listening(events.append):
            review = prepare_review(self._guard)
            if review.empty or not at_terminal():
                click.echo("That takes a plan with changes, and a terminal.", err=True)
                return
            result = walk(self._guard, review, False)
        if result:
            say(result.output, err=result.error is not None)
        if any(event["event"] in _FEEDBACK for event in events):
            self.say()

    def converse(self) -> None:
        click.echo("Type a task, or /review to comment on the plan. Ctrl-D ends the chat.", err=True)
        for line in _lines():
            if line == "/review":
                self.revise()
            else:
                self.say(line)


def _lines() -> Iterator[str]:
    while True:
        click.echo("> ", err=True, nl=False)
        if not (line := sys.stdin.buffer.readline()):
            click.echo(err=True)
            return
        yield line.decode(errors="replace").strip()


def _one_place() -> bool:
    """Whether standard output goes where the words were streamed to."""
    with suppress(OSError):
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    return False
