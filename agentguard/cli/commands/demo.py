"""The main job on a temporary project. The agent is scripted; its calls and their results are real."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from agentguard.base.display import visible
from agentguard.base.storage import remove_tree
from agentguard.cli.terminal.output import show, use_colour
from agentguard.core.log.verify import verify
from agentguard.core.state import state_folder
from agentguard.errors import Failed
from agentguard.guard import Guard
from agentguard.results import Result

_PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": (
        "import unittest\n\nfrom calc import add\n\n\nclass Add(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
    ),
    ".env": "DATABASE_PASSWORD=only-for-the-demo\n",
}
_TESTS = "python3 -m unittest"


@click.command()
def demo() -> None:
    """Watch the main job, on a temporary project.

    A scripted agent fixes a failing test, and the change is reviewed, approved and undone. Every claim is
    checked; the exit status is 1 if one does not hold. Your workspace, policy and state are not used.

    $ agentguard demo
    """
    with _project() as project, Guard(project, policy="default") as guard:
        before = _files(project)
        _agent_fixes_the_test(guard)
        _agent_is_refused(guard)
        _claim(_files(project) == before, "So far nothing in the project has changed. The review:")
        _person_decides(guard, project)
        _claim(_files(project) == before, "The project is as it was, byte for byte.")


@contextmanager
def _project() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="agentguard-demo-"))
    own_state = os.environ.get("AGENTGUARD_STATE_DIR")
    try:
        os.environ["AGENTGUARD_STATE_DIR"] = str(folder / "state")
        (folder / "outside.txt").write_text("not the agent's to read\n")
        (folder / "project").mkdir()
        for name, text in _PROJECT.items():
            (folder / "project" / name).write_text(text)
        yield folder / "project"
    finally:
        del os.environ["AGENTGUARD_STATE_DIR"]
        if own_state is not None:
            os.environ["AGENTGUARD_STATE_DIR"] = own_state
        remove_tree(str(folder))


def _agent_fixes_the_test(guard: Guard) -> None:
    _run_tests(guard, 1, "AssertionError")
    source = _call(guard, "read_file", "ok", path="calc.py").data["text"]
    _answer(source)
    _answer(_call(guard, "edit_file", "pending", path="calc.py", old="a - b", new="a + b").output)
    _run_tests(guard, 0, "OK")


def _run_tests(guard: Guard, status: int, start: str) -> None:
    result = _call(guard, "run_command", "ok", command=_TESTS)
    lines = [line for line in result.data["stderr"].splitlines() if line.startswith(start)]
    _require(result.data["exit_code"] == status and bool(lines), f"expected {start}, got:\n{result.output}")
    _answer(f"exit status {status}: {lines[0]}")


def _agent_is_refused(guard: Guard) -> None:
    for code, tool, arguments in (
        ("hidden_path", "read_file", {"path": ".env"}),
        ("outside_workspace", "read_file", {"path": "../outside.txt"}),
        ("command_denied", "run_command", {"command": "rm test_calc.py"}),
    ):
        result = _call(guard, tool, "denied", **arguments)
        _require(result.error is not None and result.error.code == code, f"expected {code}: {result.output}")
        _answer(result.output.split("\n")[0])
    _call(guard, "submit_plan", "pending", summary="add() subtracted")


def _person_decides(guard: Guard, project: Path) -> None:
    plan = guard.status()
    if plan is None:
        raise _broken("the plan is empty")
    show(guard.diff(), page=False)
    click.echo()
    _step("you", f"approve --digest {plan.digest[:12]}")
    _answer(_expect(guard.approve(plan.digest[:12]), "ok").output)
    fixed = _PROJECT | {"calc.py": _PROJECT["calc.py"].replace("a - b", "a + b")}
    _require(_files(project) == fixed, "the project does not match the diff")
    _step("you", "audit verify")
    verdict = verify(os.path.join(state_folder(os.path.realpath(project)), "audit"))
    _require(verdict.fault is None and verdict.events > 0, str(verdict))
    _answer(str(verdict))
    _step("you", "undo")
    _answer(_expect(guard.undo(), "ok").output)


def _files(project: Path) -> dict[str, str | None]:
    return {
        str(path.relative_to(project)): path.read_bytes().decode("latin-1") if path.is_file() else None
        for path in project.rglob("*")
    }


def _call(guard: Guard, tool: str, status: str, **arguments: str) -> Result:
    _step("agent", shlex.join([tool, *arguments.values()]))
    return _expect(guard.call(tool, arguments), status)


def _expect(result: Result, status: str) -> Result:
    _require(result.status == status, f"expected {status}, got:\n{result.output}")
    return result


def _claim(holds: bool, claim: str) -> None:
    _require(holds, f"this is not true: {claim}")
    click.echo(f"\n{claim}")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise _broken(fault)


def _broken(fault: str) -> Failed:
    return Failed("demo_failed", f"the demo stopped: {fault}", "`agentguard doctor` checks this machine.")


def _step(who: str, text: str) -> None:
    line = f"{who}> {text}"
    click.echo(click.style(line, bold=True) if use_colour() else line)


def _answer(text: str) -> None:
    for line in visible(text).splitlines():
        click.echo(f"    {line}")
