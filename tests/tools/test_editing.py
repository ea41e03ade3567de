import os
import stat

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentguard.tools import editing
from tests.core.apply.test_crashes import attempt_and_die
from tests.support import populate, repository, snapshot
from tests.sweeps import rounds

TOKEN = "ghp_" + "a1B2c3" * 6


def edit(guard, old, new, path="f", **more):
    return guard.call("edit_file", {"path": path, "old": old, "new": new, **more})


def write(guard, content, path="f"):
    return guard.call("write_file", {"path": path, "content": content})


def read(guard, path="f", **more):
    return guard.call("read_file", {"path": path, **more})


def applied(guard, ws, result, path="f"):
    assert result.status == "pending", result.output
    assert guard.approve(result.plan.digest).status == "ok"
    return (ws / path).read_bytes()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"x=1\n# caf\xe9\n", "x=1", "x=2", b"x=2\n# caf\xe9\n"),
        (b"# coding: cp1252\ncaf\xe9 \x81\n", "café", "thé", b"# coding: cp1252\nth\xe9 \x81\n"),
        ("x=1 # мир\n".encode("cp1251"), "x=1", "x=2", "x=2 # мир\n".encode("cp1251")),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        ("hello\r\n".encode("utf-16"), "hello", "a\nb", "a\r\nb\r\n".encode("utf-16")),
        (b"one\r\ntwo\r\n", "one\ntwo", "one\nmid\ntwo", b"one\r\nmid\r\ntwo\r\n"),
        (b"one\r\ntwo\r\n", "\ntwo", "", b"one\r\n"),
        (b"one\ntwo\n", "one\r\ntwo", "1\r\n2", b"1\n2\n"),
        (b"one\rtwo\r", "one\ntwo", "one\nmid\ntwo", b"one\rmid\rtwo\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nb\nC\nd\n", b"a\r\nb\nC\r\nd\n"),
        (b"a\nb\r\nc\n", "b", "b\nx", b"a\nb\r\nx\r\nc\n"),
        (b"a\nb\r\nc\n", "b\nc", "b\nx\nc", b"a\nb\r\nx\r\nc\n"),
        (b"a\nb\r\n", "b\r\n", "b\n", b"a\nb\n"),
        (b"a\nb", "b", "c", b"a\nc"),
        (b"pid=X", "X", r"$$ $& \1 \g<0>", rb"pid=$$ $& \1 \g<0>"),
    ],
)
def test_an_edit_changes_its_span_and_no_other_byte(guard, ws, before, old, new, after):
    populate(ws, {"f": before})
    result = edit(guard, old, new)
    assert (ws / "f").read_bytes() == before
    assert applied(guard, ws, result) == after


AROUND = [
    b"a",
    b"\n",
    b"\r\n",
    b"\r",
    b"\t",
    b" ",
    b"\xe9",
    b"\x81",
    "é日".encode(),
    b"\xef\xbb\xbf",
    b"\x0c",
]
around = st.lists(st.sampled_from(AROUND), max_size=12).map(b"".join)


@settings(suppress_health_check=list(HealthCheck), max_examples=rounds(80))
@given(around, around, st.text("xy\n$\\", max_size=8), st.sampled_from([None, None, "utf-16", "utf-32"]))
def test_bytes_outside_an_edit_never_change(guard, ws, head, tail, new, wide):
    old = b"<<OLD>>"
    if wide:
        head, old, tail = (part.decode("latin-1").encode(f"{wide}-be") for part in (head, old, tail))
        head = "\ufeff".encode(f"{wide}-be") + head
    populate(ws, {"f": head + old + tail})
    after = applied(guard, ws, edit(guard, "<<OLD>>", new))
    assert after.startswith(head)
    assert after.endswith(tail)
    middle = after[len(head) : len(after) - len(tail)].decode(f"{wide}-be" if wide else "ascii")
    assert middle.replace("\r\n", "\n").replace("\r", "\n") == new


@settings(suppress_health_check=list(HealthCheck), max_examples=rounds(30))
@given(st.lists(st.sampled_from(["\n", "\r\n"]), min_size=1, max_size=8), st.data())
def test_lines_that_an_edit_only_quotes_keep_their_ends(guard, ws, ends, data):
    changed = data.draw(st.integers(0, len(ends) - 1))
    before = "".join(f"<{n}>{end}" for n, end in enumerate(ends))
    old = before.replace("\r", "")
    populate(ws, {"f": before})
    after = applied(guard, ws, edit(guard, old, old.replace(f"<{changed}>", "new")))
    assert after.decode() == before.replace(f"<{changed}>", "new")


@pytest.mark.parametrize(
    ("content", "old", "new", "code", "says"),
    [
        (b"x\ncaf\xe9\n", "x", "日本", "not_encodable", "U+65E5"),
        ("x мир".encode("koi8-r"), "x", "é", "not_encodable", "unknown"),
        ("これは表".encode("sjis"), "\\", "/", "not_encodable", "middle of a character"),
        (b"a\nb\na\n", "a", "c", "ambiguous_match", "lines 1, 3"),
        (b"aaa", "aa", "b", "ambiguous_match", "2 times"),
        (b"a\r\nb\na\nb\n", "a\nb", "c", "ambiguous_match", "lines 1, 3"),
        (b"f() {\n\treturn 1\n}\n", "    return 1", "x", "no_match", "file has tabs where `old` has spaces"),
        (b"f() {\n\treturn 1\n}\n", "    return 1", "x", "no_match", "2|\treturn 1"),
        (b"pad\n" * 50 + b"total = a + b\n", "total = a - c", "x", "no_match", "51|total = a + b"),
        (b"one\ntwo\n", "1|one\n2|two", "x", "no_match", "line numbers"),
        (b"x = 2\n", "x = 1", "x = 2", "no_match", "already holds"),
        ("Zoe\u0308\u2019s list".encode(), "Zoë's list", "x", "no_match", "look-alike"),
        (b"", "a", "b", "no_match", "not found"),
        (b"a", "", "b", "invalid_arguments", "empty"),
        (b"a", "a", "a", "invalid_arguments", "same"),
        (b"a\0\1\2", "a", "b", "binary_file", "binary"),
    ],
    ids=range(16),
)
def test_a_refused_edit_says_why_and_stages_nothing(guard, ws, content, old, new, code, says):
    populate(ws, {"f": content})
    result = edit(guard, old, new)
    assert result.error.code == code
    assert says in result.output
    assert guard.status() is None


def test_the_nearest_text_is_masked(guard, ws):
    populate(ws, {"f": f"token = '{TOKEN}'\nretries = 1\n"})
    output = edit(guard, "retries = 2", "x").output
    assert "1|token = '" in output
    assert "a1B2" not in output


def test_a_miss_shows_no_text_where_reads_need_approval(make_guard, ws):
    populate(ws, {"f": "retries = 1\n"})
    assert "retries = 1" in edit(make_guard(), "retries = 2", "x").output
    assert "retries = 1" not in edit(make_guard('[approvals]\nread = "ask"'), "retries = 2", "x").output


def test_replace_all_replaces_each_match_once(guard, ws):
    populate(ws, {"f": "a\r\nb a\na"})
    result = edit(guard, "a", "a\na", replace_all=True)
    assert result.data == {"path": "f", "replacements": 3}
    assert applied(guard, ws, result) == b"a\r\na\r\nb a\na\na\na"


def test_edits_past_the_limits_are_refused(guard, ws, monkeypatch):
    monkeypatch.setattr(editing, "MOST_EDITED_BYTES", 100)
    populate(ws, {"f": "a" * 50, "big": "b" * 101})
    for result in (
        edit(guard, "a", "x" * 9, replace_all=True),
        edit(guard, "b", "c", "big"),
        write(guard, "", "big"),
    ):
        assert result.error.code == "limit_exceeded"


@pytest.mark.parametrize("mode", [0o755, 0o600])
def test_the_mode_is_kept(guard, ws, mode):
    populate(ws, {"f": "one"})
    (ws / "f").chmod(mode)
    edit(guard, "one", "two")
    applied(guard, ws, write(guard, "three"))
    assert stat.S_IMODE((ws / "f").stat().st_mode) == mode


def test_a_hard_link_is_split_and_said_to_be(guard, ws, tmp_path):
    populate(ws, {"f": "one"})
    for other in (ws / "b.md", tmp_path / "decoy"):
        os.link(ws / "f", other)
    result = edit(guard, "one", "two")
    assert "hard link" in result.output
    assert "hard link" in guard.diff()
    assert applied(guard, ws, result) == b"two"
    assert (ws / "b.md").read_text() == (tmp_path / "decoy").read_text() == "one"


def test_an_edit_goes_through_a_link_and_leaves_it_a_link(guard, ws):
    populate(ws, {"real": "one"})
    (ws / "f").symlink_to(ws / "real")
    assert applied(guard, ws, edit(guard, "one", "two"), "real") == b"two"
    assert (ws / "f").is_symlink()


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"a\r\n", "b\nc\n", b"b\r\nc\r\n"),
        (b"a\r\n", "b\r\nc\n", b"b\r\nc\r\n"),
        (b"a\n", "b\r\n", b"b\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nC\n", b"a\r\nb\nC\r\n"),
        (b"\xef\xbb\xbfa", "b", b"\xef\xbb\xbfb"),
        (b"\xef\xbb\xbfa", "\ufeffb", b"\xef\xbb\xbfb"),
        ("a\r\n".encode("utf-16"), "é\n", "é\r\n".encode("utf-16")),
        (b"# coding: latin-1\ncaf\xe9", "thé", b"th\xe9"),
        (b"\0\1", "é\n", "é\n".encode()),
        (b"a\r\n", "\udc89PNG\n\0", b"\x89PNG\n\0"),
    ],
)
def test_write_keeps_the_form_of_the_file_it_replaces(guard, ws, before, content, after):
    populate(ws, {"f": before})
    assert applied(guard, ws, write(guard, content)) == after


@pytest.mark.parametrize("name", ["new/deep/f", "日本語 ü.txt", "-rf", "a\nb", "caf\udce9", "a\\b", "*"])
def test_write_takes_any_name(guard, ws, name):
    assert applied(guard, ws, write(guard, "é\r\n", name), name) == "é\r\n".encode()


@pytest.mark.parametrize(
    ("path", "code"),
    [("d", "not_a_file"), (".", "not_a_file"), ("new/", "invalid_arguments"), ("d/f/x", "not_a_folder")],
)
def test_write_needs_a_place_for_a_file(guard, ws, path, code):
    populate(ws, {"d/f": ""})
    assert write(guard, "x", path).error.code == code


def test_content_sent_as_an_object_is_refused_with_an_example(guard):
    result = write(guard, {"debug": True}, "config.json")
    assert result.status == "invalid"
    assert '"content": "{' in result.error.hint
    assert guard.status() is None


def test_a_file_that_a_person_changed_is_not_replaced_until_read_again(make_guard, ws):
    populate(ws, {"f": "one\ntwo\n"})
    read(make_guard())
    populate(ws, {"f": "one\nTWO\n"})
    guard = make_guard()
    result = write(guard, "1\ntwo\n")
    assert (result.status, result.error.code) == ("conflict", "stale_read")
    assert guard.status() is None
    read(guard)
    assert applied(guard, ws, write(guard, "1\nTWO\n")) == b"1\nTWO\n"


def test_a_change_while_approval_is_pending_applies_nothing(guard, ws):
    populate(ws, {"f": "one"})
    read(guard)
    digest = write(guard, "agent").plan.digest
    populate(ws, {"f": "person"})
    assert guard.approve(digest).status == "conflict"
    assert (ws / "f").read_text() == "person"


def test_a_change_after_the_agents_own_write_is_noticed(guard, ws):
    applied(guard, ws, write(guard, "agent"))
    populate(ws, {"f": "person"})
    assert write(guard, "again").error.code == "stale_read"


def test_a_file_that_a_person_deleted_does_not_return_unnoticed(guard, ws):
    populate(ws, {"f": "one"})
    read(guard)
    (ws / "f").unlink()
    assert write(guard, "two").error.code == "stale_read"
    assert write(guard, "two").status == "pending"


def test_a_file_read_in_part_is_not_replaced_until_read_to_its_end(guard, ws):
    populate(ws, {"f": "x\n" * 3000})
    result = write(guard, read(guard).data["text"].replace("x", "y", 1))
    assert (result.status, result.error.code) == ("conflict", "partial_read")
    assert "1,000 lines" in result.error.message
    assert "edit_file" in result.error.hint
    read(guard, offset=2002)
    assert "1 line " in write(guard, "").error.message
    read(guard, offset=2001, limit=1)
    read(guard, limit=1)
    assert write(guard, "").status == "pending"


@pytest.mark.parametrize(
    "content", [b"x" * 20_000, "é é\n".encode() + b"\xff\n", b"x\n" * (3 << 20)], ids=range(3)
)
def test_clipped_undecoded_and_huge_files_count_as_read_in_part(guard, ws, content):
    populate(ws, {"f": content})
    read(guard)
    assert write(guard, "").error.code == "partial_read"


@pytest.mark.parametrize("code", ["stale_read", "partial_read"])
def test_edits_and_moves_do_not_make_up_for_a_read(guard, ws, code):
    populate(ws, {"d/f": "one\ntwo\n"})
    read(guard, "d/f", limit=1 if code == "partial_read" else 2)
    if code == "stale_read":
        populate(ws, {"d/f": "one\nTWO\n"})
    assert edit(guard, "one", "1", "d/f").status == "pending"
    assert write(guard, "", "d/f").error.code == code
    assert guard.call("move_file", {"source": "d", "destination": "e"}).status == "pending"
    assert write(guard, "", "e/f").error.code == code


@pytest.mark.parametrize("was_read", [False, True])
def test_the_agents_own_changes_never_look_stale(guard, ws, was_read):
    populate(ws, {"f": "one", "g": "other"})
    if was_read:
        read(guard), read(guard, "g")
    for step in [
        lambda: edit(guard, "one", "two"),
        lambda: write(guard, "three"),
        lambda: write(guard, "four"),
        lambda: guard.call("delete_file", {"path": "g"}),
        lambda: guard.call("move_file", {"source": "f", "destination": "g"}),
        lambda: write(guard, "five", "g"),
        lambda: write(guard, "six"),
        lambda: guard.approve(guard.status().digest),
        lambda: write(guard, "seven"),
        lambda: write(guard, "eight"),
        guard.reject,
        lambda: write(guard, "nine"),
    ]:
        assert step().error is None


def test_a_write_that_the_guard_refused_leaves_no_trace(make_guard, ws):
    guard = make_guard("[effects]\nmax_bytes_written = 10")
    populate(ws, {"f": "one"})
    for _ in range(2):
        assert write(guard, "x" * 11).status == "denied"
    assert write(guard, "short").status == "pending"


def test_converting_a_mixed_file_to_crlf_doubles_no_cr(guard, ws):
    populate(ws, {"f": b"\na\r\nb\n"})
    assert applied(guard, ws, edit(guard, "\n", "\r\n", replace_all=True)) == b"\r\na\r\nb\r\n"


def test_a_charset_in_a_programs_string_is_not_the_files(guard, ws):
    populate(ws, {"f": "HEAD = '<meta charset=latin-1>'\nword = 'x'\n"})
    assert "'é'".encode() in applied(guard, ws, edit(guard, "'x'", "'é'"))


@pytest.mark.parametrize("charset", ["utf-8", "latin-1"])
def test_a_rewritten_page_is_in_the_encoding_that_it_declares(guard, ws, charset):
    populate(ws, {"f": "<html>\n<meta charset=latin-1>\n"})
    page = f"<html>\n<meta charset={charset}>\ncafé\n"
    assert applied(guard, ws, write(guard, page)) == page.encode(charset)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_an_interrupted_approval_never_touches_a_nested_repository(make_guard, ws):
    repository(ws / "inner", {"f": "0"})
    before, guard, number = snapshot(ws / "inner/.git"), make_guard(), 0
    while True:
        number += 5
        guard.call("read_file", {"path": "inner/f"})
        assert write(guard, str(number), "inner/f").status == "pending"
        died, _ = attempt_and_die(ws.parent, "apply", number)
        assert snapshot(ws / "inner/.git") == before
        if not died:
            break
    assert number > 5
    assert (ws / "inner/f").read_text() == str(number)


def edits(guard, *pairs, **more):
    return guard.call("edit_file", {"path": "f", "edits": [{"old": a, "new": b} for a, b in pairs], **more})


def test_edits_are_made_in_order_and_keep_the_files_form(guard, ws):
    populate(ws, {"f": "één\r\ntwo\r\ntwo\r\n".encode("utf-16")})
    result = edits(guard, ("één", "1\nhalf"), ("half", "1.5"), ("two", "2"), replace_all=True)
    assert result.data == {"path": "f", "replacements": 4}
    assert applied(guard, ws, result) == "1\r\n1.5\r\n2\r\n2\r\n".encode("utf-16")


@pytest.mark.parametrize(
    ("pair", "code"),
    [
        (("one", "x"), "no_match"),
        (("two", "x"), "ambiguous_match"),
        (("", "x"), "invalid_arguments"),
        (("end", "\u4e00"), "not_encodable"),
    ],
)
def test_when_one_edit_fails_none_is_made_and_it_is_named(guard, ws, pair, code):
    populate(ws, {"f": "one\ntwo\ntwo\nend\n"})
    result = edits(guard, ("one", "1"), pair, ("end", "."), encoding="cp1252")
    assert (result.error.code, result.plan) == (code, None)
    assert result.error.message.startswith("edit 2 of 3: ") and "edit 2 of 3" in result.output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "missing argument old"),
        ({"edits": []}, "missing argument old"),
        ({"old": "a"}, "missing argument new"),
        ({"old": "a", "new": None}, "missing argument new"),
        ({"old": "a", "new": "b", "edits": [{"old": "a", "new": "c"}]}, "cannot go with"),
        ({"edits": [{"old": "a", "new": "b"}, {"old": "b"}]}, "missing argument edits[1].new"),
        ({"edits": [{"old": "a", "new": "b", "path": "g"}]}, "unknown argument edits[0].path"),
        ({"edits": [{"old": "a", "new": "aa"}] * 101}, "at most 100"),
    ],
)
def test_an_edit_needs_exactly_one_of_its_two_forms(guard, ws, arguments, said):
    populate(ws, {"f": "a"})
    result = guard.call("edit_file", {"path": "f", **arguments})
    assert (result.status, result.plan) == ("invalid", None)
    assert said in result.error.message


@pytest.mark.parametrize(
    "arguments",
    [
        {"old": "a", "new": "b", "edits": []},
        {"old": "", "new": "", "edits": [{"old": "a", "new": "b"}]},
        {"edits": '[{"old": "a", "new": "b"}]'},
    ],
)
def test_the_unused_form_may_be_sent_empty(guard, ws, arguments):
    populate(ws, {"f": "a"})
    assert applied(guard, ws, guard.call("edit_file", {"path": "f", **arguments})) == b"b"
