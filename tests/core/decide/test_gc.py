"""Holes, full disks, and input that is too large."""

import os
import subprocess
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.base.storage import write_content
from agentguard.core.call.sizes import MAX_BYTES
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.support import PYTHON, approve, logged, need, script, write

MB = 1 << 20


def used(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


@given(st.lists(st.lists(st.sampled_from([b"x", bytes(1), bytes(4095), bytes(8192)])).map(b"".join)))
def test_content_with_holes_reads_back_the_same(tmp_path_factory, chunks):
    path = tmp_path_factory.getbasetemp() / "holes"
    with open(path, "wb") as file:
        write_content(file.fileno(), chunks)
    assert path.read_bytes() == b"".join(chunks)


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_a_sparse_file_keeps_its_holes_everywhere(make_guard, ws, tmp_path, state_dir, backend):
    guard = make_guard(f'{PYTHON}[sandbox]\nbackend = "{backend}"')
    script(guard, f"f = open('disk', 'wb'); f.seek({10 * MB}); f.write(b'middle'); f.truncate({20 * MB})")
    script(guard, "import os; os.rename('disk', 'moved')")
    guard.export(tmp_path / "export")
    assert approve(guard).error is None
    assert (ws / "moved").read_bytes() == (bytes(10 * MB) + b"middle").ljust(20 * MB, b"\0")
    assert max(map(used, (ws, state_dir, tmp_path / "export"))) < MB


@pytest.mark.slow
@pytest.mark.parametrize("full", ["ws", "state"])
def test_a_full_disk_is_named(ws, tmp_path, monkeypatch, full):
    need("unshare", "mount")
    (tmp_path / "state").mkdir()
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(tmp_path / "state"))
    steps = """
        mount -t tmpfs -o size=1m small "$0" && cd ws
        echo x | "$@" write small >/dev/null
        "$@" run "head -c 2M /dev/urandom > large" >/dev/null &&
        "$@" approve --digest "$("$@" status | sed -n 's/^Digest //p')"
    """
    (tmp_path / "policy.toml").write_text('extends = ["dev"]')
    if full == "state":
        (ws / "large").write_bytes(os.urandom(2 * MB))
        steps = steps.partition('"$@" run')[0] + '"$@" delete large'
    argv = ["unshare", "-Urm", "sh", "-c", steps, full, *AGENTGUARD, "--policy", tmp_path / "policy.toml"]
    said = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stderr
    assert f"the disk that is mounted at {tmp_path / full} has no room" in said


@pytest.mark.parametrize("policy", ["", "broken"])
def test_arguments_past_the_limit_are_neither_copied_nor_logged(make_guard, guard, state_dir, policy):
    caller, huge = make_guard(policy), "x" * (MAX_BYTES + 1)
    write(caller, "warm", "")
    tracemalloc.start()
    try:
        results = [write(caller, "a", huge), caller.call("read_file", {huge: 1}), caller.call(huge)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    codes = ["invalid_policy"] * 3 if policy else ["limit_exceeded", "limit_exceeded", "unknown_tool"]
    assert [result.error.code for result in results] == codes
    assert peak < 8 * MB and used(state_dir) < MB
    assert logged(guard, "tool_requested")[1]["arguments"] == {"path": "a", "content": "[not logged]"}


def test_a_toml_plan_file_past_its_limit_is_not_parsed(ws):
    done = agentguard("-C", ws, "plan", "-", stdin="[[steps]]\n" * MB)
    assert done.exit_code == 2 and "TOML may have 8 MiB at most" in done.stderr
