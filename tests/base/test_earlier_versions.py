"""A decision about lines, carried into the versions of a file that commits hold."""

import random

import pytest

from agentguard.base.earlier_versions import with_correction


@pytest.mark.parametrize("seed", range(3))
def test_a_correction_reaches_each_version_that_has_the_line_and_no_other(seed):
    choose = random.Random(seed)
    for _ in range(300):
        # Each line is added by one of three commits, or was there before them.
        commits = [choose.randrange(4) for _ in range(choose.randint(1, 12))]
        lines = [b"line %d\n" % at for at in range(len(commits))]
        at = choose.randrange(len(lines))
        edited = [*lines[:at], choose.choice([b"", b"mine\n", b"my\nlines\n"]), *lines[at + 1 :]]

        def after(commit, source, commits=commits):
            return b"".join(line for line, added in zip(source, commits, strict=True) if added <= commit)

        for commit in (1, 2, 3):
            found = with_correction(after(0, lines), after(commit, lines), after(3, lines), after(3, edited))
            assert found == after(commit, edited)
