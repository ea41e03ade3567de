"""What a command sees of the plan, what it adds to it, and what it keeps in scratch."""

import os
import shutil
import subprocess
import time

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from agentguard.core.storage import remove_tree
from tests.support import git, need, populate, repository, snapshot

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])
BUILD = '[paths]\nscratch = ["build/"]'

_PATHS = st.sampled_from(["a", "b", "a/x", "a/y", "b/x", "a/x/z", "build", "build/o", "a/build", "a/build/o"])
_STEPS = st.one_of(
    st.builds("echo {} > {}".format, st.integers(0, 3), _PATHS),
    st.builds("mkdir -p {}".format, _PATHS),
    st.builds("rm -rf {}".format, _PATHS),
    st.builds("rm -rf {0}; mkdir {0}".format, _PATHS),
    st.builds("chmod {} {}".format, st.sampled_from(["700", "755"]), _PATHS),
    st.builds(
        "test -e {0} || ln -s /nowhere/at/all {0}".format, _PATHS.filter(lambda path: "build" not in path)
    ),
)
_LISTING = "find . -mindepth 1 ! -name build -printf '%p %y %m\\n' | sort; grep -r . . | sort; find . | sort"


@only_namespaces
@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25, phases=[Phase.generate]
)
@given(st.lists(st.lists(_STEPS, min_size=1, max_size=3), min_size=1, max_size=5))
def test_commands_see_what_they_would_in_a_plain_copy(make_box, ws, tmp_path, state_dir, commands):
    plain = tmp_path / "plain"
    for folder in (ws, plain, state_dir):
        remove_tree(str(folder))
    for folder in (ws, plain):
        populate(folder, {"a/x": "old\n", "a/build/o": "old\n", "b": "old\n"})
    box = make_box(BUILD)
    for steps in [*commands, []]:
        script = f"{_LISTING}; " + "".join(f"({step}); " for step in steps) + "true"
        expected = subprocess.run(["sh", "-c", script], cwd=plain, capture_output=True, text=True, check=True)
        assert sorted(box.out(["sh", "-c", script]).splitlines()) == sorted(expected.stdout.splitlines())
    box.guard.close()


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


@only_namespaces
def test_odd_characters_in_the_workspace_and_state_paths(make_box, tmp_path, monkeypatch):
    from agentguard import Guard

    odd = tmp_path / "a,b:c\\d e"
    populate(odd, {"ws/file": "old"})
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(odd / "state"))
    with Guard(odd / "ws") as guard:
        guard.call("run_command", {"command": "echo new > file"})
        assert guard.call("run_command", {"command": "cat file"}).data["stdout"] == "new\n"
    assert not list(odd.glob("state/**/mirror"))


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


def test_python_sees_every_edit_of_the_same_size_within_one_second(box, ws):
    populate(ws, {"mod.py": "print(0)"})
    show = "import sys; sys.path.append('.'); import mod"
    subprocess.run([shutil.which("python"), "-I", "-c", show], cwd=ws, check=True, capture_output=True)
    assert list(ws.glob("__pycache__/mod.*.pyc"))
    for number in range(1, 6):
        box.write("mod.py", f"print({number})")
        assert box.python(show).data["stdout"] == f"{number}\n"
    box.call("discard_changes", path="mod.py")
    assert box.python(show).data["stdout"] == "0\n"


def test_a_build_is_incremental_and_never_stale(make_box, ws):
    need("make")
    populate(ws, {"Makefile": "build/out: in\n\t@mkdir -p build; cp in $@; echo built\n", "in": "old\n"})
    box = make_box(BUILD)
    make = "make -s && cat build/out"
    assert box.out(make) == "built\nold\n"
    assert box.out(make) == "old\n"
    box.write("in", "new\n")
    assert box.out(make) == "built\nnew\n"
    box.write("unrelated", "")
    assert box.out(make) == "new\n"
    box.call("discard_changes", path="in")
    assert box.out(make) == "built\nold\n"
    box.write("in", "new\n")
    box.approve()
    assert box.out(make) == "built\nnew\n"
    box.guard.undo()
    assert box.out(make) == "built\nold\n"


@only_namespaces
def test_a_layer_left_half_made_is_built_again(make_box, monkeypatch):
    box = make_box()
    box.write("one", "1")
    box.sh("true")
    for name in ("one", "two"):
        box.write(name, "2")
    with monkeypatch.context() as patch:
        patch.setattr("agentguard.sandbox.tree.write_all", lambda fd, data: os.write(-1, data))
        assert box.guard.call("run_command", {"command": "cat one"}).error.code == "io_error"
    assert box.out("cat one two") == make_box().out("cat one two") == "22"


def test_two_guards_on_one_plan_see_each_others_edits(make_box):
    first, second = make_box(), make_box()
    for number in range(3):
        for writer, reader in ((first, second), (second, first)):
            text = f"{number} {id(writer)}\n"
            writer.sh(f"printf '{text}' > file")
            assert reader.out("cat file") == writer.out("cat file") == text


def test_what_the_person_builds_meanwhile_does_not_pass_for_a_build_of_the_plan(make_box, ws):
    need("make")
    rule = "build/out: src/in\n\t@mkdir -p build; cp $< $@; echo built\n"
    populate(ws, {"Makefile": rule, "src/in": "old\n"})
    box = make_box(BUILD)
    box.write("src/in", "new\n")
    for _ in range(6):  # until it is warm
        box.sh("true")
    time.sleep(0.02)
    subprocess.run(["make", "-s"], cwd=ws, check=True)
    make = "make -s && cat build/out"
    assert box.out(make) == "built\nnew\n"
    assert box.out(make) == make_box(BUILD).out(make) == "new\n"


def test_making_a_read_only_folder_writable_is_an_effect(box, ws):
    (ws / "folder").mkdir(0o555)
    box.sh("chmod u+w folder")
    assert list(box.changes().values()) == ["mode"]
