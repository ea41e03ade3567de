import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.base import markers
from agentguard.base.earlier_versions import with_resolution, without_cut
from agentguard.base.merge import merge3
from tests.base.test_merge import lines

LINES = st.lists(st.sampled_from(["a", "b", "é", "", "=======", "<<<<<<< mine", ">>>>>>>"]), max_size=8)


@given(
    sides=st.tuples(LINES, LINES),
    last_ends=st.tuples(st.booleans(), st.booleans()),
    end=st.sampled_from(["\n", "\r\n"]),
    codec=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_both_sides_come_back_byte_for_byte(sides, last_ends, end, codec):
    texts = (end.join(["top", *lines]) + end * ends for lines, ends in zip(sides, last_ends, strict=True))
    both = markers.Sides(*(text.encode(codec) for text in texts))
    data, width = markers.mark(both)
    assert markers.sides_of(data, width) == both
    assert markers.is_marked(data, width) == (both.mine != both.plan)
    assert not any(markers.is_marked(side, width) for side in both)


def test_the_markers_are_gits(tmp_path):
    versions = {"mine": b"a\nmine\nc\n", "base": b"a\nb\nc\n", "plan": b"a\nplan\nc\n"}
    for name, data in versions.items():
        (tmp_path / name).write_bytes(data)
    by_git = subprocess.run(["git", "merge-file", "-p", *versions], cwd=tmp_path, capture_output=True).stdout
    assert markers.mark(markers.Sides(versions["mine"], versions["plan"])) == (by_git, 7)


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("abcde", "Xbcde", "YbcdZ", "XbcdZ"),
        ("abcde", "aXe", "aYcZe", "aXe"),
        ("abcde", "aXcYe", "aZe", "aXcYe"),
    ],
)
def test_one_side_can_win_where_they_overlap(base, ours, theirs, merged):
    assert merge3(lines(base), lines(ours), lines(theirs), ours_win=True) == lines(merged)


@pytest.mark.parametrize(
    ("version", "expected"),
    [("abcdefg", "abcdefg"), ("AbcXefg", "Abcdefg"), ("abcYefG", "abcdefG"), ("aXbcdefg", "abcdefg")],
)
def test_a_cut_takes_earlier_drafts_of_its_lines_and_nothing_else(version, expected):
    assert without_cut(lines("abcdefg"), lines(version), lines("AbcXefG"), lines("AbcdefG")) == lines(
        expected
    )


@pytest.mark.parametrize(
    ("version", "resolved", "expected"),
    [
        ("AbcM", "AbcMP", "AbcM"),  # from before the clash
        ("AbcP", "AbcMP", "AbcMP"),
        ("AbcP", "AbcPM", "AbcPM"),
        ("AbcP", "XYcMP", "AbcMP"),  # what else was edited stays out
    ],
)
def test_a_resolution_goes_where_a_version_clashed(version, resolved, expected):
    assert with_resolution(lines("abcM"), lines(version), lines("abc"), lines(resolved)) == lines(expected)


def code(text):
    """A dot stands for a blank line."""
    return lines(text).replace(b".", b"")


@pytest.mark.parametrize(
    ("earlier", "mine", "plan"),
    [("axb", "ax.MN.Ob", "aP.b"), ("a..xyz..b", "a....b", "a....P.yz..b"), ("axyb", "a.yb", "a.Pb")],
)
def test_a_resolution_is_not_misled_by_repeated_lines(earlier, mine, plan):
    assert with_resolution(code(mine), code(plan), code(earlier), code(mine)) == code(mine)


def test_a_cut_leaves_the_other_hunk_alone_however_its_lines_are_aligned():
    base, whole, left = code("a.bcd}e"), code("a}..bcdXe"), code("a}..bcd}e")
    assert without_cut(base, left, whole, left) == left
