"""What `dev` has around the shell: a lasting /tmp, renames, and children that are left running."""

import json
import os
import subprocess

import pytest

from tests.cli.sessions import AGENTGUARD
from tests.support import approve, need, populate, run, snapshot

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])


def test_temporary_files_last_for_the_plan_and_are_never_applied(under, ws):
    guard = under("dev")
    assert run(guard, 'echo kept > "$TMPDIR/note"; touch made').data["exit_code"] == 0
    assert run(guard, 'cat "$TMPDIR/note"').data["stdout"] == "kept\n"
    assert run(under("dev", plan="other"), 'cat "$TMPDIR/note"').data["exit_code"] == 1
    assert [it.path for it in guard.status().changes] == ["made"]
    guard.reject()
    assert run(guard, 'cat "$TMPDIR/note"').data["exit_code"] == 1


def test_without_keep_tmp_they_do_not(under):
    guard = under("dev", "sandbox.keep_tmp = false")
    assert run(guard, 'echo x > "$TMPDIR/note"; cat "$TMPDIR/note"').data["stdout"] == "x\n"
    assert run(guard, 'cat "$TMPDIR/note"').data["exit_code"] == 1


@only_namespaces
def test_a_link_left_in_tmp_does_not_lead_a_later_mount_to_the_host(under, tmp_path_factory):
    guard, decoy = under("dev"), tmp_path_factory.mktemp("decoy")
    folder = f"/tmp/ag-{os.urandom(4).hex()}"
    assert run(guard, f"ln -s {decoy} {folder}; chmod 0 /tmp").data["exit_code"] == 0
    os.makedirs(f"{folder}/inner")
    try:
        result = run(under("dev", f'sandbox.read = ["{folder}/inner"]'), f"ls {folder}")
    finally:
        os.rmdir(f"{folder}/inner")
        os.rmdir(folder)
    assert (result.data["stdout"], os.listdir(decoy)) == ("inner\n", [])


@pytest.mark.parametrize("preset", ["default", "dev"])
def test_a_folder_that_was_there_can_be_renamed(under, ws, tmp_path, preset):
    code = (
        "from os import *\nrename('build', 'build.old')\nrename('build.old/deep', 'deep')\nmkdir('build')\n"
    )
    files = {"build/a": "a", "build/deep/er/b": "b", "test_move.py": code}
    for root in (ws, tmp_path / "bare"):
        populate(root, files)
        (root / "build/link").symlink_to("a")
        (root / "build/empty").mkdir(0o750)
    subprocess.run(["python3", "-B", "test_move.py"], cwd=tmp_path / "bare", check=True)
    guard = under(preset)
    before = snapshot(ws)
    assert "Error" not in run(guard, "python3 -B -m unittest test_move").output
    assert snapshot(ws) == before
    assert approve(guard).status == "ok"
    assert snapshot(ws) == snapshot(tmp_path / "bare")


def test_a_rename_that_fails_changes_nothing(under, ws):
    populate(ws, {"a/x": "x", "b/y": "y"})
    result = run(under("dev"), 'python3 -c \'import os; os.rename("a", "b")\'; ls -A . a')
    assert "Directory not empty" in result.data["stderr"]
    assert (result.data["stdout"], result.plan) == (".:\na\nb\n\na:\nx\n", None)


RENAMES = """import ctypes, errno, os
libc, top = ctypes.CDLL(None, use_errno=True), os.open(".", os.O_RDONLY)
os.chdir("a/in")
def rename(target, flags=0):
    failed = libc.renameat2(top, b"a", top, target.encode(), flags)
    print(target, errno.errorcode[ctypes.get_errno()] if failed else "done")
NOREPLACE, EXCHANGE = 1, 2
for target in ("full", "file", "empty", "no/where", "a/in/x", "a", ""):
    rename(target, NOREPLACE if target == "empty" else 0)
    print(os.listdir(), os.listdir(".."), os.path.basename(os.getcwd()))
os.fchdir(top)
rename("full", EXCHANGE)
print(os.listdir("a"), os.listdir("full"))
rename("empty")
print(sorted(os.listdir()), os.listdir("empty"))
"""


def test_a_process_keeps_its_place_in_a_folder_that_could_not_be_renamed(under, ws, tmp_path):
    for root in (ws, tmp_path / "bare"):
        populate(root, {"a/in/kept": "", "full/y": "", "file": "", "renames.py": RENAMES})
        (root / "empty").mkdir()
    bare = subprocess.check_output(["python3", "renames.py"], cwd=tmp_path / "bare", text=True)
    assert "full ENOTEMPTY" in bare
    guard = under("dev")
    result = run(guard, "python3 renames.py")
    assert result.data["stdout"] == bare, result.output
    assert approve(guard).status == "ok" and snapshot(ws) == snapshot(tmp_path / "bare")


def test_an_undumpable_program_works_and_what_it_starts_is_recorded(under, ws):
    source = """import ctypes, os
assert ctypes.CDLL(None).prctl(4, 0, 0, 0, 0) == 0
here = os.open(".", os.O_RDONLY)
os.rename("a", "b", src_dir_fd=here, dst_dir_fd=here)
os.chmod("b/x", 0o700)
os.execv("/bin/ls", ["ls", "b"])"""
    populate(ws, {"a/x": "", "hardened.py": source})
    result = run(under("dev"), "python3 hardened.py")
    assert (result.data["stdout"], result.data["processes"][-1]) == ("x\n", ["ls", "b"]), result.output


def test_a_child_that_outlives_its_command_is_killed_and_named(under):
    guard = under("dev")
    result = run(guard, "setsid sleep 60 & until grep -q '^sleep' /proc/$!/comm; do :; done; echo done")
    assert (result.data["exit_code"], result.data["stdout"]) == (0, "done\n")
    assert "still running when the command ended, and killed: sleep." in result.output
    assert "killed" not in run(guard, "sleep 0.01 & wait").output


@only_namespaces
def test_a_server_and_its_client_work_in_one_command(under, ws):
    need("curl")
    populate(ws, {"page": "served\n"})
    server = "python3 -m http.server -b 127.0.0.1 8123 2>/dev/null >&2"
    result = run(under("dev"), f"{server} & until curl -s http://127.0.0.1:8123/page; do sleep 0.05; done")
    assert result.data["stdout"] == "served\n", result.output


def test_doctor_passes_under_dev(under, local_backend):
    report, is_sound = under("dev").doctor()
    assert is_sound and report["backend"] == local_backend
    assert all(backend["enforces"]["programs_seen"] for backend in report["backends"])


def test_a_projects_own_tool_runs_by_its_bare_name_as_under_default(under, ws):
    populate(ws, {"node_modules/.bin/jest": "#!/bin/sh\necho mine\n"})
    (ws / "node_modules/.bin/jest").chmod(0o755)
    assert [run(under(preset), "jest").data["stdout"] for preset in ("default", "dev")] == ["mine\n"] * 2


def test_an_ordinary_user_can_rename_a_folder_that_holds_a_read_only_one(ws):
    populate(ws, {"a/fixed/x": "x"})
    (ws / "a/fixed").chmod(0o555)
    as_anyone = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = json.dumps({"command": """python3 -c 'import os; os.rename("a", "b")'; stat -c %a b/fixed"""})
    argv = [*as_anyone, *AGENTGUARD, "-C", ws, "--policy", "dev", "call", "run_command", command]
    data = json.loads(subprocess.run(argv, capture_output=True).stdout)["data"]
    assert (data["stdout"], data["stderr"]) == ("555\n", "")


def test_the_end_of_a_longer_path_is_not_taken_for_the_workspace(under, ws):
    result = run(under("dev"), f'x=a; echo "$(echo a){ws}" "${{x}}{ws}"')
    assert result.data["stdout"] == f"a{ws} a{ws}\n"
