"""What a command sees of the plan, what it adds to it, and what it keeps in scratch."""

import shutil
import subprocess

import pytest

from agentguard.core.files import drift
from tests.support import git, populate, repository, snapshot

pytestmark = pytest.mark.sweep
BUILD = '[paths]\nscratch = ["build/"]'


def test_each_kind_of_effect_is_captured_and_a_mere_touch_is_not(box, ws, tmp_path):
    files = {
        "edit": "old",
        "gone": "",
        "tree/a/b": "",
        "redo/old": "",
        "same": "same",
        "mode": "",
        "swap/x": "",
    }
    script = """echo new > edit; rm gone; rm -r tree redo swap; mkdir redo empty; echo > redo/new; echo > swap
touch same; chmod 755 mode; ln -s edit link; ln edit twin; printf x > "$(printf 'odd\\377,:name')" """
    for folder in (ws, tmp_path / "plain"):
        populate(folder, files)
    before = snapshot(ws)
    box.sh(script)
    assert snapshot(ws) == before
    assert "same" not in box.changes()
    box.approve()
    subprocess.run(["sh", "-ec", script], cwd=tmp_path / "plain", check=True)
    assert snapshot(ws) == snapshot(tmp_path / "plain")


def test_a_file_can_be_renamed_across_folders(box, ws):
    populate(ws, {"tmp/out.json": "{}"})
    assert box.python("import os; os.rename('tmp/out.json', 'out.json')").data["exit_code"] == 0
    assert box.changes() == {"tmp/out.json": "delete", "out.json": "add"}


def test_fifos_and_sockets_are_left_out_with_a_hint(box):
    result = box.run(["sh", "-ec", "mkfifo pipe; echo > file"])
    assert box.changes() == {"file": "add"}
    assert "only files, folders and links: pipe" in result.output


def test_files_and_folders_with_no_permissions_are_captured(box):
    box.sh("mkdir -p shut/in __pycache__/x; echo secret > shut/in/f; ln shut/in/f twin; chmod 0 twin")
    box.sh('chmod 0 shut/in shut __pycache__/x __pycache__ "$XDG_CACHE_HOME" .')
    box.sh('touch "$XDG_CACHE_HOME/usable"; ls')
    assert box.changes()["twin"] == "add"
    assert box.call("read_file", path="shut/in/f").data["text"] == "secret\n"


def test_scratch_lasts_is_never_reported_and_is_cleared_by_reject(make_box, ws):
    box = make_box(BUILD)
    box.sh("mkdir build; echo one > build/out; echo > staged")
    assert box.changes() == {"staged": "add"}
    assert box.sh("echo two >> build/out; cat build/out") == "one\ntwo\n"
    assert make_box(BUILD).out("cat build/out") == "one\ntwo\n"
    box.guard.reject()
    assert box.sh("ls") == ""
    assert snapshot(ws) == {}


def test_scratch_gives_way_to_a_file_that_git_has_come_to_track(make_box, ws):
    repository(ws, {"a": ""})
    box = make_box(BUILD)
    box.sh("mkdir build; echo scratch > build/out")
    assert box.sh("cat build/out") == "scratch\n"
    populate(ws, {"build/out": "tracked\n"})
    git(ws, "add", "build/out")
    assert box.sh("cat build/out") == "tracked\n"


def test_scratch_gives_way_when_only_an_index_outside_changes(make_box, ws, tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "_COST_OF_FINDING_WRITERS", 0)
    monkeypatch.setattr(drift, "_COST_OF_A_WATCH", 0)
    repository(tmp_path, {"ws/a": "tracked\n"})
    git(tmp_path, "remote", "add", "origin", "https://me:Zq8vXk2LmN4p@host.invalid")  # so it is in no mirror
    populate(ws, {"build/out": "tracked\n"})
    box = make_box(BUILD)
    box.sh("echo scratch > build/out")
    assert box.sh("cat build/out") == "scratch\n"
    for _ in range(6):  # until it is warm
        box.sh("true")
    blob = git(ws, "rev-parse", "HEAD:ws/a").strip()
    git(ws, "update-index", "--add", "--cacheinfo", f"100644,{blob},ws/build/out")
    assert box.sh("cat build/out") == "tracked\n"


def test_scratch_does_not_bring_back_a_folder_that_the_person_removed(box, ws):
    populate(ws, {"pkg/a.py": ""})
    box.sh("mkdir pkg/__pycache__; echo > pkg/__pycache__/a.pyc")
    assert box.sh("ls") == "pkg\n"
    shutil.rmtree(ws / "pkg")
    assert box.sh("ls") == ""


def test_the_host_follows_no_link_that_a_command_left(make_box, ws, tmp_path):
    decoy = tmp_path / "decoy"
    populate(decoy, {"mod.cpython-311.pyc": "decoy", "inner/kept": "decoy"})
    before = snapshot(decoy)
    box = make_box('[paths]\nscratch = ["out", "__pycache__"]')
    box.sh(f"ln -s {decoy} out; ln -s {decoy} __pycache__; ln -s {decoy} staged")
    box.write("mod.py", "")
    box.sh("rm out staged; mkdir -p out/inner staged/inner; echo > out/inner/new; echo > staged/inner/new")
    assert box.sh("ls out/inner staged/inner") == "out/inner:\nnew\n\nstaged/inner:\nnew\n"
    box.sh("rm -r out staged __pycache__")
    box.sh("true")
    assert snapshot(decoy) == before


def test_two_guards_on_one_plan_see_each_others_edits(make_box):
    first, second = make_box(), make_box()
    for number in range(3):
        for writer, reader in ((first, second), (second, first)):
            text = f"{number} {id(writer)}\n"
            writer.sh(f"printf '{text}' > file")
            assert reader.out("cat file") == writer.out("cat file") == text


def test_making_a_read_only_folder_writable_is_an_effect(box, ws):
    (ws / "folder").mkdir(0o555)
    box.sh("chmod u+w folder")
    assert list(box.changes().values()) == ["mode"]
