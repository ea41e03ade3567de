import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Guard
from tests.support import PYTHON, approve, populate, script, snapshot
from tests.sweeps import rounds

paths = st.lists(st.sampled_from(["a", "b", "é c"]), min_size=1, max_size=3).map("/".join)
file_steps = st.one_of(
    st.tuples(st.just("write"), paths, st.sampled_from(["", "one\n", "two one"])),
    st.tuples(st.just("edit"), paths),
    st.tuples(st.just("delete"), paths),
    st.tuples(st.just("move"), paths, paths),
)
command_steps = st.tuples(
    st.just("run"),
    paths,
    st.sampled_from(
        [
            "os.makedirs(p)",
            "os.chmod(p, 0o750)",
            "shutil.rmtree(p)",
            "os.remove(p); os.mkdir(p)",
            "shutil.rmtree(p); os.mkdir(p)",
            "shutil.rmtree(p); open(p, 'w')",
            "open(p, 'a').write('more')",
        ]
    ),
)


def plainly(root, kind, name, other=None):
    """The step on an ordinary folder. Returns whether it could be made."""
    path = root / name
    try:
        if kind == "write":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(other)
        elif kind == "edit":
            text = path.read_text()
            if text.count("one") != 1:
                return False
            path.write_text(text.replace("one", "1"))
        elif kind == "delete":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        else:
            target = root / other
            if target.exists() or not path.exists() or path in target.parents:
                return False
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    except OSError:
        return False
    return True


def guarded(guard, kind, path, other=None):
    tool, arguments = {
        "write": ("write_file", {"path": path, "content": other}),
        "edit": ("edit_file", {"path": path, "old": "one", "new": "1"}),
        "delete": ("delete_file", {"path": path, "recursive": True}),
        "move": ("move_file", {"source": path, "destination": other}),
    }[kind]
    if kind == "write":
        guard.call("read_file", {"path": path})
    return guard.call(tool, arguments).error is None


def check_sequence(steps):
    with tempfile.TemporaryDirectory() as folder:
        ws, plain = Path(folder, "ws"), Path(folder, "plain")
        populate(folder, {"policy.toml": f'extends = ["default"]\n{PYTHON}'})
        for root in (ws, plain):
            populate(root, {"a/a": "one\n", "a/b/a": "two one", "b": "one one"})
        original = snapshot(ws)
        with Guard(ws, Path(folder, "policy.toml")) as guard:
            for step in steps:
                if step[0] == "run":
                    code = f"import os, shutil; p = {step[1]!r}; {step[2]}"
                    bare = subprocess.run(
                        [sys.executable, "-Sc", code], cwd=plain, capture_output=True, check=False
                    )
                    assert script(guard, code).data["exit_code"] == bare.returncode
                else:
                    assert guarded(guard, *step) == plainly(plain, *step)
            assert snapshot(ws) == original
            if guard.status() is None:
                assert snapshot(plain) == original
                return
            assert guard.status().total == len(guard.status().changes)
            assert approve(guard).status == "ok"
            assert snapshot(ws) == snapshot(plain)
            assert guard.undo().status == "ok"
            assert snapshot(ws) == original


@settings(max_examples=rounds(150))
@given(st.lists(file_steps, max_size=12))
def test_approved_tool_calls_equal_the_same_on_a_plain_copy_and_undo_restores(steps):
    check_sequence(steps)


@settings(max_examples=rounds(25))
@given(st.lists(file_steps | command_steps, min_size=4, max_size=10))
def test_so_do_tool_calls_mixed_with_commands(steps):
    check_sequence(steps)


EDITOR = """
import sys
from agentguard import Guard
with Guard(sys.argv[1]) as guard:
    for line in range(25):
        old = f"<{sys.argv[2]}.{line}>"
        result = guard.call("edit_file", {"path": "shared", "old": old, "new": f"done {old}"})
        assert result.status == "pending", result
"""


@pytest.mark.slow
def test_eight_processes_editing_one_plan_lose_no_edit(ws, guard):
    lines = [f"<{worker}.{line}>\n" for worker in range(8) for line in range(25)]
    populate(ws, {"shared": "".join(lines)})
    workers = [subprocess.Popen([sys.executable, "-c", EDITOR, os.fspath(ws), str(n)]) for n in range(8)]
    assert [worker.wait() for worker in workers] == [0] * 8
    assert approve(guard).status == "ok"
    assert (ws / "shared").read_text() == "".join(f"done {line}" for line in lines)
