"""Globs and .gitignore files, matched against all of a folder's names at once."""

import re
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import NamedTuple

from agentguard.core.policy.paths import PathRules, name_regex
from agentguard.errors import Invalid

_MOST_ALTERNATIVES = 256
_BRACES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")


class Patterns(NamedTuple):
    """Patterns that all take names in, or all leave them out. Anchored ones start at the prefix `base`."""

    base: str
    negated: bool
    by_name: re.Pattern[str] | None
    by_path: PathRules | None

    def matching(self, prefix: str, names: Collection[str]) -> set[str]:
        """A folder's name, like `prefix`, ends in a slash."""
        found = set(filter(self.by_name.fullmatch, names)) if self.by_name else set()
        if self.by_path:
            inner, matches = prefix[len(self.base) :], self.by_path.matches_name
            found.update(name for name in names if matches(inner + name.rstrip("/"), name[-1] == "/"))
        return found


def parse_ignore_file(content: str, base: str) -> list[Patterns]:
    """In the file's order: a later one overrides."""
    lines = [_trimmed(line.removesuffix("\r")) for line in content.removeprefix("\ufeff").split("\n")]
    runs = groupby((line for line in lines if line and line[0] != "#"), lambda line: line[0] == "!")
    return [_compile([line[negated:] for line in run], base, negated) for negated, run in runs]


def parse_glob(glob: str, base: str) -> Patterns:
    """With `{a,b}` too. An anchored glob may start at `base` or at the workspace's root."""
    negated = glob.startswith("!")
    waiting, done = [glob[negated:].replace("./", "/", glob.startswith("./", negated))], []
    while waiting:
        one = waiting.pop()
        if braces := _BRACES.search(one):
            waiting += [one[: braces.start()] + word + one[braces.end() :] for word in braces[1].split(",")]
        else:
            done += [one, one[len(base) - 1 :]] if base and one.startswith(base) else [one]
        if len(waiting) + len(done) > _MOST_ALTERNATIVES:
            message = f"the glob has more than {_MOST_ALTERNATIVES} alternatives"
            raise Invalid("limit_exceeded", message, "use fewer braces.")
    return _compile(done, base, negated)


def _trimmed(line: str) -> str:
    bare = line.rstrip(" ")
    return line[: len(bare) + (len(bare) - len(bare.rstrip("\\"))) % 2]  # an escaped space stays


def _compile(patterns: Iterable[str], base: str, negated: bool) -> Patterns:
    names: list[str] = []
    paths: list[str] = []
    for pattern in patterns:
        body = pattern.removesuffix("/")
        if "/" in body.removeprefix("**/"):
            paths.append("/" + pattern.removeprefix("/"))
        else:
            names.append(name_regex(body.removeprefix("**/")) + ("/?" if body == pattern else "/"))
    by_name = re.compile("|".join(names)) if names else None
    return Patterns(base, negated, by_name, PathRules(paths) if paths else None)
