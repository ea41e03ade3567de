"""No front end holds a large file in memory to show its change."""

import contextlib
import os
import tracemalloc

import pytest

from agentguard.cli.main import cli
from agentguard.core.review import diff
from tests.cli.sessions import agentguard
from tests.support import PYTHON, logged, populate, script, write

MB = 1 << 20
LINE = b"x" * 999 + b"\n"
SIZE = 40_000 * len(LINE)
EVERY_KIND = f"""
import os
os.remove("deleted.log")
open("binary", "wb").write(b"\\0" * {SIZE})
open("one-line", "wb").write(b"y" * {SIZE})
with open("edited", "r+b") as file:
    file.write(b"first"); file.seek(-5, 2); file.write(b"last")
"""


def peak_of(act):
    tracemalloc.start()
    try:
        act()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_no_view_of_a_plan_reads_a_file_whole(make_guard, ws):
    populate(ws, dict.fromkeys(["deleted.log", "edited"], LINE * 40_000))
    guard = make_guard(PYTHON)
    assert script(guard, EVERY_KIND).plan.total == 4
    assert peak_of((ws / "edited").read_bytes) > SIZE

    def command(*words):
        with open(os.devnull, "w") as null, contextlib.redirect_stdout(null):
            cli.main(["-C", str(ws), *words], standalone_mode=False)

    for words in (["status"], ["diff"], ["diff", "--patch"]):
        assert peak_of(lambda words=words: command(*words)) < SIZE / 2, words
    assert peak_of(lambda: guard.call("show_plan")) < SIZE / 2
    assert "is cut after" in guard.call("show_plan").output
    status = agentguard("-C", ws, "status").output
    assert "deleted.log  +0 -40,000" in status and "edited  +2 -2" in status and "one-line  +1 -0" in status
    assert peak_of(lambda: guard.comment("edited:40000", "Why?")) < SIZE / 2
    assert "edited:40000 (`xxx" in guard.call("list_files").notices[0]
    assert "has 40,000 lines" in guard.comment("edited:40001", "Why?").output
    assert peak_of(lambda: guard.reject(hunks="edited:1", digest=guard.status().digest)) < SIZE / 2
    assert guard.diff("edited").count("\n@@") == 1


def test_a_long_diff_is_printed_whole(guard, ws):
    write(guard, "long", "".join(f"{number}\n" for number in range(150_000)) + "z" * MB)
    for words, patch in ((["diff"], False), (["diff", "--patch"], True)):
        assert agentguard("-C", ws, *words).output == guard.diff(patch=patch)


@pytest.mark.parametrize("most", [1000, 200_000])
def test_a_question_says_which_diff_it_cuts(make_guard, monkeypatch, most):
    monkeypatch.setattr(diff, "MOST_LINES", most)
    asked = []
    guard = make_guard(approver=asked.append)
    write(guard, "long", "a line\n" * 100_000 + "the end\n")
    write(guard, "short", "after it\n")
    guard.call("submit_plan", {"summary": "Two files"})
    head, _, rest = asked[0].diff.partition("\n\n")
    assert "+after it" in rest
    assert (f"! {diff.CUT}: long" in head) == ("+the end" not in rest) == (most == 1000)


def test_the_log_keeps_a_bounded_part_of_a_calls_diffs(make_guard, monkeypatch):
    monkeypatch.setattr("agentguard.core.call.stage._LONGEST_DIFF_LOGGED", 2000)
    guard = make_guard(PYTHON)
    script(guard, "for name in 'abc': open(name, 'w').write(name * 1000)")
    kept = logged(guard, "tool_completed")[-1]["diff"]
    assert "a" * 1000 in kept and kept.endswith("(2 more files are logged by their hashes only)\n")
