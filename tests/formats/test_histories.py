"""Steps, rejections, undo records and journals that the second release wrote. They are never rewritten."""

import json
from pathlib import Path
from unittest.mock import ANY

import pytest

from tests.formats.answers import answers

SAMPLES = sorted(Path(__file__).parent.glob("2-*"))


def with_later_fields(fields):
    if "total" in fields:
        return fields | {"held_open": {}, "client_running": False}
    if fields.keys() == {"command", "exit_code", "current"}:
        fields |= {"failed": bool(fields["exit_code"]), "pipelines": [], "drifted": []}
        return fields | {"claimed": False, "output": ""}
    return fields | {"title": ANY} if "step" in fields and "digest" in fields else fields


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_every_step_restore_undo_and_redo_ends_as_it_did_in_that_release(sample):
    expected = json.loads((sample / "answers.json").read_text(), object_hook=with_later_fields)
    for plan in expected["plans"].values():
        if plan["status"] and plan["status"]["conflicts"]:
            plan["notices"] += 1  # a call now refreshes the plan, and tells of the markers
    assert answers(sample) == expected
