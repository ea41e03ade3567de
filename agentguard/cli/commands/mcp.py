"""`mcp` and `tools`: offering the tools to a client."""

import contextlib
import json
import sys
from functools import partial
from pathlib import Path

import click

from agentguard.base.display import visible_line
from agentguard.cli import signals
from agentguard.cli.options import Options
from agentguard.tools.formats import FORMATS, for_mcp


@click.command()
# From `launch`, which holds the plan's name: a file to make once the tools are listed.
@click.option("--launched", type=Path, hidden=True)
@click.pass_obj
def mcp(options: Options, launched: Path | None) -> None:
    """Serve the tools over MCP, on standard input and output.

    $ agentguard -C ~/project mcp
    """
    import asyncio

    # Standard output is the protocol's, and a custom tool's module may print as it loads.
    with contextlib.redirect_stdout(sys.stderr):
        guard = options.guard()
        guard.tools()  # a broken policy ends the server now, where the client shows why
    if not launched:
        guard.hold_plan()
    signals.end_at(guard.between_applies)

    from agentguard.integrations.mcp import GuardServer

    server = GuardServer(guard, options.command_for(guard.plan_name), launched)
    asyncio.run(server.serve())


@click.command()
@click.option(
    "--format",
    "form",
    type=click.Choice(["openai", "anthropic", "mcp"]),
    help="Print the exposed tools' definitions as JSON.",
)
@click.pass_obj
def tools(options: Options, form: str | None) -> None:
    """List the tools, and why any is left out.

    $ agentguard tools --format openai
    """
    with contextlib.redirect_stdout(sys.stderr):
        guard = options.guard()
        exposed = guard.tools()
    if form:
        shape = partial(for_mcp, policy=guard.policy()) if form == "mcp" else FORMATS[form]
        click.echo(json.dumps(list(map(shape, exposed)), indent=2))
        return
    registry, policy = guard.registry(), guard.policy()
    rows = [("TOOL", "CATEGORY", "PERMISSION", "")]
    for tool in registry.list():
        why = registry.why_not(tool, policy)
        about = f"left out: {why}" if why else tool.description.splitlines()[0].partition(". ")[0].rstrip(".")
        rows.append((tool.name, tool.category, tool.permission.value, about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo(visible_line("  ".join(map(str.ljust, row, widths)).rstrip()))
