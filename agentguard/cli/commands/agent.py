"""`agent`: a model at the terminal, with the guard's tools as its only ones."""

import os
import shutil
from typing import Any

import click

from agentguard.cli.closing_review import offer_review
from agentguard.cli.options import Options
from agentguard.cli.terminal.prompts import terminal_approver
from agentguard.errors import Failed


@click.command()
@click.argument("task", required=False)
@click.option("--base-url", required=True, metavar="URL", help="An OpenAI-compatible server.")
@click.option("--model", required=True, metavar="NAME", help="The model's name on that server.")
@click.option("--context", multiple=True, metavar="PATH", help="A workspace file to show at every step.")
@click.option(
    "--context-tokens", type=click.IntRange(1), metavar="N", help="The size of the model's context."
)
@click.option("--resume", is_flag=True, help="Go on with this plan's last conversation.")
@click.option("--max-steps", type=click.IntRange(1), default=30, show_default=True, help="For each task.")
@click.option("--timeout", type=float, default=300, show_default=True, help="Seconds for each reply.")
@click.pass_obj
def agent(
    options: Options,
    task: str | None,
    base_url: str,
    model: str,
    context: tuple[str, ...],
    context_tokens: int | None,
    resume: bool,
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
    from agentguard.cli.terminal.chat import Chat, Words

    key, words = os.environ.get("AGENTGUARD_API_KEY"), Words()
    adapter = OpenAICompatibleAdapter(
        base_url, model, api_key=key, timeout_seconds=timeout, on_words=words, on_retry=words.start_over
    )
    worker = Agent(adapter, name=model, context_files=context, context_tokens=context_tokens)
    guard = options.guard()
    guard.tools()  # a broken policy is reported before anything is typed
    saved = f"{guard.plan_folder}/conversation.json"
    if resume and not os.path.exists(saved):
        hint = "check --plan, or start one without --resume."
        raise Failed("not_found", f"the plan {guard.plan_name} has no conversation", hint)
    if resume:
        worker.load(saved)
    elif os.path.exists(saved):  # it stays in place until the new one has a message
        shutil.copy(saved, f"{guard.plan_folder}/conversation.earlier.json")
    runner = AgentRunner(guard, max_steps=max_steps, approval_handler=terminal_approver, save_to=saved)
    chat, events = Chat(guard, runner, worker), list[dict[str, Any]]()
    try:
        with guard.listening(events.append), guard.listening(words.narrate):
            chat.say(task or "")
            if not task:
                chat.converse()
            is_applied = offer_review(options, guard, chat.revise)
    finally:
        click.echo(f"\n{receipt(events)}")
    raise click.exceptions.Exit(int(chat.failed or not is_applied))
