"""What every backend must do, through the one path that calls take."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentguard.cli.terminal.stdin import passed_input
from agentguard.core.backend import Streams
from agentguard.core.call.context import FromShell
from agentguard.core.log.read import events
from tests.sandbox.engines import RULES, kill_own, printed, running, sh, sleeper, started
from tests.support import all_bytes, eventually, git, need, populate, repository, snapshot

REMOTE = [pytest.param(it, marks=pytest.mark.slow) for it in ("podman", "docker", "apptainer", "ssh")]
# remote/cloud/test_cloud.py names a service, when it runs this file again in an empty network.
BACKENDS = os.environ.get("STAND_IN_FOR", "").split() or ["namespaces", "landlock", *REMOTE]


@pytest.fixture(scope="module", params=BACKENDS)
def engine(request):
    with started(request.param) as engine:
        yield engine


@pytest.fixture
def guard(make_guard, engine):
    return make_guard(RULES + engine.toml())


def test_effects_join_the_plan_and_apply_as_they_would_have_happened(guard, ws, tmp_path):
    script = """
        umask 022; echo new > new; echo more >> kept; rm gone; rm -r tree; chmod 755 tool; ln -s kept link
        mkdir -p empty deep/er; echo x > "deep/er/$(printf 'odd \\377\\nname')"
        rm swap; mkdir swap; : > swap/in
    """
    files = dict.fromkeys(["kept", "gone", "tree/a/b", "tool", "swap", "untouched"], "old\n")
    populate(ws, files)
    populate(tmp_path / "plain", files)
    subprocess.run(["sh", "-ec", script], cwd=tmp_path / "plain", check=True)
    before = snapshot(ws)
    result = sh(guard, script)
    assert result.status == "pending", result.output
    assert snapshot(ws) == before
    assert "untouched" not in [change.path for change in result.plan.changes]
    assert printed(guard, "cat new; test ! -e tree") == "new\n"
    assert guard.approve(result.plan.digest).status == "ok"
    assert snapshot(ws) == snapshot(tmp_path / "plain")


def test_a_command_sees_staged_edits_discards_and_the_persons_changes(guard, ws):
    populate(ws, {"a": "disk", "b": "disk", "c": "disk"})
    assert printed(guard, "cat a") == "disk"
    guard.call("edit_file", {"path": "a", "old": "disk", "new": "plan"})
    guard.call("delete_file", {"path": "b"})
    assert printed(guard, "cat a; test ! -e b") == "plan"
    guard.call("discard_changes", {"path": "a"})
    (ws / "c").write_text("hand")
    assert printed(guard, "cat a c") == "diskhand"


def test_hidden_files_are_absent(guard, ws):
    populate(ws, {"seen": "marker", ".env": "marker", "sub/.env": "marker", "sub/seen": "marker"})
    assert sorted(printed(guard, "grep -rl marker .; test ! -e .env").split()) == ["./seen", "./sub/seen"]
    result = sh(guard, "echo planted > .env; cat .env")
    assert result.data["stdout"] == "planted\n"
    assert result.plan is None
    assert (ws / ".env").read_text() == "marker"


def test_what_a_command_locks_does_not_jam_the_next(guard):
    result = sh(guard, "mkdir -p d/e; echo 1 > d/e/f; echo 2 > g; chmod 0 g; chmod 500 d/e d")
    assert {"d/e/f", "g"} <= {change.path for change in result.plan.changes}
    assert printed(guard, "cat d/e/f; chmod 600 g; cat g") == "1\n2\n"
    assert printed(guard, "cat g") == "2\n"


def test_scratch_lasts_and_is_never_in_the_plan(guard):
    assert sh(guard, "mkdir __pycache__; echo kept > __pycache__/x").plan is None
    assert printed(guard, "cat __pycache__/x") == "kept\n"


def test_folder_modes_last_from_command_to_command_and_to_the_workspace(guard, ws):
    printed(guard, "mkdir fixed shared; echo x > fixed/f; chmod 555 fixed; chmod 2775 shared")
    assert printed(guard, "mkdir -m 700 other; stat -c %a fixed shared") == "555\n2775\n"
    printed(guard, "chmod u+w fixed; echo y > fixed/g; chmod u-w fixed; chmod o-rx shared")
    assert guard.approve(guard.status().digest).error is None
    assert [(ws / name).stat().st_mode & 0o7777 for name in ("fixed", "shared")] == [0o555, 0o2770]
    assert (ws / "fixed/g").read_text() == "y\n"


def test_a_change_that_keeps_size_and_mtime_is_captured(guard, ws):
    populate(ws, {"a": "1"})
    result = sh(guard, "cp -p a was; printf 2 > a; touch -r was a; rm was")
    assert [change.path for change in result.plan.changes] == ["a"]


@pytest.mark.sweep
@pytest.mark.parametrize("code", [125, 153, 255])
def test_the_exit_status_and_both_streams_are_the_commands(guard, code):
    result = sh(guard, f"echo out; echo err >&2; : > made; exit {code}")
    assert result.status == "pending", result.output
    assert [result.data[key] for key in ("exit_code", "stdout", "stderr")] == [code, "out\n", "err\n"]


def test_a_missing_program_is_status_127(guard):
    assert guard.call("run_command", {"command": "no-such-program"}).data["exit_code"] == 127


def test_odd_arguments_arrive_exactly(guard):
    words = [
        "",
        " a  b ",
        "it's",
        '"',
        "\\",
        "$HOME",
        "`id`",
        "$(id)",
        "*",
        "~",
        "a\nb",
        "-n",
        ";",
        "é日本",
        "!",
        "#",
    ]
    assert printed(guard, 'printf "[%s]" "$@"', *words) == "".join(f"[{word}]" for word in words)


def test_pipes_joins_redirections_and_folders_work(guard, ws):
    populate(ws, {"sub/in": "b\na\n"})
    command = "cd sub && sort < in | head -n 1 > out; grep -q z in && cat in || cat out; cat"
    result = guard.call("run_command", {"command": command})
    assert result.data["stdout"] == "a\n", result.output
    assert [change.path for change in result.plan.changes] == ["sub/out"]


def test_a_here_document_arrives_exactly(guard):
    text = "it's $HOME `id` \\n %s\n"
    result = guard.call(
        "run_command", {"command": f"echo ignored | cat <<'EOF' | cat && echo end\n{text}EOF"}
    )
    assert result.data["stdout"] == f"{text}end\n"


def test_a_reader_changes_nothing(guard, engine):
    result = guard.call("run_command", {"command": "touch made"})
    assert result.plan is None
    if engine.name == "ssh" or engine.service:  # there it can write, and that is dropped
        assert result.data["exit_code"] == 0
    else:
        assert re.search("touch: .*made.*(Read-only file system|Permission denied)", result.data["stderr"])
    assert sh(guard, "touch made").plan.total == 1


def test_a_secret_reaches_only_the_program_whose_rule_names_it(make_guard, engine, monkeypatch, state_dir):
    secret = os.urandom(12).hex()
    monkeypatch.setenv("DEPLOY_WORD", secret)
    guard = make_guard(RULES + engine.toml())
    assert printed(guard, 'echo "${DEPLOY_WORD-unset}"') == "unset\n"
    program = 'BEGIN { word = ENVIRON["DEPLOY_WORD"]; print word, length(word) }'
    result = guard.call("run_command", {"command": ["awk", program]})
    assert result.data["stdout"].endswith(" 24\n")
    assert secret not in json.dumps(result.to_dict())
    kept = all_bytes(state_dir)
    assert b"length(word)" in kept
    assert secret.encode() not in kept


def timed_out_after(words, guard, script):
    """The limit also counts the engine's start, which on a busy machine can take all of a short one."""
    for seconds in (2, 10, 40):
        result = sh(guard, script, timeout_seconds=seconds)
        if words in result.data["stdout"]:
            return result
    pytest.fail(result.output)


def test_a_timeout_keeps_the_changes_and_leaves_no_process(guard, engine):
    nap = sleeper()
    script = f"echo x > half; cat half; setsid sh -c 'echo detached; exec {nap}' & {nap}"
    result = timed_out_after("detached", guard, script)
    assert result.data["stdout"] == "x\ndetached\n"
    assert (result.data["timed_out"], result.data["exit_code"]) == (True, 124)
    eventually(lambda: not running(nap))
    assert engine.leftovers() == []
    assert printed(guard, "cat half") == "x\n"
    assert guard.rewind(0).error is None and printed(guard, "ls") == ""


def test_a_stopped_command_gets_a_moment_to_remove_what_it_has_half_written(guard, engine, ws):
    if engine.name == "apptainer":
        pytest.skip("there only the supervising shell is signalled")
    populate(ws, {"tool": f"trap 'sleep 0.2; rm half' TERM; : >half; : >whole; echo ready; {sleeper()}"})
    assert timed_out_after("ready", guard, "sh tool; :").data["timed_out"]
    assert printed(guard, "ls") == "tool\nwhole\n"


@pytest.mark.slow
def test_a_command_that_signals_its_process_group_is_still_supervised(guard):
    nap, signal = sleeper(), 'trap "" TERM; kill 0'
    result = guard.call("run_command", {"command": f"sh -c '{signal}' && sh -c ': > made'"})
    assert (result.status, result.data.get("exit_code")) == ("pending", 0), result.output
    assert sh(guard, "kill -s TERM $$").data["exit_code"] == 143
    try:
        assert sh(guard, f"{signal}; {nap}", timeout_seconds=2).data["timed_out"]
        eventually(lambda: not running(nap), 5)
    finally:
        kill_own(running(nap))


def test_a_cancel_keeps_the_changes_and_leaves_no_process(guard, engine):
    nap, cancel = sleeper(), threading.Event()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(sh, guard, f"echo x > half; {nap}", cancel=cancel)
        eventually(lambda: running(nap))
        cancel.set()
        result = call.result(20)
    assert (result.data["stopped"], [change.path for change in result.plan.changes]) == (
        "cancelled",
        ["half"],
    )
    eventually(lambda: not running(nap))
    assert engine.leftovers() == []


def test_background_processes_end_with_the_command(guard):
    nap = sleeper()
    script = f"""{nap} & plain=$!
        setsid sh -c ': > detached; exec {nap}' &
        until [ -e detached ]; do sleep 0.01; done; kill -0 $plain && kill -0 $! && echo done"""
    assert printed(guard, script) == "done\n"
    eventually(lambda: not running(nap))


def test_killing_agentguard_leaves_no_process_and_no_change(guard, engine, ws, tmp_path):
    nap = sleeper()
    argv = ["-m", "agentguard", "-C", ws, "--policy", tmp_path / "policy-0.toml", "run", "--"]
    process = subprocess.Popen([sys.executable, *argv, "sh", "-c", f"echo x > half; {nap}"])
    try:
        found = eventually(lambda: running(nap))
    finally:
        process.kill()
        process.wait()
    try:
        eventually(lambda: not running(nap) and not engine.leftovers())
    finally:
        kill_own(found)
    assert printed(guard, "ls") == ""
    assert guard.status() is None


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("limit", "script"),
    [
        ("output_bytes = 100000", "yes | head -c 50000000"),
        ("disk_mb = 1", "head -c 3000000 /dev/zero > big"),
        ("disk_mb = 1", "for n in 1 2 3 4; do dd if=/dev/zero of=$n bs=1 count=1 seek=900000; done"),
    ],
)
def test_a_limit_that_is_hit_is_named_and_only_that_of_the_disk_drops_the_changes(
    make_guard, engine, limit, script
):
    result = sh(make_guard(f"[limits]\n{limit}\n{RULES}{engine.toml()}"), f"echo x > half; {script}")
    assert limit.split()[0] in result.output
    assert (result.data["stopped"], result.plan is None) == (limit.split()[0], "disk_mb" in limit)
    unlimited = sh(make_guard(RULES + engine.toml()), f"echo x > whole; {script}")
    assert "whole" in [change.path for change in unlimited.plan.changes]


@pytest.mark.parametrize("preset", ["default", "dev"])
def test_each_stage_of_a_pipeline_that_failed_is_told(make_guard, engine, preset):
    guard = make_guard(RULES + engine.toml(), preset=preset)
    if preset == "dev" and sh(guard, "command -v bash").data.get("exit_code") != 0:
        pytest.skip("the image has no bash")
    command = "echo a | cat; sh -c 'echo b; exit 3' 2>&1 | cat | sh -c 'cat; exit 4' || cat missing | cat"
    data = guard.call("run_command", {"command": command}).data
    assert (data["exit_code"], data["stdout"], data["pipelines"]) == (0, "a\nb\n", [[3, 0, 4], [1, 0]])


def test_the_result_and_the_log_name_the_backend(guard, engine, state_dir):
    assert sh(guard, "true").data["backend"] == engine.name
    (folder,) = state_dir.glob("*/audit")
    assert [event["backend"] for event in events(str(folder)) if event["event"] == "tool_completed"] == [
        engine.name
    ]


def test_files_and_servers_outside_are_out_of_reach(guard, engine, tmp_path):
    if engine.name == "ssh":
        pytest.skip("there the remote account is the boundary")
    need("busybox")
    populate(tmp_path, {"decoy": "decoy"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        script = f"cat {tmp_path}/decoy; busybox timeout 1 busybox nc 127.0.0.1 {server.getsockname()[1]}"
        assert subprocess.run(["sh", "-c", script], capture_output=True, input=b"").stdout == b"decoy"
        server.accept()[0].close()
        result = sh(guard, script)
        assert result.data["stdout"] == ""
        assert "nc:" in result.data["stderr"]
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_linked_worktrees_git_folder_is_part_of_the_plan(make_guard, engine, ws, tmp_path):
    if engine.name in ("podman", "docker", "apptainer"):  # the image has no git, so do as it would
        script = 'cd "$(cut -c9- .git)" && cat ../../refs/heads/main > ../../refs/heads/made'
    else:
        script = "git commit -q --allow-empty -m second && git branch made"
    repository(tmp_path / "main", {"a": "1"})
    git(tmp_path / "main", "worktree", "add", "-q", str(ws))
    guard = make_guard(RULES + engine.toml())
    result = sh(guard, script)
    assert result.status == "pending", result.output
    assert "made" not in git(ws, "branch")
    assert guard.approve(result.plan.digest).status == "ok"
    assert git(ws, "rev-parse", "made") == git(ws, "rev-parse", "HEAD")


def test_commits_are_replayed_where_the_backend_has_git(make_guard, engine, ws):
    repository(ws, {"a": "1\n"})
    local = make_guard(RULES)
    assert sh(local, "echo agent >> a && git commit -qam agent && echo more > b").status == "pending"
    populate(ws, {"a": "1\nmine\n"})
    git(ws, "commit", "-qam", "mine")
    guard = make_guard(RULES + engine.toml())
    result = guard.refresh()
    if engine.name in ("podman", "docker", "apptainer"):  # the image has none
        assert result.error.code == "git_failed" and "not found" in result.error.message
        guard = local
    assert sh(guard, "sed -i '/^[<=>]/d' a").plan.conflicts == []
    assert guard.approve(guard.status().digest, branch="ready").status == "ok"
    assert git(ws, "log", "--format=%s", "ready~").split() == ["agent", "mine", "start"]
    assert git(ws, "show", "ready~:a", "ready:b") == "1\nmine\nagent\nmore\n"


def test_gits_folder_holds_no_hidden_file_and_no_login(make_guard, engine, ws):
    word = "hunter" + "2x9q"
    repository(ws, {"a": "1"})
    git(ws, "config", "core.compression", "0")  # so that grep can do without git
    guard = make_guard(RULES + engine.toml())
    assert sh(guard, "true").status == "ok"
    git(ws, "remote", "add", "origin", f"https://me:{word}@example.org/r")
    for name in (".env", ".env.local"):  # one is packed, and one stays loose
        git(ws, "gc", "-q")
        populate(ws, {name: f"{name}={word}\n", "plain": "plain-text\n"})
        git(ws, "stash", "-qu")
    look = f"grep -rl {word} .git | wc -l; grep -rl plain-text .git | wc -l"
    assert subprocess.check_output(["sh", "-c", look], cwd=ws, text=True) == "3\n1\n"
    assert sh(guard, look).data["stdout"] == "0\n1\n"


def test_the_git_folder_above_the_workspace_is_part_of_the_plan(make_guard, engine, ws, tmp_path):
    if engine.name in ("podman", "docker", "apptainer"):
        script = "cd ../.git/refs/heads && cat main > made"
    else:
        script = "echo 2 > a && git commit -qam second && git branch made"
    repository(tmp_path, {f"{ws.name}/a": "1", "beside": "1"})
    guard = make_guard(RULES + engine.toml())
    result = sh(guard, f"test ! -e ../beside && {script}")
    assert result.status == "pending", result.output
    assert guard.approve(result.plan.digest).status == "ok"
    assert git(ws, "rev-parse", "made") == git(ws, "rev-parse", "HEAD")
    assert git(ws, "status", "--short", "--untracked-files=no") == ""


def test_a_backend_that_cannot_enforce_the_host_list_refuses_the_command(make_guard, engine):
    if engine.name == "namespaces":
        pytest.skip("it enforces the list")
    rules = RULES.replace("[commands.sh]", "[commands.sh]\nnetwork = true")
    for verdict in ("allow", "ask"):
        guard = make_guard(f'[approvals]\nnetwork = "{verdict}"\n{rules}{engine.toml()}')
        result = sh(guard, "touch ran")
        assert (result.status, guard.check(["sh", "-c", "touch ran"]).status) == ("denied", "denied")
        assert ("network" in result.error.message, result.plan) == (True, None)
    assert sh(make_guard(RULES + engine.toml()), "touch ran").plan.total == 1


def test_a_readable_folder_is_given_or_said_to_be_missing(make_guard, engine, tmp_path):
    populate(tmp_path, {"lib/api.md": "the manual", "lib/.env": "decoy"})
    guard = make_guard(f'[paths]\nreadable = ["../lib"]\n{RULES}{engine.toml()}')
    result = sh(guard, "cat ../lib/api.md ../lib/.env")
    is_local = result.data["backend"] in ("namespaces", "landlock")
    assert result.data["stdout"] == "the manual" * is_local
    assert ("only the file tools can read" in result.output) != is_local


def test_output_is_cleaned_before_it_is_cut(guard):
    frames = "i=0; while [ $i -lt 9000 ]; do printf '\\rframe %s' $i; i=$((i+1)); done"
    result = sh(guard, f"{frames}; printf '\\r\\033[KWARNING\\n'; {frames}")
    assert result.data["truncated"] and ">\nWARNING\nframe 8999\n<" in result.output


def test_the_persons_input_and_all_the_output_pass_through(guard, tmp_path):
    data, output = os.urandom(3 << 20), [bytearray(), bytearray()]
    (tmp_path / "input").write_bytes(data)
    with open(tmp_path / "input", "rb") as file, passed_input(file.fileno(), []) as stdin:
        streams = Streams(stdin, lambda stream, part, _: output[stream].extend(part))
        command = {"command": ["sh", "-c", "cat; printf %s $WORD >&2"]}
        result = guard.run(command, FromShell(streams, {"WORD": "given"}))
    assert result.data["exit_code"] == 0, result.output
    assert output[0] == data and output[1].endswith(b"given")


def test_input_that_is_never_read_and_output_that_is_no_longer_read_hold_nothing_up(guard):
    def gone(stream, part, gives_up):
        if stream == 0:
            raise BrokenPipeError

    with open("/dev/zero", "rb") as file, passed_input(file.fileno(), []) as stdin:
        shell = FromShell(Streams(stdin, gone), {})
        result = guard.run({"command": ["sh", "-c", ": > made; exec yes"]}, shell)
    assert result.data["exit_code"] == 141 or result.data["stopped"] == "cancelled", result.output
    assert [change.path for change in result.plan.changes] == ["made"]
