"""A tool's `glob` argument: a path pattern, with `{a,b}` too."""

import re
from typing import NamedTuple

from agentguard.core.policy.paths import PathRules
from agentguard.errors import Invalid

_MOST_ALTERNATIVES = 256
_BRACES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")
_SYNTAX_OF_A_LIST = re.compile(r"^[#!]|(?<!\\) \Z")  # in a glob these are plain characters


class Glob(NamedTuple):
    rules: PathRules
    negated: bool


def parse_glob(glob: str, base: str) -> Glob:
    """An anchored glob may start at the prefix `base` or at the workspace's root."""
    waiting, done = [re.sub(r"^\./", "/", glob.removeprefix("!"))], []
    while waiting:
        one = waiting.pop()
        if braces := _BRACES.search(one):
            waiting += [one[: braces.start()] + word + one[braces.end() :] for word in braces[1].split(",")]
        else:
            done += [one, one[len(base) - 1 :]] if base and one.startswith(base) else [one]
        if len(waiting) + len(done) > _MOST_ALTERNATIVES:
            message = f"the glob has more than {_MOST_ALTERNATIVES} alternatives"
            raise Invalid("limit_exceeded", message, "use fewer braces.")
    return Glob(PathRules(_SYNTAX_OF_A_LIST.sub(r"\\\g<0>", one) for one in done), glob.startswith("!"))
