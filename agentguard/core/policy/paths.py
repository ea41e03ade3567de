"""Path rules in gitignore syntax.

Rules that refuse must match as git does, in linear time, on every call. pathspec serves the patterns that
only select or flag (`--only`, the review's well-known names), but not these: with it `!folder/` takes the
folder's files out of a list, a line feed in a name ends a match, and each start costs 25 ms more.
"""

import re
from collections.abc import Iterable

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
    negated = piece[1] in "!^"
    members = ""
    for name, low, high in _MEMBER.findall(piece[1 + negated : -1]):
        if name:
            members += _CLASSES.get(name, "")
        else:
            members += re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"(?!/)[{'^' * negated}{members}]" if members else "(?!)"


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


def _path_regex(names: list[str]) -> str:
    """Matches the path with a slash after it."""
    runs = [""]
    for name in [*names, "*"] if names[-1] == "**" else names:
        if name == "**":
            runs.append("")
        else:
            runs[-1] += f"(?=[^/]){name_regex(name)}/"
    return _join_gaps(runs, "(?:[^/]+/)")


class PathRules:
    """The last pattern that matches decides. As in git, `!` cannot reach into a folder that matches."""

    def __init__(self, patterns: Iterable[str], fold: bool = False) -> None:
        self._flags = re.IGNORECASE if fold else re.NOFLAG
        self._includes: list[bool] = []
        self._anchored: list[list[str]] = []
        by_name: list[str] = []
        by_path: list[str] = []
        for pattern in patterns:
            stripped = pattern.rstrip(" ")
            text = stripped + " " if stripped != pattern and stripped.endswith("\\") else stripped
            include = not text.startswith("!")
            body = text.removeprefix("!").removesuffix("/")
            if not body or text.startswith("#"):
                continue
            names = body.removeprefix("/").split("/")
            # A folder is tested with a second slash at its end. The empty group tells which pattern hit.
            ending = ("/" if text.endswith("/") else "/?") + rf"\Z(?P<p{len(self._includes)}>)"
            (by_path if "/" in body else by_name).append(_path_regex(names) + ending)
            self._includes.append(include)
            if include and "/" in body:
                self._anchored.append(names)
        self._by_name, self._by_path = (
            re.compile("|".join(reversed(found)) or "(?!)", self._flags).match for found in (by_name, by_path)
        )

    def __bool__(self) -> bool:
        return any(self._includes)

    def matches_name(self, path: str, is_dir: bool) -> bool:
        """For a walk, which already knows that no parent matches."""
        subject = path + ("//" if is_dir else "/")
        by_name, by_path = self._by_name(subject, path.rfind("/") + 1), self._by_path(subject)
        if not (path and (by_name or by_path)):
            return False
        return self._includes[max(int(str(hit.lastgroup)[1:]) for hit in (by_name, by_path) if hit)]

    def matches(self, path: str, is_dir: bool = False) -> bool:
        while path:
            if self.matches_name(path, is_dir):
                return True
            path, is_dir = path.rpartition("/")[0], True
        return False

    def leads_to(self, path: str) -> bool:
        """Whether a pattern spells out this folder on its way to something beneath it."""
        folders = path.split("/") if path else []
        return any(
            len(names) > len(folders)
            and all(
                name != "**" and re.fullmatch(name_regex(name), folder, self._flags)
                for name, folder in zip(names, folders, strict=False)
            )
            for names in self._anchored
        )
