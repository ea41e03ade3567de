"""The one dialect of path patterns, gitignore's: for the policy, .gitignore files, globs and `--only`.

Rules that refuse must match as git does, in linear time, on every call. pathspec does not: with it `!folder/`
takes the folder's files out of a list, a line feed in a name ends a match, and each start costs 25 ms more.
"""

import re
from collections.abc import Collection, Iterable
from itertools import accumulate
from unicodedata import normalize

_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_PIECE = re.compile(r"\\.|\[[!^]?+\]?+(?>(?:\[:[a-z]+:\]|\\.|[^]\\])*)\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)


def _bracket(piece: str) -> str:
    negation = "^" if piece[1] in "!^" else ""
    members = ""
    for name, low, high in _MEMBER.findall(piece[1 + len(negation) : -1]):
        if name:
            members += _CLASSES.get(name, "")
        else:
            members += re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"(?!/)[{negation}{members}]" if members else "(?!)"


def _join_gaps(runs: list[str], gap: str) -> str:
    # Taking each middle run at its first place and never going back keeps `*a*a*a*b` linear.
    if len(runs) == 1:
        return runs[0]
    return runs[0] + "".join(f"(?>{gap}*?{run})" for run in runs[1:-1]) + f"{gap}*{runs[-1]}"


def name_regex(glob: str) -> str:
    """The expression for one name's `*`, `?`, `[...]` and backslash escapes."""
    runs = [""]
    for piece in _PIECE.findall(glob):
        if piece == "*":
            runs.append("")
        elif piece == "?":
            runs[-1] += "[^/]"
        elif piece[0] == "[" and len(piece) > 1:
            runs[-1] += _bracket(piece)
        else:
            runs[-1] += re.escape(piece[-1])
    return _join_gaps(runs, "[^/]")


def escape(path: str) -> str:
    """The pattern that matches this text and no other."""
    return re.sub(r"[][*?\\ #!]", r"\\\g<0>", path)


def also_as_spelt(patterns: Iterable[str]) -> list[str]:
    """For rules that refuse: `app/[id]` covers the folder of that name too, and an accent its other form."""
    found: list[str] = []
    for pattern in patterns:
        forms = [pattern]
        if not pattern.startswith("!"):
            forms += [normalize("NFC", pattern), normalize("NFD", pattern)]
            forms += [re.sub(r"(?<!\\)\[", r"\\[", form) for form in forms]
        found += dict.fromkeys(forms)
    return found


def is_well_formed(glob: str) -> bool:
    """A backslash at the end, or a range that runs backwards, is a slip: it cannot mean what it says."""
    pieces = _PIECE.findall(glob)
    members = [member for piece in pieces if piece[0] == "[" for member in _MEMBER.findall(piece[1:-1])]
    return "\\" not in pieces and not any(high and high < low for _, low, high in members)


def _path_regex(names: list[str]) -> str:
    runs = [""]
    for name in [*names, "*"] if names[-1] == "**" else names:
        if name == "**":
            runs.append("")
        else:
            runs[-1] += f"(?=[^/]){name_regex(name)}/"
    return _join_gaps(runs, "(?:[^/]+/)").removesuffix("/")


def _trimmed(pattern: str) -> str:
    """Without the spaces at its end, but for one that is escaped."""
    bare = pattern.rstrip(" ")
    backslashes = len(bare) - len(bare.rstrip("\\"))
    return pattern[: len(bare) + backslashes % 2]


def _number(hit: re.Match[str] | None) -> int:
    return int(str(hit.lastgroup)[1:]) if hit else 0


def _from_top(folder: str) -> Iterable[str]:
    return accumulate(folder.split("/"), "{}/{}".format) if folder else ()


class PathRules:
    """The last pattern that matches decides."""

    def __init__(self, patterns: Iterable[str], fold: bool = False) -> None:
        self._flags = re.IGNORECASE if fold else re.NOFLAG
        self._includes = [False]  # by a pattern's number, from 1; 0 stands for no match
        self._anchored: list[list[str]] = []
        by_name: list[str] = []
        by_path: list[str] = []
        for pattern in map(_trimmed, patterns):
            include = not pattern.startswith("!")
            body = pattern.removeprefix("!").removesuffix("/")
            if not body or pattern.startswith("#"):
                continue
            # A folder is tested with a slash at its end. The empty group tells which pattern hit.
            ending = ("/" if pattern.endswith("/") else "/?") + rf"\Z(?P<p{len(self._includes)}>)"
            self._includes.append(include)
            if "/" not in (name := body.removeprefix("**/")):
                by_name.append(_path_regex([name]) + ending)
                continue
            names = body.removeprefix("/").split("/")
            by_path.append(_path_regex(names) + ending)
            if include:
                self._anchored.append(names)
        self._last_folder = "", False  # with its verdict: paths mostly come a folder at a time
        self._by_name = re.compile("|".join(reversed(by_name)) or "(?!)", self._flags).match
        self._by_path = re.compile("|".join(reversed(by_path)), self._flags).match if by_path else None

    def __bool__(self) -> bool:
        return any(self._includes)

    def _last_match(self, path: str, is_dir: bool) -> int:
        subject = f"{path}/" if is_dir else path
        by_name = self._by_name(subject, path.rfind("/") + 1)
        by_path = self._by_path(subject) if self._by_path else None
        return max(_number(by_name), _number(by_path)) if by_name or by_path else 0

    def matches_name(self, path: str, is_dir: bool) -> bool:
        """For a walk, which already knows that no parent matches."""
        return self._includes[self._last_match(path, is_dir)]

    def matches(self, path: str, is_dir: bool = False) -> bool:
        """As in git, `!` cannot reach into a folder that matches."""
        if not path:
            return False
        if self._includes[self._last_match(path, is_dir)]:
            return True
        folder = path.rpartition("/")[0]
        last, verdict = self._last_folder
        if folder != last:
            verdict = any(self.matches_name(above, True) for above in _from_top(folder))
            self._last_folder = folder, verdict
        return verdict

    def takes_out(self, path: str) -> bool:
        """Whether the last word on this very file is a `!`."""
        number = self._last_match(path, False)
        return number > 0 and not self._includes[number]

    def selects(self, path: str, is_dir: bool) -> bool:
        """For choosing, where `!` can. A pattern that matches the path itself beats one for its folder."""
        own, above = self._last_match(path, is_dir), 0
        while path := path.rpartition("/")[0]:
            above = max(above, self._last_match(path, True))
        return self._includes[own or above]

    def verdicts(self, prefix: str, names: Collection[str]) -> dict[str, bool]:
        """On all of one folder's names that some pattern matches. Folders, like `prefix`, end in a slash."""
        numbers = {hit.string: _number(hit) for hit in map(self._by_name, names) if hit}
        if self._by_path:
            for name in names:
                if hit := self._by_path(prefix + name):
                    numbers[name] = max(numbers.get(name, 0), _number(hit))
        return {name: self._includes[number] for name, number in numbers.items()}

    def leads_to(self, path: str) -> bool:
        """Whether a pattern spells out this folder on its way to something beneath it."""
        folders = path.split("/") if path else []

        def spells(name: str, folder: str) -> bool:
            return name != "**" and re.fullmatch(name_regex(name), folder, self._flags) is not None

        longer = [names for names in self._anchored if len(names) > len(folders)]
        return any(all(map(spells, names, folders)) for names in longer)
