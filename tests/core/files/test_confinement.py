import os
import subprocess
import sys

import pytest

from agentguard.core.files import syscalls
from tests.support import populate, snapshot


def read(guard, path):
    return guard.call("read_file", {"path": str(path)})


@pytest.fixture(params=["openat2", "walk"])
def lookup(request, monkeypatch, ws):
    if request.param == "walk":
        monkeypatch.setattr(syscalls, "has_openat2", lambda root: False)
    else:
        fd = os.open(ws, os.O_RDONLY)
        assert syscalls.has_openat2(fd)
        os.close(fd)


@pytest.mark.usefixtures("lookup")
def test_links_that_stay_inside_work_however_they_are_spelt(ws, tmp_path, guard):
    populate(ws, {"src/a.txt": "inside"})
    (tmp_path / "alias").symlink_to(ws)
    targets = [
        "src/a.txt",
        ws / "src/a.txt",
        "../ws/src/a.txt",
        tmp_path / "alias/src/a.txt",
        "src/../src/a.txt",
    ]
    for number, target in enumerate(targets):
        (ws / f"link{number}").symlink_to(target)
        assert read(guard, f"link{number}").data["text"] == "inside"
        assert read(guard, target).data["path"] == "src/a.txt"


@pytest.mark.usefixtures("lookup")
def test_no_spelling_reaches_outside(ws, tmp_path, guard):
    populate(tmp_path, {"decoy/a.txt": "outside", "ws-twin/a.txt": "outside"})
    (ws / "out").symlink_to("../decoy")
    (ws / "up").symlink_to("..")
    before = snapshot(tmp_path)
    for path in [
        "../decoy/a.txt",
        tmp_path / "decoy/a.txt",
        "out/a.txt",
        "up/decoy/a.txt",
        f"{ws}-twin/a.txt",
    ]:
        assert (ws / path).read_text() == "outside"
        assert read(guard, path).error.code == "outside_workspace"
        assert guard.call("write_file", {"path": str(path), "content": "x"}).error.code == "outside_workspace"
    assert guard.status() is None
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("path", [".env", "alias", "sub/../.env", "./.env", ".env/x", "folder/.env"])
def test_rules_judge_the_real_path(ws, guard, path):
    populate(ws, {".env": "A=1", "sub/a": ""})
    (ws / "alias").symlink_to(".env")
    (ws / "folder").symlink_to(".")
    assert read(guard, path).error.code == "hidden_path"
    assert guard.call("write_file", {"path": path, "content": ""}).error.code == "hidden_path"


@pytest.mark.parametrize(
    "path", ["a\0b", "x" * 256, "a/" * 2000, "\ud800"], ids=["NUL", "name", "long", "surrogate"]
)
def test_a_path_that_cannot_exist_is_invalid(guard, path):
    assert guard.call("write_file", {"path": path, "content": ""}).status == "invalid"
    assert guard.status() is None


def test_a_loop_of_links_is_named(ws, guard):
    (ws / "a").symlink_to("b")
    (ws / "b").symlink_to("a")
    assert read(guard, "a").error.code == "link_loop"


SWAPPER = """
import sys
from agentguard.core.files.syscalls import exchange
AT_FDCWD = -100
print(flush=True)
for _ in range(50_000_000):
    exchange(AT_FDCWD, sys.argv[1], AT_FDCWD, sys.argv[2])
"""


@pytest.mark.usefixtures("lookup")
def test_lookups_raced_against_a_swapped_folder_never_reach_the_decoy(ws, tmp_path, guard):
    from agentguard.errors import GuardError
    from tests.support import session_of

    populate(tmp_path, {"ws/folder/a.txt": "inside", "decoy/a.txt": "decoy"})
    (ws / "link").symlink_to(tmp_path / "decoy")
    view = session_of(guard).view()

    def check_then_open():
        path = os.path.realpath(ws / "folder/a.txt")
        with open(path if path.startswith(str(ws)) else os.devnull, "rb") as file:
            return file.read()

    def attempt(look):
        try:
            return look()
        except (OSError, GuardError):
            return None

    argv = [sys.executable, "-c", SWAPPER, ws / "folder", ws / "link"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as swapper:
        try:
            swapper.stdout.readline()
            assert any(attempt(check_then_open) == b"decoy" for _ in range(500_000))
            seen = {attempt(lambda: view.read(view.resolve("folder/a.txt"))) for _ in range(20_000)}
        finally:
            swapper.kill()
    assert seen == {b"inside", None}


def test_state_inside_the_workspace_is_refused(ws, monkeypatch):
    from agentguard import Guard, GuardError

    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(ws / "state"))
    with pytest.raises(GuardError, match="overlaps the workspace"):
        Guard(ws)
    assert not os.listdir(ws)


def test_a_tilde_in_the_state_folder_means_home(ws, tmp_path, monkeypatch, make_guard):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", "~/state")
    monkeypatch.chdir(ws)
    assert make_guard().call("list_files").status == "ok"
    (folder,) = (tmp_path / "home/state").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    assert not os.listdir(ws)
