import os
import re
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentguard.tools import source
from agentguard.tools.search import MOST_ENTRIES, MOST_MATCHES
from tests.support import git, need, populate
from tests.sweeps import rounds

TOKEN = "ghp_" + "a1B2c3" * 6
TREE = ["a.py", "b.ts", "src/c.py", "src/d.tsx", "src/deep/e.py"]


def listed(guard, **arguments):
    return [entry["path"] for entry in guard.call("list_files", arguments).data["entries"]]


def search(guard, pattern, **more):
    return guard.call("search_files", {"pattern": pattern, **more})


def hits(guard, pattern, **more):
    return [(match["path"], match["line"]) for match in search(guard, pattern, **more).data["matches"]]


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        ({}, "a.py b.ts src src/c.py src/d.tsx src/deep src/deep/e.py"),
        ({"depth": 1}, "a.py b.ts src"),
        ({"path": "src", "depth": 1}, "src/c.py src/d.tsx src/deep"),
        ({"path": "a.py"}, "a.py"),
        ({"glob": "*.py"}, "a.py src/c.py src/deep/e.py"),
        ({"glob": "**/*.py", "depth": 2}, "a.py src/c.py"),
        ({"glob": "./*.py"}, "a.py"),
        ({"glob": "src/*.py"}, "src/c.py"),
        ({"glob": "src/**/*.py"}, "src/c.py src/deep/e.py"),
        ({"glob": "src/*.py", "path": "src"}, "src/c.py"),
        ({"glob": "deep/*", "path": "src"}, "src/deep/e.py"),
        ({"glob": "*.{ts,tsx}"}, "b.ts src/d.tsx"),
        ({"glob": "*/"}, "src src/deep"),
        ({"glob": "!src"}, "a.py b.ts"),
    ],
)
def test_listing_by_path_glob_and_depth(guard, ws, arguments, paths):
    populate(ws, dict.fromkeys(TREE, ""))
    assert listed(guard, **arguments) == paths.split()


def test_a_long_listing_is_cut_and_says_so(guard, ws):
    populate(ws, {f"d/{n}": "" for n in range(MOST_ENTRIES + 1)})
    overview, full = guard.call("list_files"), guard.call("list_files", {"path": "d"})
    assert overview.data == {"entries": [{"path": "d", "type": "dir"}], "truncated": True}
    assert len(full.data["entries"]) == MOST_ENTRIES
    assert "Truncated" in overview.output
    assert "Truncated" in full.output


def test_a_name_cannot_forge_a_row(guard, ws):
    populate(ws, {"a\nb\x1b": "needle"})
    assert "a\\nb\\x1b" in guard.call("list_files").output
    assert "a\\nb\\x1b:1:needle" in search(guard, "needle").output


def test_both_see_the_plan_and_no_hidden_file(guard, ws):
    populate(ws, dict.fromkeys(["edited", "gone", "d/old", "kept", ".env"], "needle"))
    guard.call("edit_file", {"path": "edited", "old": "needle", "new": "hay\nneedle"})
    guard.call("delete_file", {"path": "gone"})
    guard.call("move_file", {"source": "d", "destination": "e"})
    assert listed(guard) == ["e", "e/old", "edited", "kept"]
    assert hits(guard, "needle") == [("e/old", 1), ("edited", 2), ("kept", 1)]
    assert listed(guard, glob=".env") == hits(guard, "needle", glob=".env") == []


RULES = [
    "*.log",
    "!keep.log",
    "/a",
    "a/",
    "!a",
    "b/*",
    "!b/a/",
    "**/b/x",
    "a/**",
    "*",
    "!*/",
    "[x-y]",
    "#x",
    "x ",
    "?",
]
FILES = ["x", "y.log", "keep.log", "a/x", "a/keep.log", "a/b/x", "a/a/y", "b/x", "b/a/x", "b/a/z.log", "#x"]
ignore_files = st.lists(st.sampled_from(RULES), max_size=4)


@settings(suppress_health_check=list(HealthCheck), max_examples=rounds(120))
@given(ignore_files, ignore_files, ignore_files, st.sampled_from(["\n", "\r\n"]))
def test_what_is_left_out_is_what_git_ignores(guard, ws, top, nested, exclude, end):
    if not (ws / ".git").exists():
        git(ws, "init", "-q")
        populate(ws, dict.fromkeys(FILES, ""))
    rules = {".gitignore": top, "a/.gitignore": nested, ".git/info/exclude": exclude}
    populate(ws, {name: end.join(lines) for name, lines in rules.items()})
    expected = git(ws, "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard").split()
    assert sorted(path for path in listed(guard) if (ws / path).is_file()) == sorted(expected)
    if inner := [path for path in expected if path.startswith("a/")]:
        assert sorted(path for path in listed(guard, path="a") if (ws / path).is_file()) == sorted(inner)


def test_an_ignored_path_is_searched_when_asked_for(guard, ws):
    populate(ws, {".gitignore": "vendor/\n*.log", "vendor/lib/a.log": "needle", "b.log": "needle"})
    assert "2 git-ignored paths" in search(guard, "needle").output
    assert hits(guard, "needle") == []
    assert hits(guard, "needle", path="vendor/lib") == [("vendor/lib/a.log", 1)]
    assert hits(guard, "needle", path="b.log") == [("b.log", 1)]


def test_text_in_any_form_is_searched_and_nothing_else(guard, ws):
    forms = {name: "x\ncafé\n".encode(name) for name in ("utf-16", "utf-8", "utf-8-sig")}
    forms |= {"with-cr": "x\rcafé\r", "with-crlf": "x\r\ncafé\r\n", "with-padding": "x" * 70_000 + "\ncafé"}
    populate(ws, forms | {"binary": "\0\1\ncafé\n", "late-binary": "café\n" * 20_000 + "\0"})
    os.mkfifo(ws / "pipe")
    assert hits(guard, "(?i)^CAFÉ$") == [(name, 2) for name in forms]


@pytest.mark.parametrize("streamed", [False, True])
@settings(suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.text("ab \n", max_size=20), min_size=3, max_size=3),
    st.sampled_from(["a", "^a", "b$", "^$", r"a\s+b", "a[^a]b", r"\Ab", r"a\Z", "x*", r"\bab?\b"]),
)
def test_matches_are_those_of_a_line_by_line_search(guard, ws, monkeypatch, streamed, contents, pattern):
    if streamed:
        monkeypatch.setattr(source, "WHOLE_BYTES", 0)
        monkeypatch.setattr(source, "_CHUNK", 4)
    files = dict(zip("xyz", contents, strict=True))
    populate(ws, files)
    assert hits(guard, pattern) == [
        (name, number)
        for name, content in files.items()
        for number, line in enumerate(content.splitlines(), 1)
        if re.search(pattern, line)
    ]


@pytest.mark.parametrize("padding", [50_000, (5 << 18) - 3, 3 << 20])
def test_a_long_line_gives_a_marked_window_and_the_search_goes_on(guard, ws, padding):
    populate(ws, {"a": "x" * padding + "needle" + "y" * (4 * padding) + "\nneedle\n", "b": "needle"})
    result = search(guard, "needle")
    first, *others = result.data["matches"]
    assert first["clipped"]
    assert "xneedley" in first["text"]
    assert [(match["path"], match["line"], match["clipped"]) for match in others] == [
        ("a", 2, False),
        ("b", 1, False),
    ]
    assert "[line clipped]" in result.output
    assert len(result.output) < 1000


def test_output_is_capped_by_lines_and_by_size(guard, ws):
    populate(ws, {"many": "a\n" * 999, "long/" * 40 + "name": ("b" * 299 + "\n") * 199})
    many, large = search(guard, "a"), search(guard, "b")
    assert len(many.data["matches"]) == MOST_MATCHES
    assert len(large.data["matches"]) < 199
    assert many.data["truncated"]
    assert "Truncated" in large.output


def test_a_secret_can_be_neither_seen_nor_guessed_at(guard, ws):
    populate(ws, {"a": f"key = {TOKEN} {'-' * 180} end", "b": "key = ghp_a1"})
    assert hits(guard, "ghp_a1") == [("b", 1)]
    assert hits(guard, "end") == [("a", 1)]
    assert "B2c3" not in str(search(guard, "end"))


def test_patterns_that_backtrack_elsewhere_finish(guard, ws):
    populate(ws, {"a" * 200: "a" * 50_000 + "!", ".gitignore": "*a" * 30 + "b"})
    assert hits(guard, "(a+)+$") == []
    assert listed(guard, glob="*a" * 30 + "c") == []


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"pattern": "f("}, "invalid_pattern"),
        ({"pattern": "*.py"}, "invalid_pattern"),
        ({"pattern": "(?<=a)b"}, "invalid_pattern"),
        ({"pattern": "\udce9"}, "invalid_pattern"),
        ({"pattern": ""}, "invalid_pattern"),
        ({"pattern": "a" * 5000}, "limit_exceeded"),
        ({"pattern": "a", "glob": "{a,b}" * 40}, "limit_exceeded"),
        ({"pattern": "a", "path": "nowhere"}, "not_found"),
    ],
)
def test_a_bad_search_is_refused(guard, arguments, code):
    assert guard.call("search_files", arguments).error.code == code


@settings(suppress_health_check=list(HealthCheck), max_examples=rounds(200))
@given(st.text("a*?[]!^-\\/{},.:# ", max_size=8))
def test_any_glob_is_answered(guard, ws, glob):
    populate(ws, {"a/a": "", ".gitignore": glob[::-1]})
    assert set(listed(guard, glob=glob)) <= {"a", "a/a", ".gitignore"}


def rows(result):
    return result.output.split("\n")[2:-1]


def oracle(ws, *argv):
    return subprocess.run(argv, cwd=ws, capture_output=True, text=True, check=False).stdout.splitlines()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=rounds(40))
@given(
    st.lists(
        st.lists(st.sampled_from(["hit\n", "hay\n", "hay\n", "\n", "é"]), max_size=20), min_size=3, max_size=3
    ),
    st.integers(1, 4),
    st.booleans(),
)
def test_context_and_file_names_are_those_of_grep_and_rg(guard, ws, contents, around, streamed):
    need("grep", "rg")
    files = dict(zip(["a", "d/b", "e"], map("".join, contents), strict=True))
    populate(ws, files)
    with pytest.MonkeyPatch.context() as patch:
        if streamed:
            patch.setattr(source, "WHOLE_BYTES", 0)
            patch.setattr(source, "_CHUNK", 7)
        lines, names = search(guard, "hit", context=around), search(guard, "hit", files_only=True, context=2)
    for program in (["grep"], ["rg", "--sort=path"]):
        assert rows(lines) == oracle(ws, *program, "-Hn", f"-C{around}", "hit", *files)
        assert rows(names) == names.data["files"] == oracle(ws, *program, "-l", "hit", *files)
    assert [f"{it['path']}-{it['line']}-{it['text']}" for it in lines.data["context"]] == [
        row for row in rows(lines) if ":" not in row and row != "--"
    ]
    assert lines.data["matches"] == search(guard, "hit").data["matches"]


def test_context_comes_from_the_plan_masked_and_clipped(guard, ws):
    populate(ws, {"f": f"{'x' * 290}{TOKEN}\r\nhit\r\nold\r\n"})
    guard.call("edit_file", {"path": "f", "old": "old", "new": "new"})
    assert rows(search(guard, "hit", context=1)) == [
        f"f-1-{'x' * 290}[REDACTED: [line clipped]",
        "f:2:hit",
        "f-3-new",
    ]
    assert search(guard, "ghp_a", files_only=True).data["files"] == []


def test_a_cut_leaves_no_context_without_its_match(guard, ws):
    populate(ws, {"f": "before\nhit\nafter\nhay\n" * 300, "wide": f"{'x' * 400}\n" * 300 + "end\n"})
    result = search(guard, "hit", context=1)
    assert (len(result.data["matches"]), result.data["truncated"]) == (MOST_MATCHES, True)
    assert rows(result)[-1] == "f-799-after"
    assert hits(guard, "end", context=200) == [("wide", 301)]


@pytest.mark.parametrize("around", [-1, 201])
def test_context_has_bounds(guard, around):
    assert search(guard, "hit", context=around).error.code == "invalid_arguments"


def test_file_names_are_not_held_to_the_limit_on_lines(guard, ws):
    populate(ws, {f"{n:04}": "hit\n" * 3 for n in range(MOST_ENTRIES + 1)})
    result = search(guard, "hit", files_only=True)
    assert (len(result.data["files"]), result.data["truncated"]) == (MOST_ENTRIES, True)
    assert "Truncated" in result.output
