import errno
import hashlib
import json
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import structlog

from agentguard.core.log.append import AuditLog
from agentguard.core.log.mask import Masker
from agentguard.core.log.read import events
from agentguard.core.log.verify import verify
from agentguard.errors import Failed
from tests.support import refused_with

WRITER = """
import os, sys
from agentguard.core.log import append
append.ROTATE_AT = 500_000
audit = append.AuditLog(sys.argv[1])
for n in range(2000):
    audit.append("counted", writer=sys.argv[2], n=n)
    os.write(1, b".")
    if (sys.argv[2], n) == ("0", 900):
        os.write(2, b"midway")
    if (sys.argv[2], n) == ("0", 1900):
        sys.stdin.read()  # however slow the test is, the kill comes before the end
"""


def intact(folder):
    verdict = verify(str(folder))
    assert verdict.fault is None, str(verdict)
    return verdict


def test_each_line_hashes_its_own_bytes_and_names_the_line_before(log):
    written = [log.append("noted", n=n, text="caf\u00e9 \udcff \u202e") for n in range(3)]
    previous = "0" * 64
    for seq, line in enumerate(Path(log.path).read_bytes().splitlines(), 1):
        event = json.loads(line.decode("ascii"))
        assert event == written[seq - 1]
        assert (event["v"], event["seq"], event["prev"]) == (1, seq, previous)
        previous = hashlib.sha256(line.rpartition(b',"hash":')[0]).hexdigest()
        assert event["hash"] == previous
    assert list(events(log.folder)) == written


def test_secrets_reach_neither_line_nor_evidence_nor_listener(log, folder):
    heard = []
    log.listeners.append(heard.append)
    log.masker = Masker(["kn0wn-value"])
    arguments = {"content": "api_key=demo-secret"}
    log.append("noted", arguments=arguments, output="kn0wn-value password=hunter2\n" * 500)
    stored = b"".join(path.read_bytes() for path in folder.rglob("*.json*")) + repr(heard).encode()
    assert b"api_key=[REDACTED]" in stored
    assert not any(secret in stored for secret in (b"demo-secret", b"kn0wn-value", b"hunter2"))
    assert arguments == {"content": "api_key=demo-secret"}


def test_large_fields_move_to_private_evidence_and_come_back(log, folder):
    changes = [{"path": f"token={n}/a.py", "kind": "add"} for n in range(1000)]
    log.append("noted", changes=changes, diff="+x\n" * 9000, small="stays")
    line = Path(log.path).read_bytes()
    assert len(line) < 500
    assert json.loads(line)["evidence"].keys() == {"changes", "diff"}
    (event,) = events(folder)
    assert (event["changes"], event["diff"], event["small"]) == (changes, "+x\n" * 9000, "stays")
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])


def test_the_hosts_structlog_configuration_is_neither_used_nor_changed(log):
    with structlog.testing.capture_logs() as captured:
        log.append("noted")
    assert captured == []
    assert intact(log.folder).events == 1


def test_eight_processes_one_killed_lose_no_acknowledged_event(folder):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, folder, str(n)], **pipes) for n in range(8)]
    assert writers[0].stderr.read(6) == b"midway"
    writers[0].kill()
    acknowledged = [len(writer.communicate()[0]) for writer in writers]
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL] + [0] * 7
    assert 900 < acknowledged[0] < 2000 and acknowledged[1:] == [2000] * 7
    intact(folder)
    assert len(list(folder.glob("audit-*.jsonl"))) > 3
    kept = [event for event in events(folder) if event["event"] == "counted"]
    for writer, total in enumerate(acknowledged):
        assert [event["n"] for event in kept if event["writer"] == str(writer)][:total] == list(range(total))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_a_forked_child_share_one_log(log):
    def write():
        for _ in range(1000):
            log.append("noted")

    log.append("noted")
    if (child := os.fork()) == 0:
        try:
            write()
        finally:
            os._exit(0)
    threads = [threading.Thread(target=write) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    os.waitpid(child, 0)
    assert intact(log.folder).events == 4001


def test_a_line_torn_at_any_byte_is_kept_and_recorded(log, folder):
    log.append("noted")
    log.append("noted")
    path = Path(log.path)
    first, second = path.read_bytes().splitlines(keepends=True)
    for torn in [second[:cut] for cut in range(1, len(second))] + [b"\0" * 300]:
        log.close()
        path.write_bytes(first + torn)
        assert "line 2: torn" in intact(folder).notes[0]
        log.append("later")
        assert path.read_bytes().startswith(first + torn)
        assert "line 2: torn by a crash, as event 2 records" in intact(folder).notes[0]
        assert [event["event"] for event in events(folder)] == ["noted", "log_torn", "later"]


def test_a_crash_while_recording_a_torn_line_is_survived_too(log, folder):
    log.append("noted")
    path = Path(log.path)
    torn = path.read_bytes() + b'{"v":1,"se'
    path.write_bytes(torn)
    log.append("later")
    repaired = b"".join(path.read_bytes().splitlines(keepends=True)[:3])
    for cut in range(len(torn), len(repaired) + 1):
        log.close()
        path.write_bytes(repaired[:cut])
        intact(folder)
        log.append("later")
        assert path.read_bytes().startswith(repaired[:cut])
        assert intact(folder).events == 3


def test_a_write_that_the_kernel_cuts_short_is_taken_back(log):
    log.append("noted")
    before = Path(log.path).read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50, limits[1]))
    try:
        with refused_with("log_unwritable"):
            log.append("lost")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path(log.path).read_bytes() == before
    assert log.append("later")["seq"] == intact(log.folder).events == 2


@pytest.mark.sweep(1)
@pytest.mark.parametrize("persistent", [False, True])
def test_failing_each_io_call_in_turn_leaves_a_log_that_verifies(tmp_path, monkeypatch, persistent):
    monkeypatch.setattr("agentguard.core.log.append.ROTATE_AT", 400)
    calls = failing = 0

    def faulty(real):
        def call(*args):
            nonlocal calls
            calls += 1
            if calls == failing or (persistent and calls > failing):
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(args[0], args[1][:150]) if real.__name__ == "write" else real(*args)

        return call

    while calls >= failing:
        calls, failing, acknowledged = 0, failing + 1, []
        log = AuditLog(tmp_path / str(failing))
        with monkeypatch.context() as patch:
            for name in ("open", "write", "fsync", "rename", "replace", "ftruncate", "pread", "mkdir"):
                patch.setattr(os, name, faulty(getattr(os, name)))
            for n in range(3):
                try:
                    acknowledged.append(log.append("noted", sync=True, output=str(n) * 5000))
                except Failed as error:
                    assert error.code == "log_unwritable"
        intact(log.folder)
        acknowledged.append(log.append("later"))
        log.close()
        intact(log.folder)
        kept = list(events(log.folder))
        assert all(event in kept for event in acknowledged)
    assert failing > 20


def test_a_new_writer_reads_only_the_end_of_a_long_log(log, monkeypatch):
    for _ in range(2000):
        log.append("noted")
    log.close()
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, size, at: sizes.append(size) or pread(fd, size, at))
    assert [log.append("later")["seq"] for _ in range(2)] == [2001, 2002]
    assert sizes == [8192]


def test_writing_goes_on_after_damage_without_hiding_it(log):
    log.append("noted")
    with open(log.path, "ab") as file:
        file.write(b"junk\n")
    assert log.append("later")["seq"] == 2
    assert verify(log.folder).line == 2


def test_a_later_format_is_not_appended_to(log):
    log.append("noted")
    log.close()
    Path(log.path).write_bytes(Path(log.path).read_bytes().replace(b'"v":1', b'"v":2'))
    with pytest.raises(Failed, match="format 2"):
        log.append("later")
