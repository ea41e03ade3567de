"""Paths through links: to the project, and from it to a folder elsewhere."""

import os
import subprocess
import sys

import pytest

from agentguard import Guard
from agentguard.base.state_home import state_home
from tests.support import approve, populate, run, snapshot, write


@pytest.fixture
def linked(ws, tmp_path):
    """The workspace's path through two links: one relative and one absolute, to a folder above it."""
    (tmp_path / "far/real").mkdir(parents=True)
    (tmp_path / "far/home").symlink_to("real")
    (tmp_path / "far/real/code").symlink_to(tmp_path)
    populate(ws, {"a": "on disk\n"})
    return tmp_path / "far/home/code/ws"


def out(guard, command):
    result = run(guard, command)
    assert result.error is None and result.data["exit_code"] == 0, result.output
    return result.data["stdout"]


def program(path, text):
    populate(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)


@pytest.mark.parametrize("preset", ["default", "dev"])
def test_a_linked_path_in_a_call_leads_to_the_plans_view(under, ws, linked, preset):
    guard = under(preset)
    assert "on disk" in guard.call("read_file", {"path": f"{linked}/a"}).output
    assert write(guard, f"{linked}/a", "staged\n").error is None
    for _ in range(3):  # also with a sandbox that was prepared ahead
        assert out(guard, f"cat {linked}/a") + out(guard, "cat a") == "staged\n" * 2
    assert out(guard, f"cp a {linked}/copy && echo {linked}/a > path && cat path") == f"{linked}/a\n"
    assert snapshot(ws).keys() == {"a"}
    assert approve(guard).status == "ok"
    assert [(ws / name).read_text() for name in ("copy", "path")] == ["staged\n", f"{linked}/a\n"]


def test_a_venv_that_was_made_by_the_linked_path_works_from_the_real_one(under, ws, linked):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", linked / ".venv"], check=True)
    (packages,) = ws.glob(".venv/lib/*/site-packages")
    populate(packages, {"editable.pth": f"{linked}/src\n"})
    populate(ws, {".venv/bin/tool": f"#!{linked}/.venv/bin/python -B\nimport mine\n", "src/old.py": ""})
    (ws / ".venv/bin/tool").chmod(0o755)
    guard = under("dev")
    write(guard, "src/mine.py", "import sys; print(sys.prefix)")
    assert out(guard, "tool") == f"{linked}/.venv\n"


@pytest.mark.parametrize("local_backend", ["namespaces"])
@pytest.mark.parametrize("known_by", ["PWD", "HOME", "name"])
def test_a_file_that_holds_the_linked_path_works(under, ws, linked, monkeypatch, known_by):
    program(ws / "show", f"cat {linked}/a")
    assert run(under("dev"), "./show").data["exit_code"] == 1
    if known_by != "name":
        monkeypatch.setenv(known_by, str(linked if known_by == "PWD" else linked.parents[1]))
    with Guard(linked if known_by == "name" else ws, "dev") as guard:
        assert out(guard, "./show") == "on disk\n"


def test_an_absolute_link_by_the_linked_path_stays_inside(under, ws, linked):
    (ws / "same").symlink_to(linked / "a")
    guard = under("dev")
    assert out(guard, "echo new > same; cat a; readlink same") == f"new\n{linked}/a\n"
    assert [change.path for change in guard.status().changes] == ["a"]


def test_dev_stdout_is_the_commands_own_when_ours_leads_into_the_workspace(under, ws):
    with open(ws / "log", "w") as log:
        assert out(under("dev"), f"echo /dev/fd/{log.fileno()}; ! test -e /dev/fd/{log.fileno()}")


@pytest.fixture
def data(ws, tmp_path):
    """A folder outside, to which the workspace's `data` leads through two more links."""
    populate(tmp_path, {"disk/sets/data/rows": "decoy\n", "disk/beside": "decoy\n", "mnt/.keep": ""})
    (tmp_path / "mnt/disk").symlink_to("../disk")
    (tmp_path / "disk/current").symlink_to("sets/data")
    (ws / "data").symlink_to("../mnt/disk/current")
    return tmp_path / "disk/sets/data"


@pytest.mark.parametrize("setting", ["sandbox.read", "paths.readable"])
def test_a_link_leads_to_a_granted_folder_and_no_write_does(under, ws, tmp_path, data, setting):
    guard, before = under("dev", f'{setting} = ["{data}"]'), snapshot(data)
    assert out(guard, "cat data/rows; cd data; ls") == "decoy\nrows\n"
    assert run(guard, f"cat {tmp_path}/mnt/disk/beside").data["exit_code"] == 1
    for command in ("echo x > data/rows", "touch data/new", "rm data/rows | cat"):
        assert f"the link data leads out of the workspace, to {tmp_path}/mnt" in run(guard, command).output
    assert snapshot(data) == before and guard.status() is None
    assert "the link" not in run(guard, "cat data/absent").output


def test_so_does_one_that_the_plan_made(under, ws, data):
    (ws / "data").rename(ws.parent / "model")
    guard = under("dev", f'sandbox.read = ["{data}"]')
    out(guard, f"ln -s {os.readlink(ws.parent / 'model')} staged")
    assert out(guard, "cat staged/rows") == "decoy\n"


def test_a_link_alone_opens_nothing_and_the_hint_names_what_does(under, ws, tmp_path, data):
    assert subprocess.check_output(["cat", "data/rows"], cwd=ws) == b"decoy\n"
    guard, setting = under("dev"), f'read = ["{tmp_path}/mnt/disk/current"]'
    result = run(guard, "cat data/rows")
    assert (result.data["exit_code"], result.data["stdout"]) == (1, "")
    assert "the link data " in result.output and f"`{setting}` under [sandbox]" in result.output
    assert "the link" not in run(guard, "cat absent").output
    assert out(under("dev", f"sandbox.{setting}"), "cat data/rows") == "decoy\n"
    refusal = guard.call("read_file", {"path": "data/rows"}).error
    assert refusal.code == "outside_workspace" and "disk/current" in refusal.message


@pytest.mark.parametrize("local_backend", ["namespaces"])
def test_a_link_that_leads_elsewhere_is_not_shown_for_lying_on_the_way(under, ws, tmp_path, data):
    link = tmp_path / "disk/current"
    (ws / "probe").symlink_to(f"{link}/../../../ws")
    command = f"readlink {link}"
    assert subprocess.check_output(["bash", "-c", command]) == b"sets/data\n"
    assert run(under("dev"), command).data["stdout"] == ""


@pytest.mark.parametrize("preset", ["default", "dev"])
@pytest.mark.parametrize(("link", "tool"), [(".venv", "bin/pytest"), ("node_modules", ".bin/jest")])
def test_tools_are_found_in_a_store_that_is_granted(under, ws, tmp_path, preset, link, tool):
    store, name = tmp_path / "store", os.path.basename(tool)
    populate(store, {"pyvenv.cfg": ""})
    program(store / tool, "echo from the store")
    (ws / link).symlink_to(store)
    guard = under(preset, f'sandbox.read = ["{store}"]')
    assert out(guard, name) + out(guard, f"./{link}/{tool}") == "from the store\n" * 2
    assert f"the link {link} " in run(under(preset), "false").output


@pytest.mark.parametrize("target", ["/", "~", "state"])
def test_no_link_gets_the_hint_to_open_the_home_or_the_state_folder(under, ws, target):
    (ws / "out").symlink_to(state_home() if target == "state" else os.path.expanduser(target))
    output = run(under("dev"), "cat out/absent").output
    assert "the link out " in output and "To read it" not in output
