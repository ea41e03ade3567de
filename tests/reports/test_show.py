import hashlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import populate

HOSTILE = "\x1b[2J\x9b\r\u202e\udcff\n1      2026-01-01 00:00:00  ok       forged"
REFUSAL = {"code": "hidden_path", "message": ".env is hidden", "hint": ""}


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def change(path, before, after):
    return {"path": path, "kind": "modify", "before": before and sha(before), "after": after and sha(after)}


@pytest.fixture
def story(log, call):
    call("read_file", {"path": "./src/a.py"}, reads=[{"path": "src/a.py", "hash": sha("old")}])
    call("read_file", {"path": ".env"}, "denied", error=REFUSAL)
    edit = [change("src/a.py", "old", "new")]
    call(
        "run_command", {"command": ["fix", "a b"]}, "pending", changes=edit, exit_code=3, diff="-old\n+new\n"
    )
    call("write_file", {"path": "srcs.txt", "content": "x"}, "pending", plan="other")
    log.append("plan_applied", plan="default", by="cli:me", digest="d" * 64, changes=edit)


def seqs(result):
    assert result.exit_code == 0, result.output
    return [int(line.split()[0]) for line in result.stdout.splitlines() if not line.startswith(" ")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [3, 6, 9, 12, 13]),
        (["--status", "denied"], [6]),
        (["--status", "denied", "--status", "pending"], [6, 9, 12]),
        (["--tool", "read_file", "--status", "ok"], [3]),
        (["--tool", "plan_applied"], [13]),
        (["--plan", "other"], [12]),
        (["--path", "src/"], [3, 9, 13]),
        (["--path", ".env"], [6]),
        (["--since", "2h"], [3, 6, 9, 12, 13]),
        (["--since", "2999-01-01"], []),
        (["--until", "2h"], []),
    ],
)
def test_the_timeline_has_a_row_a_call_and_filters(story, audit, options, expected):
    assert seqs(audit("show", *options)) == expected


def test_json_is_the_events_themselves(story, audit):
    stored = Path(audit("path").stdout.strip()).read_text()
    assert audit("show", "--json").stdout == stored
    denied = [json.loads(line) for line in audit("show", "--json", "--status", "denied").stdout.splitlines()]
    assert [event["seq"] for event in denied] == [4, 5, 6]


def test_any_event_of_a_call_shows_it_whole(story, audit):
    (shown,) = {audit("show", seq).stdout for seq in (7, 8, 9)}
    assert "fix 'a b'  (exit 3, 1 change)" in shown and "    | +new" in shown and sha("new") in shown
    assert "read_file" not in shown


def test_a_call_that_never_completed_is_shown(log, call, audit):
    log.append("tool_requested", call="lost", tool="run_command", arguments={"command": "make"})
    call("list_files", {})
    assert "unfinished run_command       make" in audit("show").stdout
    assert "make" in audit("show", 1).stdout


@pytest.mark.parametrize("argv", [["99"], ["--since", "yesterday"], ["--since", "9" * 30 + "w"], ["1", "-f"]])
def test_bad_arguments_exit_2(story, audit, argv):
    assert audit("show", *argv).exit_code == 2


def test_an_empty_log_and_a_broken_policy_stop_nothing(ws, audit, tmp_path):
    (ws / "agentguard.toml").write_text("[broken")
    for argv in (["show"], ["why", "."], ["drift"], ["verify"], ["head"], ["export"], ["report", "-o", "-"]):
        assert audit(*argv).exit_code == 0


def test_an_agents_text_cannot_drive_the_terminal_or_forge_a_row(log, call, audit):
    touched = [{"path": "a/" + HOSTILE, "kind": "add", "before": None, "after": "0" * 64}]
    error = dict.fromkeys(REFUSAL, HOSTILE)
    call(
        HOSTILE, {HOSTILE: HOSTILE}, plan=HOSTILE, error=error, output=HOSTILE, diff=HOSTILE, changes=touched
    )
    log.append("plan_applied", by=HOSTILE, summary=HOSTILE, changes=touched)
    for argv in (["show"], ["show", 3], ["show", 4], ["show", "--json"], ["why", "a"], ["drift"], ["export"]):
        lines = audit(*argv).stdout_bytes.decode().split("\n")
        assert "forged" in "".join(lines)
        assert all(line.isprintable() and not line.startswith("1 ") for line in lines), argv


def test_unknown_events_and_odd_fields_are_tolerated(log, audit):
    log.append("from_the_future", novelty={"a": 1})
    names = [
        "call",
        "tool",
        "arguments",
        "status",
        "error",
        "reads",
        "changes",
        "paths",
        "digest",
        "diff",
        "plan",
        "rules",
        "host",
    ]
    for odd in (None, 7, "text", [7, {"path": 7}, {"path": "a", "hash": 7, "after": []}], {"command": 7}):
        for event in ("tool_requested", "tool_completed", "plan_applied"):
            log.append(event, **dict.fromkeys(names, odd))
    assert 'from_the_future   novelty={"a": 1}' in audit("show").stdout
    for argv in (["why", "."], ["export"], ["report", "-o", "-"], *(["show", seq] for seq in range(1, 17))):
        assert audit(*argv).exit_code == 0
    assert audit("drift").exit_code == 1


def test_why_gives_the_calls_the_approval_and_the_hashes(story, audit, ws):
    result = audit("why", ws / "src/a.py")
    assert seqs(result) == [3, 9, 13]
    assert f"{'d' * 12} by cli:me" in result.stdout
    assert f"read   src/a.py  {sha('old')}" in result.stdout
    assert result.stdout.count(f"{sha('old')} -> {sha('new')}") == 2


def test_drift_compares_the_disk_with_what_was_read_applied_or_undone(log, call, audit, ws):
    populate(ws, {"read": "1", "applied": "2", "undone": "1"})
    call("read_file", {}, reads=[{"path": "read", "hash": sha("1")}, {"path": "huge", "hash": None}])
    changes = [change("applied", "1", "2"), change("undone", "1", "2"), change("gone", "1", None)]
    log.append("plan_applied", changes=[*changes, change(".git/index", "1", "2")])
    log.append("plan_undone", changes=[change("undone", "2", "1")])
    call("edit_file", {}, "pending", changes=[change("applied", "2", "3")])
    call("read_file", {}, reads=[{"path": "applied", "hash": sha("3"), "staged": True}])
    assert (audit("drift").exit_code, audit("drift").stdout) == (0, "ok: none of 4 paths changed\n")
    populate(ws, {"read": "edited", "gone": "back"})
    (ws / "applied").unlink()
    result = audit("drift")
    assert result.exit_code == 1
    assert [line.split()[:2] for line in result.stdout.splitlines()[:-1]] == [
        ["missing", "applied"],
        ["present", "gone"],
        ["changed", "read"],
    ]


@pytest.mark.parametrize(("redo", "verb"), [(False, "undone"), (True, "redone")])
def test_drift_tells_a_redo_from_an_undo(log, audit, redo, verb):
    log.append("plan_undone", redo=redo, changes=[change("a", "1", "2")])
    assert f"event 1 {verb}" in audit("drift").stdout


def test_drift_follows_no_link_out_of_the_workspace(log, audit, ws, tmp_path):
    populate(tmp_path, {"outside/a": "1"})
    (ws / "src").symlink_to(tmp_path / "outside")
    assert (ws / "src/a").read_text() == "1"
    log.append("plan_applied", changes=[change("src/a", None, "1"), change("../outside/a", None, "1")])
    assert "2 of 2 paths" in audit("drift").stdout


def test_no_output_overwrites_the_log(story, log, audit):
    for command in ("report", "export"):
        assert audit(command, "-o", log.path).exit_code == 2
    assert "13 events" in audit("verify").stdout


def test_follow_prints_each_new_event_once_across_rotations_and_tears(log, ws, monkeypatch):
    monkeypatch.setattr("agentguard.core.log.append.ROTATE_AT", 600)
    argv = [sys.executable, "-m", "agentguard", "-C", ws, "audit", "show", "--follow", "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as reader:
        try:
            seen = []
            for burst in (1, 1, 9, 1):
                last = [log.append("noted")["seq"] for _ in range(burst)][-1]
                with open(log.path, "ab") as file:
                    file.write(b'{"v":1,')
                while last not in seen:
                    seen.append(json.loads(reader.stdout.readline())["seq"])
            assert seen == list(range(1, last + 1))
        finally:
            reader.kill()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["verify", "show"])
def test_a_long_log_shows_progress_at_a_terminal(log, ws, command):
    padding = ["x" * 3500]
    for _ in range(2500):
        log.append("noted", paths=padding)
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "agentguard", "-C", ws, "audit", command]
    assert subprocess.run(argv, capture_output=True, check=True).stderr == b""
    subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"%" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
