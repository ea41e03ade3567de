import os
import random
import shutil

import pytest

from agentguard.core.files import hidden
from agentguard.core.files.credentials import Credentials
from agentguard.core.files.hiding import Hiding
from agentguard.core.files.root import Root
from agentguard.core.policy.model import Paths, Policy
from tests.support import populate

PATTERNS = [".env", "/a/private/"]


def index_of(ws, tmp_path, patterns=PATTERNS):
    root = Root(str(ws))
    hiding = Hiding(
        Policy(paths=Paths(hidden=tuple(patterns))), False, Credentials(root, str(tmp_path), None)
    )
    return hidden.HiddenIndex(root, hiding, str(tmp_path / "saved.json"))


def by_walking(ws):
    paths = {str(path.relative_to(ws)) for path in ws.rglob("*")}
    found = {path for path in paths if os.path.basename(path) == ".env" or path == "a/private"}
    return {path for path in found if not path.startswith("a/private/")}


@pytest.mark.parametrize("lifetime", ["one process", "a process a call"])
def test_a_new_secret_is_known_at_the_very_next_call(ws, tmp_path, lifetime):
    choose = random.Random(7)
    index = index_of(ws, tmp_path)
    sizes = set()
    for _ in range(400):
        first, second = (
            ws.joinpath(*choose.choices(["a", "b", "private"], k=choose.randint(1, 3))) for _ in "12"
        )
        step = choose.randrange(5)
        if step < 2:
            populate(first, {".env": "A=1"})
        elif step == 2:
            (first / ".env").unlink(missing_ok=True)
        elif step == 3:
            shutil.rmtree(first, ignore_errors=True)
        elif first.exists() and not second.exists() and first not in second.parents:
            os.renames(first, second)
            ws.mkdir(exist_ok=True)
        if lifetime != "one process":
            index = index_of(ws, tmp_path)
        assert index.current() == by_walking(ws)
        sizes.add(len(index.current()))
    assert len(sizes) > 4
    assert (index.generation() is not None) == (lifetime == "one process")


def test_the_saved_index_spares_reading_and_still_sees_a_new_secret(ws, tmp_path, monkeypatch):
    monkeypatch.setattr(hidden, "SETTLED_NS", 0)
    populate(ws, {"a/x": "", "b/y": ""})
    assert index_of(ws, tmp_path).current() == set()
    populate(ws, {"b/.env": ""})
    read, names = [], Root.names
    monkeypatch.setattr(Root, "names", lambda root, path: read.append(path) or names(root, path))
    assert index_of(ws, tmp_path).current() == {"b/.env"}
    assert read == ["b"]
    assert index_of(ws, tmp_path, ["x"]).current() == {"a/x"}


def test_a_damaged_saved_index_is_ignored(ws, tmp_path):
    populate(tmp_path, {"ws/.env": "", "saved.json": '{"v": 1, "folders": [['})
    assert index_of(ws, tmp_path).current() == {".env"}
