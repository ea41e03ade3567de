"""No way of showing a change loses a part of it."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.core.review.diff import diff_bytes
from agentguard.web import colour, lines, notebook

TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- a/x\n", "++ b/x\n", "@@\n", "c"]), max_size=30).map(
    "".join
)


@pytest.fixture(scope="module")
def lexer():
    with closing(colour.Lexer()) as lexer:
        yield lexer


@given(TEXTS, TEXTS)
def test_each_line_of_a_diff_is_shown_once_a_side_under_its_number(old, new):
    diff = diff_bytes("x", old.encode(), new.encode())
    shown = lines.of_text(diff)
    assert [it.kind + it.text for it in shown if len(it.kind) == 1] == [
        line for line in diff.split("\n")[3:-1] if not line.startswith("@@")
    ]
    for line in (it for it in shown if it.kind != "hunk"):
        for number, text in ((line.old, old), (line.new, new)):
            assert not number or text.split("\n")[number - 1] == line.text
    rows = lines.side_by_side(shown)
    assert sorted(at for row in rows for at in set(row) - {None}) == list(range(len(shown)))


@given(
    st.lists(st.text("a1 '\"#<(\\\té😀", max_size=20), max_size=6),
    st.sampled_from(["a.py", "a.html", "a.md"]),
)
def test_colour_changes_no_text(lexer, texts, name):
    for text, colours in zip(texts, lexer.colours(name, texts), strict=True):
        assert "".join(piece for piece, _, _ in colour.pieces(text, colours, [(1, 3)])) == text


@pytest.mark.slow
def test_a_lexer_that_runs_too_long_is_stopped_and_the_next_file_has_colour(lexer):
    endless = lexer.colours("a.py", ["x = [1, 2]"] * 300_000)
    assert endless[0] and not endless[-1]
    assert lexer.colours("a.py", ["def"]) == [[[0, "keyword"]]]


def book(**cell):
    cells = [{"cell_type": "code", "source": ["a\n", "b"], "outputs": [], "metadata": {}} | cell]
    return json.dumps({"cells": cells, "metadata": {"kernel": "python"}}, indent=1).encode()


@pytest.mark.parametrize(
    ("new", "shown"),
    [
        (book(source=["a\n", "c"]), "c"),
        (book(source=["a\n", "b\n"]), ""),
        (book(source="a\nb"), "one string"),
        (book(source=["a", "\nb"]), '"\\nb"'),
        (book(source=["a\n", "b\u202e"]), "b\\u202e"),
        (book(cell_type="raw"), "raw"),
        (book(metadata={"hidden": True}), "hidden"),
        (book(outputs=[{"data": {"text/html": "<script>"}}]), "<script>"),
        (book(outputs=[{"data": {"image/png": "no picture"}}]), "no picture"),
        (book().replace(b"python", b"other"), "other"),
        (book() + b"\n", "layout"),
    ],
)
def test_the_view_by_cell_shows_any_change(new, shown):
    assert any(shown in line.text for line in notebook.by_cell(book(), new) if line.kind == "+")


@pytest.mark.parametrize(
    "new",
    [
        book().replace(b'"outputs"', b'"source": ["first"], "outputs"'),
        book() + b" ",
        b"[]",
        b"\xff",
        b'{"cells": [1]}',
    ],
)
def test_a_notebook_that_its_cells_would_not_tell_whole_has_no_such_view(new):
    assert notebook.by_cell(book(), new) is None
