"""The round that every front end must manage: see a test fail, edit, see it pass, submit."""

import os
import sys

from tests.support import populate

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
TEST = ("run_command", {"command": "pytest -q"})
EDIT = ("edit_file", {"path": "calc.py", "old": "a - b", "new": "a + b"})
SUBMIT = ("submit_plan", {"summary": "add must add"})
ROUND = [TEST, EDIT, TEST, SUBMIT]
# The plug-ins installed beside our own tests would take seconds to load.
PYTEST_INI = "[pytest]\naddopts = --disable-plugin-autoload\n"


def project(ws, monkeypatch):
    test = "from calc import add\n\ndef test_add():\n    assert add(2, 5) == 7\n"
    populate(ws, {"calc.py": BROKEN, "test_calc.py": test, "pytest.ini": PYTEST_INI})
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    return ws / "calc.py"
