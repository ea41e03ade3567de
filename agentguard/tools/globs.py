"""A tool's `glob` argument: a path pattern, with `{a,b}` too."""

import re
from contextlib import suppress
from typing import NamedTuple

from agentguard.core.files import View, parents, path_fault
from agentguard.core.policy.paths import PathRules, also_as_spelt, escape
from agentguard.errors import Invalid

_MOST_ALTERNATIVES = 256
_BRACES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")
_SYNTAX_OF_A_LIST = re.compile(r"^[#!]|(?<!\\) \Z")  # in a glob these are plain characters


class Glob(NamedTuple):
    rules: PathRules
    negated: bool


def parse_glob(view: View, glob: str, base: str) -> Glob:
    """An anchored glob may start at the prefix `base` or at the workspace's root."""
    waiting, done = [_as_spelt(view, re.sub(r"^\./", "/", glob.removeprefix("!")), base)], []
    while waiting:
        one = waiting.pop()
        if braces := _BRACES.search(one):
            waiting += [one[: braces.start()] + word + one[braces.end() :] for word in braces[1].split(",")]
        else:
            done.append(one)
            done += {
                one[len(prefix) - 1 :] for prefix in (base, escape(base)) if base and one.startswith(prefix)
            }
        if len(waiting) + len(done) > _MOST_ALTERNATIVES:
            message = f"the glob has more than {_MOST_ALTERNATIVES} alternatives"
            raise Invalid("limit_exceeded", message, "use fewer braces.")
    patterns = [_SYNTAX_OF_A_LIST.sub(r"\\\g<0>", one) for one in done]
    return Glob(PathRules(also_as_spelt(patterns)), glob.startswith("!"))


def _as_spelt(view: View, glob: str, base: str) -> str:
    """As much of its start as is the name of something means that, and is no pattern."""
    for start in [glob, *parents(glob)]:
        paths = {base + start.lstrip("/"), start.lstrip("/")}
        with suppress(OSError):
            if re.search(r"[*?[{]", start) and any(
                not path_fault(path) and view.stat(path) for path in paths
            ):
                return escape(start).replace("{", "\\{") + glob[len(start) :]
    return glob
