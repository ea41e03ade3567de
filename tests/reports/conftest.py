import importlib
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentguard.cli.main import cli
from agentguard.core.log.append import AuditLog
from agentguard.core.state import state_folder


@pytest.fixture
def folder(ws):
    return Path(state_folder(os.path.realpath(ws)), "audit")


@pytest.fixture
def log(folder):
    log = AuditLog(folder)
    yield log
    log.close()


@pytest.fixture
def audit(ws):
    """Run `agentguard audit ...` on `ws`."""
    return lambda *argv: CliRunner().invoke(
        cli, ["-C", str(ws), "audit", *map(str, argv)], catch_exceptions=False
    )


@pytest.fixture
def call(log):
    """Log a call's three events, and return the last one's number."""
    made = []

    def call(tool, arguments, status="ok", plan="default", **outcome):
        made.append(tool)
        shared = {"call": f"c{len(made)}", "tool": tool}
        log.append("tool_requested", **shared, arguments=arguments, plan=plan, policy="0" * 64)
        log.append("tool_started", **shared)
        return log.append("tool_completed", **shared, plan=plan, status=status, **outcome)["seq"]

    return call


@pytest.fixture(scope="session")
def optional():
    """Import a package of the `ci` extra. Without it a test is skipped, except in CI."""
    return importlib.import_module if os.environ.get("CI") else pytest.importorskip
