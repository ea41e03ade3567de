import hashlib
import itertools
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentguard.core.log.read import events
from agentguard.core.log.verify import verify
from tests.sweeps import rounds


@pytest.fixture
def sample(log):
    """A log with a recorded tear and evidence: its path, its bytes and its checkpoint."""
    log.append("noted", arguments={"evidence": {"forged": "0" * 64}, "event": "log_torn"})
    log.append("noted", output="x" * 5000)
    with open(log.path, "ab") as file:
        file.write(b'{"v":1,"seq":3,"ts')
    log.append("noted", text="caf\u00e9")
    log.append("noted")
    verdict = verify(log.folder)
    assert (verdict.fault, verdict.events) == (None, 5)
    return Path(log.path), Path(log.path).read_bytes(), verdict.head


def judge(path, data, head=None):
    path.write_bytes(data)
    return verify(str(path), head)


def rehashed(line, old, new):
    body = line.rpartition(b',"hash":')[0].replace(old, new)
    return b'%b,"hash":"%b"}\n' % (body, hashlib.sha256(body).hexdigest().encode())


@pytest.mark.slow
def test_every_flipped_or_dropped_byte_is_found_on_its_line(sample):
    path, data, head = sample
    for at in range(len(data)):
        line = data.count(b"\n", 0, at) + 1
        for altered in (bytes([data[at] ^ 1]), b""):
            cut_tail = at == len(data) - 1 and not altered
            verdict = judge(path, data[:at] + altered + data[at + 1 :], head if cut_tail else None)
            assert verdict.fault and verdict.line == line, (at, altered, verdict)


@settings(max_examples=rounds(400), suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.sampled_from(b'\r\n\0 #"') | st.integers(0, 255), st.booleans())
def test_any_replaced_or_inserted_byte_is_found(sample, draw, byte, insert):
    path, data, head = sample
    ends = [at for at, each in enumerate(data) if each == 10]
    at = draw.draw(st.sampled_from(ends) | st.integers(0, len(data) - 1))
    altered = data[:at] + bytes([byte]) + data[at + (not insert) :]
    verdict = judge(path, altered, head if at == len(data) - 1 else None)
    assert (verdict.fault is None) == (altered == data)
    if verdict.fault:
        first = next(n for n, pair in enumerate(itertools.zip_longest(data, altered)) if len(set(pair)) > 1)
        assert verdict.line == data.count(b"\n", 0, first) + 1


def test_every_removed_repeated_or_moved_line_is_found(sample):
    path, data, head = sample
    lines = data.splitlines(keepends=True)
    variants = []
    for n, line in enumerate(lines):
        rest = lines[:n] + lines[n + 1 :]
        variants += [rest] + [[*base[:at], line, *base[at:]] for base in (lines, rest) for at in range(7)]
    for variant in variants:
        if variant == lines:
            continue
        verdict = judge(path, b"".join(variant), head if variant == lines[:-1] else None)
        if variant == [*lines, lines[2]]:  # torn bytes at the end are all that a crash leaves
            assert "line 7: torn" in verdict.notes[-1]
            continue
        first = next(n for n, (a, b) in enumerate(itertools.zip_longest(lines, variant), 1) if a != b)
        assert verdict.fault, variant
        # Torn bytes are judged together with the line that should record them.
        assert verdict.line == first or (verdict.line, first) == (3, 4), (variant, verdict)


def test_an_edit_with_a_fresh_hash_breaks_the_next_line(sample):
    path, data, _ = sample
    first, rest = data.split(b"\n", 1)
    verdict = judge(path, rehashed(first, b"noted", b"moved") + rest)
    assert verdict.line == 2 and "`prev`" in verdict.fault


def test_only_a_checkpoint_finds_a_cut_tail_or_a_rewritten_chain(log, audit):
    for _ in range(3):
        log.append("noted")
    head = audit("head").stdout
    log.append("later")
    assert audit("verify", "--head", head).exit_code == 0
    path = Path(log.path)
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    for cause in ("tail was cut", "rewritten"):
        assert audit("verify").exit_code == 0
        result = audit("verify", "--head", head)
        assert result.exit_code == 1 and cause in result.stdout
        log.append("forged")
        log.append("forged")
    shutil.rmtree(log.folder)
    assert audit("verify", "--head", head).exit_code == 1
    assert audit("verify", "--head", "nonsense").exit_code == 2


def test_a_broken_log_exits_1_with_its_line_and_gives_no_checkpoint(sample, audit):
    path, data, _ = sample
    path.write_bytes(data.replace(b'"caf', b'"tea'))
    result = audit("verify")
    assert result.exit_code == 1 and "audit.jsonl, line 5: it does not match its hash" in result.stdout
    assert (audit("head").exit_code, audit("head").stdout) == (1, "")


def test_evidence_is_covered(sample, folder, audit):
    (kept,) = (folder / "evidence").iterdir()
    kept.write_text('"forged"')
    assert "line 2: the evidence of its `output`" in audit("verify").stdout
    shown = audit("show", 2).stdout
    assert "missing or altered" in shown and "forged" not in shown
    shutil.rmtree(folder / "evidence")
    assert "it is missing" in audit("verify").stdout
    alone = audit("verify", sample[0])
    assert alone.exit_code == 0 and "1 evidence file not checked" in alone.stdout


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda data: data.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda data: b"\xef\xbb\xbf" + data, "BOM"),
        (lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), "BOM"),
    ],
)
def test_a_converted_copy_gets_the_same_verdict(sample, log, convert, cause):
    path, data, head = sample
    assert judge(path, convert(data.replace(b'"caf', b'"tea'))).line == 5
    verdict = judge(path, convert(data), head)
    assert verdict.fault is None and cause in " ".join(verdict.notes)
    log.append("later")
    assert verify(log.folder, head).events == len(list(events(log.folder))) == 6


def test_utf16_and_a_later_format_are_named(sample, audit):
    path, data, _ = sample
    assert "UTF-16" in judge(path, data.decode().encode("utf-16")).fault
    assert "format 2" in judge(path, rehashed(data.split(b"\n")[0], b'"v":1', b'"v":2')).fault
    result = audit("show")
    assert result.exit_code == 2 and "format 2" in result.stderr


def test_a_file_that_is_no_log_is_not_taken_for_a_torn_one(tmp_path, audit):
    for data in (b"hello\n", b"hello", b"x" * 5_000_000):
        assert judge(tmp_path / "other", data).line == 1
        assert audit("verify", tmp_path / "other").exit_code == 1
    assert audit("verify", tmp_path).exit_code == 2


def test_rotation_carries_the_chain_across_files(log, folder, monkeypatch):
    monkeypatch.setattr("agentguard.core.log.append.ROTATE_AT", 1000)
    for _ in range(20):
        log.append("noted")
    whole = verify(log.folder)
    assert (whole.fault, whole.notes) == (None, [])
    assert [event["seq"] for event in events(folder)] == list(range(1, whole.events + 1))
    first, second, third, *_ = sorted(folder.glob("audit-*.jsonl"))
    assert verify(str(second)).fault is None
    second.unlink()
    gap = verify(log.folder)
    assert (gap.file, gap.line) == (third.name, 1) and "removed" in gap.fault
    first.unlink()
    pruned = verify(log.folder, whole.head)
    assert pruned.fault is None and "the log starts at event" in pruned.notes[0]


def test_a_log_can_come_through_a_pipe(sample, audit):
    _, data, head = sample
    source, sink = os.pipe()
    os.write(sink, data)
    os.close(sink)
    result = audit("verify", f"/dev/fd/{source}", "--head", head)
    os.close(source)
    assert result.stdout.startswith("ok: 5 events")
