"""`agentguard doctor`: what this machine enforces, found by real launches."""

import json
import os
import platform
from typing import Any

import click

from agentguard.cli.options import Options
from agentguard.core.display import some, visible_line
from agentguard.core.files.view import View
from agentguard.core.files.workspace import Workspace
from agentguard.core.git import tracks
from agentguard.core.policy.load import load_policy
from agentguard.core.policy.model import Policy
from agentguard.errors import GuardError
from agentguard.sandbox.backends import AUTOMATIC
from agentguard.sandbox.checkup import Checkup, check_up


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_obj
def doctor(options: Options, as_json: bool) -> None:
    """Show what this machine enforces, and how to get what is missing.

    Each sandbox is started for real, on a temporary project with decoys around it.
    Exits with 1 when commands cannot run confined, or the policy does not load.

    \b
    Example:
      agentguard doctor
    """
    state, warnings = options.state(), []
    try:
        policy, loaded = load_policy(options.workspace, options.policy, state), True
    except GuardError as error:
        policy, loaded = Policy(), False
        warnings.append(f"every call is refused: {error.message}; {error.hint}")
    named = policy.sandbox.backend
    checkups = [
        check_up(name, policy, options.workspace, state)
        for name in dict.fromkeys(AUTOMATIC if named == "auto" else (named, *AUTOMATIC))
    ]
    chosen = next((each.name for each in checkups if each.available and named in ("auto", each.name)), None)
    if tracked := _hidden_but_tracked(options.workspace, policy, state):
        warnings.append(
            f"git tracks hidden files ({some(tracked)}), so commands can read them from its history;"
            " remove them from history, and replace the secrets."
        )
    if policy.sandbox.host_loopback and chosen == "landlock":
        warnings.append("`host_loopback` is set: commands have this machine's whole network.")
    report = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "workspace": options.workspace,
        "state": state,
        "backend": chosen,
        "unsandboxed": policy.approvals.unsandboxed,
        "backends": [each._asdict() for each in checkups],
        "warnings": warnings,
    }
    click.echo(json.dumps(report) if as_json else _describe(report, checkups))
    click.get_current_context().exit(0 if chosen and loaded else 1)


def _hidden_but_tracked(path: str, policy: Policy, state: str) -> list[str]:
    workspace = Workspace(path, policy, state)
    try:
        view = View(workspace)
        return sorted(
            name for name in workspace.hidden() if tracks(view, name, os.path.isdir(f"{path}/{name}"))
        )
    finally:
        workspace.close()


def _describe(report: dict[str, Any], checkups: list[Checkup]) -> str:
    none = f'none: commands fall under approvals.unsandboxed = "{report["unsandboxed"]}"'
    lines = [f"{key:<11}{report[key] or none}" for key in ("system", "workspace", "state", "backend")]
    rows = list(dict.fromkeys(row for each in checkups for row in each.enforces))
    table = [("", [each.name for each in checkups]), ("starts", [_cell(each.available) for each in checkups])]
    table += [(row.replace("_", " "), [_cell(each.enforces.get(row)) for each in checkups]) for row in rows]
    lines += [
        "",
        *(f"{label:<28}" + "".join(f"{cell:<12}" for cell in cells).rstrip() for label, cells in table),
    ]
    notes = [f"{each.name}: {note}" for each in checkups for note in filter(None, (each.reason, *each.notes))]
    notes += [f"warning: {warning}" for warning in report["warnings"]]
    return "\n".join(map(visible_line, [*lines, *([""] if notes else []), *notes]))


def _cell(value: bool | None) -> str:
    return "-" if value is None else "yes" if value else "NO"
