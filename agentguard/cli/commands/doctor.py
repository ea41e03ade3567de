"""`agentguard doctor`: what this machine enforces, found by real launches."""

import json
from typing import Any

import click

from agentguard.base.display import visible_line
from agentguard.cli.options import Options

_CELLS = {None: "-", True: "yes", False: "NO"}
_MOST_HIDDEN = 20
_BEFORE_SETUP = (
    "To allow user namespaces to agentguard's launcher, run this. docs/sandbox.md says what it grants."
)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_obj
def doctor(options: Options, as_json: bool) -> None:
    """Show what this machine enforces, and how to get what is missing.

    Each sandbox is started for real, on a temporary project with decoys around it.
    Exits with 1 when commands cannot run confined, or the policy does not load.

    $ agentguard doctor
    """
    report, healthy = options.guard(plan="default").doctor()
    click.echo(json.dumps(report) if as_json else _describe(report))
    click.get_current_context().exit(0 if healthy else 1)


def _describe(report: dict[str, Any]) -> str:
    none = f'none: commands fall under approvals.unsandboxed = "{report["unsandboxed"]}"'
    lines = [f"{key:<11}{report[key] or none}" for key in ("system", "workspace", "state", "backend")]
    lines += [f"{'layer':<11}{title}" for title in report["layers"]]
    hidden = [f"{path} ({why})" for path, why in report["hidden"].items()]
    if len(hidden) > _MOST_HIDDEN:
        hidden[_MOST_HIDDEN:] = [
            f"and {len(hidden) - _MOST_HIDDEN:,} more: `agentguard policy show` lists them"
        ]
    lines += [f"{'hidden':<11}{line}" for line in hidden or ["no file here"]]
    backends = report["backends"]
    lines += ["", _row("", [each["name"] for each in backends])]
    lines.append(_row("starts", [_CELLS[each["available"]] for each in backends]))
    for row in dict.fromkeys(row for each in backends for row in each["enforces"]):
        lines.append(_row(row.replace("_", " "), [_CELLS[each["enforces"].get(row)] for each in backends]))
    notes = [
        f"{each['name']}: {note}" for each in backends for note in (each["reason"], *each["notes"]) if note
    ]
    notes += [f"warning: {warning}" for warning in report["warnings"]]
    if report["setup"]:
        notes += ["", _BEFORE_SETUP, "", *report["setup"].splitlines()]
    return "\n".join(map(visible_line, [*lines, "", *notes] if notes else lines))


def _row(label: str, cells: list[str]) -> str:
    return f"{label:<28}" + "".join(f"{cell:<12}" for cell in cells).rstrip()
