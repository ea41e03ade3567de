"""Git reads the folders that the plan leaves alone from the disk, and must see no difference."""

import os

import pytest

from agentguard.sandbox.overlay import backend
from tests.support import populate, repository

pytestmark = pytest.mark.parametrize("local_backend", ["namespaces"])
FILES = dict.fromkeys(
    ["top", "a/x", "a/deep/x", "a/calm/x", "b/x", "gone/x", "turned/x/y", "keys/x"], "old\n"
)


@pytest.fixture
def shown(monkeypatch, ws):
    """The folders that the last command of git's was given directly."""
    found, real = [], backend.untouched_folders

    def spy(*arguments):
        folders = real(*arguments)
        found[:] = sorted(os.path.relpath(it, ws) for it in folders)
        return folders

    monkeypatch.setattr(backend, "untouched_folders", spy)
    return found


@pytest.mark.parametrize("approvals", ["", '[approvals]\nshell = "allow"'])
def test_git_sees_the_plan_and_no_hidden_file(make_box, ws, shown, approvals):
    repository(ws, FILES)
    populate(ws, {"keys/.env": "A=1\n", "b/untracked": ""})
    box = make_box(approvals)
    for folder in ("gone", "turned"):
        box.call("delete_file", path=folder, recursive=True)
    box.write("a/deep/x", "new\n")
    box.python("import os; os.symlink('b', 'turned')")
    through_overlay = box.out("git status --short -uall | cat")
    assert shown == []
    assert box.out("git status --short -uall") == through_overlay
    assert shown == [".git", "a/calm", "b"]
    assert through_overlay.split() == [
        "M",
        "a/deep/x",
        "D",
        "gone/x",
        "D",
        "turned/x/y",
        "??",
        "b/untracked",
        "??",
        "turned",
    ]
    assert box.out("git rev-parse --show-toplevel", cwd="a/calm") == f"{ws}\n"


def test_other_readers_see_one_file_system(box, ws):
    repository(ws, FILES)
    box.write("top", "new\n")
    assert "./b/x" in box.out("git status --short && find . -xdev -name x")


def test_a_folder_is_mounted_read_only_and_never_through_a_link(make_box, ws, tmp_path, monkeypatch):
    populate(ws, FILES)
    populate(tmp_path / "decoy", {"x": "decoy\n"})
    box = make_box('[commands.awk]\ndecision = "allow"\nany_args = true\nread_only = true')
    box.sh("mkdir swapped; echo staged > swapped/x")
    (ws / "swapped").symlink_to(tmp_path / "decoy")
    monkeypatch.setattr(backend, "only_git_reads", lambda job: True)
    monkeypatch.setattr(backend, "untouched_folders", lambda *_: [f"{ws}/b", f"{ws}/swapped"])
    mounts = box.out(["awk", 'BEGIN { while (getline < "/proc/self/mounts") print $2, $4 }'])
    assert f"{ws}/b ro,nosuid,nodev" in mounts
    assert box.out("cat swapped/x") == "staged\n"
