import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.base.merge import merge3


def lines(letters):
    return "".join(f"{letter}\n" for letter in letters).encode()


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("abcde", "Abcde", "abcdE", "AbcdE"),
        ("abc", "aBc", "abC", "aBC"),
        ("abc", "aBc", "abxc", "aBxc"),
        ("abcd", "aBcd", "aBcD", "aBcD"),
        ("abcd", "acd", "abd", "ad"),
        ("abbbcde", "abbcde", "abbcdE", "abbcdE"),
        ("abc", "aXc", "aYc", None),
        ("abc", "ac", "aBc", None),
        ("ab", "axb", "ayb", None),
        ("abcd", "ad", "abxcd", None),
        ("abc", "abxc", "aBxc", None),
        ("", "x", "y", None),
    ],
)
def test_separate_changes_merge_and_overlaps_do_not(base, ours, theirs, merged):
    for one, other in ((ours, theirs), (theirs, ours)):
        assert merge3(lines(base), lines(one), lines(other)) == (merged and lines(merged))


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(["ours", "theirs", "both"]), st.integers(0, 2), st.integers(0, 2))))
def test_changes_with_a_line_between_them_all_survive(edits):
    versions = {"base": b"", "ours": b"", "theirs": b"", "both": b""}
    for index, (who, removed, added) in enumerate(edits):
        old, new = (
            lines(f"{word}{index}.{n}" for n in range(size)) for word, size in (("o", removed), ("n", added))
        )
        for name in versions:
            changed = name != "base" and (who == name or "both" in (who, name))
            versions[name] += (new if changed else old) + b"kept %d\n" % index
    assert merge3(versions["base"], versions["ours"], versions["theirs"]) == versions["both"]


@settings(max_examples=300)
@given(*[st.text("abc", max_size=8).map(lines)] * 3)
def test_the_order_of_the_sides_does_not_matter(base, ours, theirs):
    assert merge3(base, ours, theirs) == merge3(base, theirs, ours)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_form_of_the_file_is_kept(encoding, end):
    base, ours, theirs, merged = (end.join(word).encode(encoding) for word in ("aéc", "Aéc", "aéC", "AéC"))
    assert merge3(base, ours, theirs) == merged


def test_converting_line_ends_overlaps_nothing():
    assert merge3(b"a\nb\n", b"a\nB\n", b"a\r\nb\r\n") == b"a\r\nB\r\n"


def test_two_lines_are_never_run_together():
    assert merge3(b"a\nb\n", b"a\nb", b"a\nb\nc\n") is None


def test_a_binary_merges_only_if_one_side_left_it():
    assert merge3(b"\0\na\nb\n", b"\0\nA\nb\n", b"\0\na\nB\n") is None
    assert merge3(b"\0a", b"\0a", b"\0b") == b"\0b"


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a\nb\n", "x\na\nb\n", "\ufeffa\nb\n", "\ufeffx\na\nb\n"),
        ("\ufeffa\nb\n", "\ufeffA\nb\n", "a\nb\n", "A\nb\n"),
        ("caf\udce9\nb\n", "caf\udce9\nB\n", "café\nb\n", "café\nB\n"),
        ("caf\udce9\nb\n", "caf\udce9\nth\udce9\n", "café\nb\n", None),
    ],
    ids=range(4),
)
def test_a_merge_never_strands_a_bom_or_mixes_encodings(base, ours, theirs, merged):
    base, ours, theirs, merged = (
        it and it.encode(errors="surrogateescape") for it in (base, ours, theirs, merged)
    )
    assert merge3(base, ours, theirs) == merge3(base, theirs, ours) == merged
