"""The migration of earlier releases' state can be cut short anywhere, and waits for their processes."""

import fcntl
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from agentguard import Guard, GuardError
from agentguard.base.storage import locked
from agentguard.core.migration import migrate
from agentguard.core.plan.history import History
from agentguard.core.state import state_folder

SAMPLES = Path(__file__).parent


class Killed(BaseException):
    pass


def migrate_and_die(state, number):
    """Before that call which writes. Returns whether there was one."""
    counter = itertools.count()

    def deadly(real):
        def call(*arguments, **keywords):
            if next(counter) >= number:
                raise Killed
            return real(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda fd: None)
        for name in ("write", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, deadly(getattr(os, name)))
        try:
            migrate(str(state))
        except Killed:
            return True
    return False


def held(state):
    history = History(str(state))
    operations = [(it.id, it.kind, it.plan, it.ran or history.detail(it)) for it in history.operations()]
    ledgers = {
        str(path.relative_to(state)): {
            key: value for line in path.read_text().splitlines() for key, value in json.loads(line).items()
        }
        for path in [*state.glob("plans/*/*.jsonl"), *state.glob("journal/done"), *state.glob("journal/*ing")]
    }
    return operations, ledgers


@pytest.mark.parametrize(
    "sample",
    ["1", "2-killed-after-undo", *(pytest.param(it, marks=pytest.mark.slow) for it in ("2", "2-history"))],
)
def test_a_migration_that_was_cut_short_ends_the_same(tmp_path, sample):
    def copy(name):
        ignored = shutil.ignore_patterns("blobs", "audit")
        return Path(shutil.copytree(SAMPLES / sample / "state", tmp_path / name, ignore=ignored))

    assert not migrate_and_die(whole := copy("whole"), 10**6)
    for number in itertools.count():
        if not migrate_and_die(state := copy(str(number)), number):
            break
        assert not migrate_and_die(state, 10**6)
        assert held(state) == held(whole), number
    assert number > 10 and held(whole)[0]


@pytest.fixture
def state(ws):
    shutil.copytree(SAMPLES / "2-history/workspace", ws, dirs_exist_ok=True)
    return Path(shutil.copytree(SAMPLES / "2-history/state", state_folder(str(ws)), dirs_exist_ok=True))


def test_a_plan_that_an_earlier_release_works_in_is_left_alone(ws, state):
    stored = (state / "plans/default/plan.jsonl").read_bytes()
    with locked(f"{state}/plans/default/writing.lock", fcntl.LOCK_EX), pytest.raises(GuardError) as refusal:
        Guard(ws)
    assert refusal.value.code == "plan_busy" and (state / "plans/default/plan.jsonl").read_bytes() == stored
    with Guard(ws) as guard:
        assert len(guard.steps()) == 11


def test_a_damaged_record_is_named_and_the_rest_opens_once_it_is_moved_away(ws, state):
    (damaged := state / "plans/default/steps/2.json").write_text("damaged")
    with pytest.raises(GuardError, match=str(damaged)):
        Guard(ws)
    damaged.unlink()
    with Guard(ws) as guard:
        assert [it.step for it in guard.steps()] == [1, *range(5, 12)]
        assert all(guard.rewind(it.step).error is None for it in guard.steps())
