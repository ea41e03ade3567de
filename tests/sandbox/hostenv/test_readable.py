"""paths.readable, for the file tools and for commands on both local backends."""

import hashlib
import os
import shutil
import socket

import pytest

from tests.cli.sessions import agentguard
from tests.support import git, logged, populate, repository, snapshot

DECOY = "decoy-content"


def readable(*entries, hidden=()):
    return f"[paths]\nreadable = {list(map(str, entries))}\nhidden = {list(hidden)}\n"


@pytest.fixture(autouse=True)
def lib(tmp_path):
    files = {"lib/api.md": "the manual\n", "lib/src/m.py": "x = 'manual'\n", "other/file": DECOY}
    populate(tmp_path, files)
    return tmp_path / "lib"


def read(guard, path):
    return guard.call("read_file", {"path": str(path)})


def run(guard, command):
    return guard.call("run_command", {"command": command})


def test_without_the_key_the_refusal_names_it(guard):
    for result in (read(guard, "../lib/api.md"), run(guard, "cat ../lib/api.md")):
        assert result.error.code == "outside_workspace"
        assert "[paths]" in result.error.hint and "readable = " in result.error.hint


def test_tools_read_list_and_search_and_the_log_has_it(make_guard, lib, ws):
    guard = make_guard(readable("../lib"))
    (ws / "vendor").symlink_to("../lib")
    for path in ("../lib/api.md", lib / "api.md", "vendor/api.md"):
        data = read(guard, path).data
        assert (data["path"], data["text"]) == (f"{lib}/api.md", "the manual\n")
    listing = guard.call("list_files", {"path": "../lib", "glob": "src/*.py"})
    assert listing.data["entries"] == [{"path": f"{lib}/src/m.py", "type": "file"}]
    found = guard.call("search_files", {"pattern": "manual", "path": "../lib", "files_only": True})
    assert found.data["files"] == [f"{lib}/api.md", f"{lib}/src/m.py"]
    assert f"did you mean {lib}/api.md?" in read(guard, "../lib/apis.md").output
    entry = {"path": f"{lib}/api.md", "hash": hashlib.sha256(b"the manual\n").hexdigest()}
    reads = [event.get("reads", [None])[0] for event in logged(guard, "tool_completed")]
    assert reads == [entry, entry, entry, None, entry, None]
    assert agentguard("-C", str(ws), "audit", "verify").exit_code == 0


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "../lib/new", "content": "x"}),
        ("edit_file", {"path": "../lib/api.md", "old": "the", "new": "a"}),
        ("delete_file", {"path": "../lib/api.md"}),
        ("move_file", {"source": "../lib/api.md", "destination": "here"}),
        ("run_command", {"command": "echo x > ../lib/new"}),
        ("read_file", {"path": "../lib/../other/file"}),
        ("list_files", {"path": ".."}),
    ],
)
def test_nothing_else_is_opened_up(make_guard, tool, arguments):
    result = make_guard(readable("../lib")).call(tool, arguments)
    assert (result.error.code, result.plan) == ("outside_workspace", None)


def test_commands_read_and_cannot_write(make_box, lib):
    box, before = make_box(readable("../lib")), snapshot(lib)
    assert box.out("cat ../lib/api.md ../lib/s*/*.py") == "the manual\nx = 'manual'\n"
    assert box.out(["ls", str(lib)]) == "api.md\nsrc\n"
    assert "hint" not in box.run("grep -r manual ../lib").output
    for attempt in ("echo x >> api.md", "touch new", "rm api.md", "chmod 777 api.md", "mv src moved"):
        assert box.run(["sh", "-c", f"cd ../lib || exit 0; {attempt}"]).data["exit_code"], attempt
    assert (snapshot(lib), box.changes()) == (before, {})


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["notes.own", "src/keys/a", "top"])
def test_hidden_patterns_apply_to_tools_and_commands(make_box, lib, name):
    populate(lib, {name: DECOY})
    probe = ["sh", "-c", f"cat ../lib/api.md ../lib/{name}; grep -r decoy ../lib"]
    assert DECOY in make_box(readable("../lib")).run(probe).output
    box = make_box(readable("../lib", hidden=["*.own", "keys/", "/top"]))
    result = box.run(probe)
    assert DECOY not in result.output and "the manual" in result.output
    assert ("keeps commands from listing" in result.output) == (box.backend == "landlock")
    assert read(box.guard, f"../lib/{name}").error.code == "hidden_path"
    assert run(box.guard, f"cat ../lib/{name}").error.code == "hidden_path"
    assert box.call("search_files", pattern="decoy", path="../lib").data["matches"] == []
    assert name not in box.call("list_files", path="../lib").output


def test_a_prepared_sandbox_follows_changes_on_the_host(make_box, lib):
    box = make_box(readable("../lib"))
    probe = ["sh", "-c", "cat ../lib/api.md ../lib/src/.env"]
    for _ in range(3):
        for _ in range(3):
            assert box.run(probe).data["stdout"] == "the manual\n"
        populate(lib, {"new": DECOY})
        os.replace(lib / "new", lib / "src/.env")
    shutil.rmtree(lib)
    populate(lib, {"api.md": "second edition"})
    assert box.run(probe).data["stdout"] == read(box.guard, "../lib/api.md").data["text"] == "second edition"


def test_links_cannot_lead_out(make_box, lib, tmp_path):
    for name, target in {"out": "../other/file", "far": tmp_path / "other", ".env": "../other/file"}.items():
        (lib / name).symlink_to(target)
    (lib / "in").symlink_to("api.md")
    probe = ["sh", "-c", "cat ../lib/in ../lib/out ../lib/far/file ../lib/.env"]
    assert DECOY in make_box(readable("../lib", "../other")).run(probe).output
    box = make_box(readable("../lib"))
    assert box.run(probe).data["stdout"] == read(box.guard, "../lib/in").data["text"] == "the manual\n"
    for path in ("../lib/out", "../lib/far/file"):
        assert read(box.guard, path).error.code == "outside_workspace"
    assert box.call("search_files", pattern="decoy", path="../lib").data["matches"] == []


def test_a_socket_there_cannot_be_reached(make_box, lib, monkeypatch):
    monkeypatch.chdir(lib)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        server.listen()
        probe = "import os, socket; os.chdir('../lib'); socket.socket(socket.AF_UNIX).connect('socket')"
        exec(probe)
        assert make_box(readable("../lib")).python(probe).data["exit_code"] == 1


def test_a_folder_above_shows_the_plan_and_never_the_state(make_box, ws, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(tmp_path / "state"))
    populate(tmp_path, {"state/file": DECOY, "ws/a": "disk", "ws/src/private": DECOY})
    (tmp_path / "other/file").write_text("plain")
    box = make_box(readable("..", hidden=["/src/private"]))
    box.write("a", "plan")
    assert read(box.guard, "../ws/a").data["text"] == "plan"
    assert read(box.guard, "../state/file").error.code == "hidden_path"
    assert box.call("search_files", pattern="decoy|disk", path="..").data["matches"] == []
    result = box.run(
        ["sh", "-c", f"cat a ../other/file {tmp_path}/state/file {tmp_path}/w?/src/private; : >b"]
    )
    assert result.data["stdout"] == "planplain"
    assert box.changes() == {"a": "modify", "b": "add"}


@pytest.mark.sweep
@pytest.mark.parametrize("linked", [False, True])
def test_a_package_of_a_monorepo_reads_its_siblings(make_box, ws, lib, tmp_path, linked):
    if linked:
        main = tmp_path.with_name(f"{tmp_path.name}-main")
        repository(main, {"ws/a": "a"})
        git(main, "worktree", "add", "-q", str(main / "tree"))
        os.rename(main / "tree/.git", tmp_path / ".git")
        git(tmp_path, "worktree", "repair")
        populate(ws, {"a": "a"})
    else:
        repository(tmp_path, {"ws/a": "a"})
    box = make_box(readable(".."))
    box.write("a", "b")
    assert box.out("git status --short .") == " M a\n"
    assert box.out(f"cat {lib}/api.md") == "the manual\n"
    result = box.run("cat ../lib/api.md")
    assert ("by that full path" if box.backend == "landlock" else "the manual") in result.output


def test_an_entry_may_be_a_link_or_start_at_home(make_box, lib, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "alias").symlink_to("lib")
    assert make_box(readable("~/alias")).out("cat ../alias/api.md") == "the manual\n"


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ("../gone", "not a folder"),
        ("vendor", "a link in the workspace"),
        ("../.ssh/inner", "it is hidden"),
        ("../state/inner", "state folder"),
        ("/", "the system's own"),
    ],
)
def test_an_entry_that_cannot_count_is_left_out_and_named(make_guard, ws, tmp_path, monkeypatch, entry, why):
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(tmp_path / "state"))
    populate(tmp_path, {".ssh/inner/file": DECOY, "state/inner/file": DECOY})
    (ws / "vendor").symlink_to("../other")
    guard = make_guard(readable(entry))
    refused = read(guard, "../other/file" if entry == "/" else f"{entry}/file")
    assert refused.error.code == "outside_workspace"
    assert why in refused.error.hint and why in run(guard, "echo").output


def test_a_command_with_no_sandbox_is_refused_those_paths(make_guard, ws, lib):
    populate(ws, {"a": "a"})
    rules = '[approvals]\nunsandboxed = "allow"\n[commands.cp]\nunsandboxed = true\n'
    guard = make_guard(readable("../lib") + rules)
    assert run(guard, "cp a b").data["backend"] == "none"
    result = run(guard, f"cp a {lib}/a")
    assert result.error.code == "outside_workspace" and "no sandbox" in result.error.hint
    assert not (lib / "a").exists() and guard.check(f"cp a {lib}/a").status == "denied"
