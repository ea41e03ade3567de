import os
import random
import shutil

import pytest

from agentguard.core.files import drift
from agentguard.core.files import hidden_index as hidden
from agentguard.core.files.credentials import Credentials
from agentguard.core.files.drift import Drift
from agentguard.core.files.hiding import Hiding
from agentguard.core.files.root import Root
from agentguard.core.files.secrets import KnownSecrets
from agentguard.core.files.workspace import Workspace
from agentguard.core.policy.model import Paths, Policy
from tests.core.files.test_drift import mapped
from tests.support import git, populate, repository

PATTERNS = [".env", "/a/private/"]


def index_of(ws, tmp_path, patterns=PATTERNS):
    root = Root(str(ws))
    hiding = Hiding(
        Policy(paths=Paths(hidden=tuple(patterns))), False, Credentials(root, str(tmp_path), None)
    )
    detector = Drift(lambda folder: root.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    return hidden.HiddenIndex(root, detector, hiding, str(tmp_path / "saved.json"))


def by_walking(ws):
    paths = {str(path.relative_to(ws)) for path in ws.rglob("*")}
    found = {path for path in paths if os.path.basename(path) == ".env" or path == "a/private"}
    return {path for path in found if not path.startswith("a/private/")}


@pytest.mark.sweep(1)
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


def test_a_lasting_index_checks_only_the_folder_that_changed(ws, tmp_path, monkeypatch):
    populate(ws, {"a/x": "", "b/y": ""})
    index = index_of(ws, tmp_path)
    for _ in range(6):
        index.current()
    checked, lstat = [], Root.lstat
    monkeypatch.setattr(Root, "lstat", lambda root, path: checked.append(path) or lstat(root, path))
    populate(ws, {"b/.env": ""})
    assert index.current() == {"b/.env"}
    assert {"", "a", "b"}.intersection(checked) == {"b"}


@pytest.mark.parametrize("cost_of_watches", [0, 10**6], ids=["watched", "checked each time"])
@pytest.mark.parametrize("way", ["a link elsewhere", "a map"])
def test_a_file_that_gains_a_key_with_no_event_in_its_folder_is_hidden(
    ws, tmp_path, monkeypatch, way, cost_of_watches
):
    monkeypatch.setattr(drift, "_COST_OF_FINDING_WRITERS", cost_of_watches)
    key = b"-----BEGIN PRIVATE KEY-----"
    populate(ws, {"a/server.pem": "x" * len(key)})
    index = index_of(ws, tmp_path)
    for _ in range(12):
        assert index.current() == set()
    if way == "a map":
        with mapped(ws / "a/server.pem") as data:
            for _ in range(6):
                assert index.current() == set()
            data[:] = key
            assert index.current() == {"a/server.pem"}
    else:
        os.link(ws / "a/server.pem", tmp_path / "link")
        (tmp_path / "link").write_bytes(key)
        assert index.current() == {"a/server.pem"}


def test_a_new_value_in_a_hidden_folder_is_masked_at_once(ws, state_dir):
    policy = Policy(paths=Paths(hidden=("keys/",)))
    populate(ws, {"keys/deep/old": "TOKEN=first-0123456789abcdef\n"})
    secrets = KnownSecrets(Workspace(str(ws), policy, str(state_dir)), policy)
    for name in ("old", "new"):
        for _ in range(8):
            before = secrets.masker()
        value = f"{name}-9f8e7d6c5b4a39281706"
        populate(ws, {f"keys/deep/{name}": f"TOKEN={value}\n"})
        assert value in before.mask(value)
        assert value not in secrets.masker().mask(value)


@pytest.mark.parametrize("way", ["a link elsewhere", "an index outside"])
def test_a_file_that_becomes_hidden_with_no_event_in_its_folder_is_masked(guard, ws, tmp_path, way):
    value = "Zq8vXk2LmN4pRt7wYb3cDe9f"
    setting = f"API_KEY={value}\n"
    repository(tmp_path, {"ws/prod.env": setting if way == "an index outside" else "", "ws/copy": value})
    for _ in range(8):
        assert value in guard.call("run_command", {"command": "cat copy"}).output
    if way == "an index outside":
        git(ws, "rm", "--cached", "prod.env")
    else:
        os.link(ws / "prod.env", tmp_path / "link")
        (tmp_path / "link").write_text(setting)
    assert guard.call("run_command", {"command": "cat copy"}).data["stdout"] == "[REDACTED:agentguard]"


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
