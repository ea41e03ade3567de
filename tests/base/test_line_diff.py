"""How far two contents run together."""

import random
from itertools import takewhile
from operator import eq

import pytest

from agentguard.base.line_diff import shared_length


@pytest.mark.parametrize("length", [0, 1, 2047, 2048, 2049, 4096, 70_000, 200_000])
@pytest.mark.parametrize("rests", [(b"", b""), (b"\0a", b"\1a"), (b"\x80a", b"\0b"), (b"a", b"ab")])
def test_it_agrees_with_a_comparison_byte_by_byte(length, rests):
    common = random.Random(length).randbytes(length)
    old, new = (common + rest for rest in rests)
    wanted, most = sum(takewhile(bool, map(eq, old, new))), min(len(old), len(new))
    assert shared_length(old, new, most) == wanted
    assert shared_length(old[::-1], new[::-1], most, at_end=True) == wanted
    assert shared_length(b"x" + old, b"yz" + new, most, starts=(1, 2)) == wanted
    assert shared_length(old, new, length // 2) == length // 2
