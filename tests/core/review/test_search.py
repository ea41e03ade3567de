"""A search finds each line that holds its text, under the number that the diff gives it."""

import pytest

from agentguard.core.files import Blobs, Change, Entry
from agentguard.core.review.content import PIECE
from agentguard.core.review.search import search


@pytest.fixture
def found(tmp_path):
    blobs = Blobs(str(tmp_path / "blobs"))

    def found(old, new, wanted):
        sides = [data and Entry("file", 0o644, blobs.put(data), len(data)) for data in (old, new)]
        return [(it.mark, it.line, it.excerpt[1]) for it in search([Change("a", *sides)], blobs, wanted)]

    return found


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_added_unchanged_and_removed_lines_in_any_case(found, encoding, end):
    old = ["\u0130 caf\xe9", "first filler", "CAF\xc9 caf\xe9", "second filler", "the end"]
    new = ["\u0130 caf\xe9", "first filler", "second filler", "the end", "Caf\xe9"]
    sides = [(end.join(lines) + end).encode(encoding) for lines in (old, new)]
    assert found(*sides, "caf\xe9") == [(" ", 1, "caf\xe9"), ("+", 5, "Caf\xe9"), ("-", 3, "CAF\xc9")]


def test_a_match_across_two_pieces_of_a_long_line(found):
    data = b"x" * (PIECE - 3) + b"needle" + b"x" * PIECE + b"needle\nhay\nneedle"
    assert found(None, data, "needle") == [("+", 1, "needle"), ("+", 3, "needle")]
