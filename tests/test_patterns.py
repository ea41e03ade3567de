import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{[0-9,]+\})\+")


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, as in Debian 12, matches those wrongly. An atomic group does the same job."""
    assert POSSESSIVE_GROUP.search("(?:a|bc)*+")
    files = [*ROOT.glob("agentguard/**/*.py"), *ROOT.glob("policies/**/*.toml")]
    assert [file.name for file in files if POSSESSIVE_GROUP.search(file.read_text())] == []
