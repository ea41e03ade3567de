"""Any choice of hunks gives exactly those bytes."""

import itertools
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Guard
from tests.cli.sessions import transcript
from tests.support import PYTHON, approve, populate, script
from tests.sweeps import rounds

EDITS = st.sampled_from([[], [b"new"], [b"old", b"more"], [b"\xff\x1b[2J", b"@@ -1 +1 @@"], [b""], [b"a\rb"]])


def lines(tag, count=30):
    return "".join(f"{tag} {number}\n" for number in range(count))


def stage(guard, path, data):
    assert script(guard, f"open({path!r}, 'wb').write({data!r})").error is None


def two_hunks(guard, ws, path="a.txt"):
    populate(ws, {path: lines("line")})
    for number in (2, 25):
        guard.call("edit_file", {"path": path, "old": f"line {number}\n", "new": f"changed {number}\n"})
    return guard.status().digest


def test_any_choice_of_hunks_gives_exactly_those_bytes(make_guard, ws):
    guard, names = make_guard(PYTHON), itertools.count()

    @given(
        st.lists(st.tuples(EDITS, st.booleans()), min_size=1, max_size=5),
        st.sampled_from([b"\n", b"\r\n"]),
        st.booleans(),
        st.sampled_from([None, "utf-16"]),
    )
    @settings(max_examples=rounds(80))
    def check(edits, end, ends_in_newline, encoding):
        """Edits that lie far apart are a hunk each, so the right bytes are known without any diff."""

        def file(taken):
            rows = []
            for number, (new, _) in enumerate(edits):
                rows += [b"gap %d %d" % (number, row) for row in range(8)] if number else []
                rows += new if taken(number) else [b"old"]
            data = end.join(rows) + (end if ends_in_newline else b"")
            return data.decode("latin-1").encode(encoding) if encoding else data

        if edits[-1][0] in ([], [b""]) and not ends_in_newline:  # which would change the line before, too
            return
        path = f"file-{next(names)}"
        populate(ws, {path: file(lambda number: False)})
        stage(guard, path, file(lambda number: True))
        hunks = [f"{path}:{number}" for number, (_, is_kept) in enumerate(edits, 1) if not is_kept]
        if hunks:
            assert guard.reject(hunks=hunks, digest=guard.status().digest).error is None
        if guard.status():
            assert approve(guard).error is None
        assert (ws / path).read_bytes() == file(lambda number: edits[number][1])

    check()


def test_what_is_left_is_what_git_apply_makes_of_the_other_hunks(make_guard, ws, tmp_path):
    guard, names = make_guard(PYTHON), itertools.count()
    text = st.lists(st.sampled_from(["a\n", "b\n", "\n", *["same\n"] * 12]), min_size=30, max_size=60).map(
        "".join
    )

    @given(text, text, st.randoms(use_true_random=False))
    @settings(max_examples=rounds(40))
    def check(old, new, random):
        path = f"file-{next(names)}"
        for root in (ws, tmp_path / "bare"):
            populate(root, {path: old})
        stage(guard, path, new.encode())
        head, *hunks = guard.diff(patch=True).split("\n@@")
        if len(hunks) > 1:
            gone = random.sample(range(len(hunks)), random.randrange(1, len(hunks)))
            guard.reject(hunks=[f"{path}:{it + 1}" for it in gone], digest=guard.status().digest)
            patch = "\n@@".join([head, *(it for at, it in enumerate(hunks) if at not in gone)]).removesuffix(
                "\n"
            )
            assert approve(guard).error is None
            subprocess.run(
                ["patch", "-sp1", "-F0"], input=f"{patch}\n".encode(), cwd=tmp_path / "bare", check=True
            )
            assert (ws / path).read_text() == (tmp_path / "bare" / path).read_text()
            split.append(path)
        guard.reject()

    split = []
    check()
    assert len(split) > 3


def test_the_shell_numbers_hunks_and_rejects_one(guard, ws, monkeypatch):
    two_hunks(guard, ws)
    monkeypatch.chdir(ws)
    transcript("""
        $ agentguard diff a.txt
        Plan default: 1 change
        ...
        @@ -1,6 +1,6 @@ hunk 1
        ...
        @@ -23,7 +23,7 @@ hunk 2
        ...
        $ agentguard reject --hunk a.txt:2
        ...--hunk needs --digest, which `agentguard diff` prints above the hunks.
        [2]
        $ agentguard reject --hunk a.txt:3 --digest $DIGEST
        invalid: a.txt has 2 hunks, and no hunk 3...
        [2]
        $ agentguard reject --hunk a.txt:2 --digest 0123456789ab
        conflict: ... nothing was rejected...
        [4]
        $ agentguard reject --hunk a.txt:2 --digest $DIGEST -m 'not that one'
        Rejected 1 hunk. `agentguard restore` brings that back.
        Digest ...
        $ agentguard approve --digest $DIGEST
        Applied 1 change...
        $ grep changed a.txt
        changed 2
        $ agentguard diff b.txt
        invalid: no change in the plan matches...
        [2]
    """)
    notice = guard.call("list_files").notices[0]
    assert "a.txt: not that one" in notice and "| +changed 25" in notice and "changed 2\n" not in notice


def test_a_rejected_hunk_can_be_restored(guard, ws):
    digest = two_hunks(guard, ws)
    assert guard.reject(hunks="a.txt:1", digest=digest).plan.digest != digest
    assert guard.restore().plan.digest == digest


@pytest.mark.parametrize("name", ["a:1", "[x]/b:c", "é 2"])
def test_the_only_hunk_of_a_new_file_is_the_file(ws, name):
    with Guard(ws) as guard:
        guard.call("write_file", {"path": name, "content": "x\n"})
        assert guard.reject(hunks=f"{name}:1", digest=guard.status().digest).plan is None
