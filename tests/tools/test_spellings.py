"""Text in older encodings, and names that are not what they look like."""

import os

import pytest

from tests.support import approve, populate, snapshot, write

OLDER = [
    ("cp1250", "Děkuji", "ň"),
    ("gbk", "中文", "你"),
    ("shift_jis", "表示", "ソ"),
    ("cp1252", "größe", "ñ"),
]
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


@pytest.mark.parametrize(("encoding", "word", "letter"), OLDER)
def test_an_older_encoding_is_not_guessed(guard, ws, encoding, word, letter):
    populate(ws, {"f": f"# {word}\nx = 1\n".encode(encoding)})
    read = guard.call("read_file", {"path": "f"})
    assert read.data["encoding"] == "unknown"
    refusals = [
        guard.call("edit_file", {"path": "f", "old": "1", "new": letter}),
        guard.call("edit_file", {"path": "f", "old": word, "new": "x"}),
    ]
    assert [result.error.code for result in refusals] == ["not_encodable", "no_match"]
    for result in (read, *refusals):
        assert "not UTF-8" in result.output and "`encoding`" in result.output
    guard.call("edit_file", {"path": "f", "old": "1", "new": "2"})
    approve(guard)
    assert (ws / "f").read_bytes() == f"# {word}\nx = 2\n".encode(encoding)


@pytest.mark.parametrize(("encoding", "word", "letter"), [*OLDER, ("utf-16-be", "日本", "ñ")])
def test_with_its_name_it_is_read_edited_and_written(guard, ws, encoding, word, letter):
    populate(ws, {"f": f"# {word}\r\n".encode(encoding)})
    named = {"path": "f", "encoding": encoding}
    assert guard.call("read_file", named).data["text"] == f"# {word}\r\n"
    guard.call("edit_file", {**named, "old": word, "new": word + letter})
    guard.call("write_file", {**named, "path": "new", "content": word})
    approve(guard)
    assert (ws / "f").read_bytes() == f"# {word}{letter}\r\n".encode(encoding)
    assert (ws / "new").read_bytes() == word.encode(encoding)


def test_a_letter_that_the_encoding_lacks_is_refused_and_the_file_can_be_converted(guard, ws):
    populate(ws, {"f": "Děkuji\r\n".encode("cp1250")})
    named = {"path": "f", "encoding": "cp1250"}
    assert guard.call("edit_file", {**named, "old": "i", "new": "ñ"}).error.code == "not_encodable"
    guard.call("read_file", named)
    assert write(guard, "f", "Děkuji ñ\n").error.code == "not_encodable"
    guard.call("write_file", {"path": "f", "content": "Děkuji ñ\n", "encoding": "utf-8"})
    approve(guard)
    assert (ws / "f").read_bytes() == "Děkuji ñ\r\n".encode()


def test_a_large_file_also_says_that_it_is_not_utf8(guard, ws):
    populate(ws, {"f": b"caf\xe9\n" * 1_000_000})
    assert "not UTF-8" in guard.call("read_file", {"path": "f", "limit": 1}).output
    assert guard.call("read_file", {"path": "f", "limit": 1, "encoding": "latin-1"}).data["text"] == "café\n"


@pytest.mark.parametrize("name", ["klingon", "rot13", "utf-7", "unicode_escape", "", "a\0"])
def test_what_is_no_encoding_is_refused(guard, name):
    result = guard.call("write_file", {"path": "f", "content": "x", "encoding": name})
    assert (result.error.code, result.plan) == ("invalid_arguments", None)


@pytest.mark.parametrize(("real", "asked"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_a_name_in_the_other_normal_form_finds_the_file_and_makes_no_twin(guard, ws, real, asked):
    populate(ws, {f"{real}/{real}.txt": "one", "loose": ""})
    path = f"{asked}/{asked}.txt"
    assert guard.call("read_file", {"path": path}).data["path"] == f"{real}/{real}.txt"
    write(guard, path, "two")
    write(guard, f"{asked}/gone", "")
    assert guard.call("discard_changes", {"path": f"{asked}/gone"}).status == "ok"
    guard.call("move_file", {"source": "loose", "destination": f"{asked}/moved"})
    approve(guard)
    assert sorted(snapshot(ws)) == [real, f"{real}/{real}.txt", f"{real}/moved"]
    assert (ws / real / f"{real}.txt").read_text() == "two"


def test_the_exact_spelling_comes_first(guard, ws):
    populate(ws, {COMPOSED: "composed", DECOMPOSED: "decomposed"})
    texts = [guard.call("read_file", {"path": name}).data["text"] for name in (COMPOSED, DECOMPOSED)]
    assert texts == ["composed", "decomposed"]


def test_the_other_form_is_no_way_round_a_rule(make_guard, ws, tmp_path):
    populate(tmp_path, {f"ws/{DECOMPOSED}/key": "secret", "outside/key": "decoy"})
    os.symlink(tmp_path / "outside", ws / f"{DECOMPOSED}-link")
    assert make_guard().call("read_file", {"path": f"{COMPOSED}/key"}).data["text"] == "secret"
    guard = make_guard(f'[paths]\nhidden = ["{COMPOSED}/"]')
    paths = [f"{COMPOSED}/key", f"{DECOMPOSED}/key", f"{COMPOSED}-link/key"]
    codes = [guard.call("read_file", {"path": path}).error.code for path in paths]
    assert codes == ["hidden_path", "hidden_path", "outside_workspace"]


def test_a_look_alike_space_gets_the_real_name(guard, ws):
    populate(ws, {"my\u00a0notes.txt": ""})
    assert "did you mean my\\xa0notes.txt?" in guard.call("read_file", {"path": "my notes.txt"}).output


@pytest.mark.parametrize(
    ("path", "glob", "found"),
    [
        (".", "app/[id]/page.tsx", ["[id]"]),
        (".", "app/[id]/*.tsx", ["[id]"]),
        ("app", "[id]/page.tsx", ["[id]"]),
        ("app/[id]", "app/[id]/*", ["[id]"]),
        (".", "app/[cd]/*", ["d"]),
        (".", "**/[id]/page.tsx", ["[id]", "d"]),
    ],
)
def test_in_a_glob_a_name_that_exists_means_itself(guard, ws, path, glob, found):
    populate(ws, {"app/[id]/page.tsx": "x", "app/d/page.tsx": "x"})
    matches = guard.call("search_files", {"pattern": "x", "path": path, "glob": glob}).data["matches"]
    assert [match["path"] for match in matches] == [f"app/{name}/page.tsx" for name in found]
