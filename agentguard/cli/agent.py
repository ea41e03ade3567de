"""`agent`: a model at the terminal, with the guard's tools as its only ones."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from agentguard.cli.closing import offer_review
from agentguard.cli.options import Options
from agentguard.cli.prompts import terminal_approver
from agentguard.core.display import visible, visible_line
from agentguard.errors import Failed


@click.command()
@click.argument("task", required=False)
@click.option("--base-url", required=True, metavar="URL", help="An OpenAI-compatible server.")
@click.option("--model", required=True, metavar="NAME", help="The model's name on that server.")
@click.option("--context", multiple=True, metavar="PATH", help="A workspace file to show at every step.")
@click.option("--max-steps", type=click.IntRange(1), default=30, show_default=True, help="For each task.")
@click.option("--timeout", type=float, default=300, show_default=True, help="Seconds for each reply.")
@click.pass_obj
def agent(
    options: Options,
    task: str | None,
    base_url: str,
    model: str,
    context: tuple[str, ...],
    max_steps: int,
    timeout: float,
) -> None:
    """Let a model work on TASK, or chat if there is none.

    It ends with the review, and a receipt from the audit log. A key for the server, if it needs one, is
    read from AGENTGUARD_API_KEY.

    $ agentguard agent "fix the failing test" --base-url http://localhost:11434/v1 --model qwen3
    """
    from agentguard.agent.loop import Agent, AgentRunner
    from agentguard.agent.openai import OpenAICompatibleAdapter
    from agentguard.agent.receipt import receipt

    key = os.environ.get("AGENTGUARD_API_KEY")
    adapter = OpenAICompatibleAdapter(base_url, model, api_key=key, timeout_seconds=timeout)
    worker = Agent(adapter, name=model, context_files=context)
    guard = options.guard()
    guard.tools()  # a broken policy is reported before anything is typed
    runner = AgentRunner(guard, max_steps=max_steps, approval_handler=terminal_approver)
    events: list[dict[str, Any]] = []
    failed = False
    try:
        with guard.listening(events.append), guard.listening(_narrate):
            for turn in [task] if task else _chat():
                result = runner.run(worker, turn)
                if error := result.error:
                    click.echo(visible(str(Failed(error.code, error.message, error.hint))), err=True)
                elif result.output:
                    click.echo(_quoted(result.output))
                failed = not result.success
            failed |= not offer_review(options, guard)
    finally:
        click.echo(f"\n{receipt(events)}")
    raise click.exceptions.Exit(int(failed))


def _chat() -> Iterator[str]:
    click.echo("Type a task. Ctrl-D ends the chat and starts the review.", err=True)
    while True:
        click.echo("> ", err=True, nl=False)
        line = sys.stdin.buffer.readline()
        if not line:
            click.echo(err=True)
            return
        if text := line.decode(errors="replace").strip():
            yield text


def _quoted(text: str) -> str:
    """Marked on every line, so that the model cannot pass its words off as a diff or a receipt."""
    return "\n".join(f"| {line}" for line in visible(text.strip()).split("\n"))


def _narrate(event: dict[str, Any]) -> None:
    if event["event"] == "model_responded" and event["tools"] and event["text"].strip():
        click.echo(_quoted(event["text"]), err=True)
    elif event["event"] == "tool_requested":
        given = event["arguments"] if isinstance(event["arguments"], dict) else {}
        subject = next((given[key] for key in ("command", "pattern", "path", "source") if key in given), "")
        click.echo(visible_line(f"* {event['tool']} {subject}"[:200].rstrip()), err=True)
    elif event["event"] == "tool_completed" and event.get("error"):
        click.echo(visible_line(f"  {event['status']}: {event['error']['message']}"[:200]), err=True)
