"""Set keys in the text of a configuration file, and leave every other byte as it is."""

import re
from collections.abc import Iterable, Mapping

from agentguard.core.git.formats import disk
from agentguard.core.git.formats.index import BadData

Values = dict[str, list[str]]  # by key, as git lists it. In a change, an empty list removes the key

_ESCAPED = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"})
_END_OF_LINE = re.compile(r"[ \t\r]*(?:\n|\Z)")


def values_in(text: str) -> Values:
    values: Values = {}
    for key, value in disk.parse(text):
        values.setdefault(key, []).append(value)
    return values


def changes_between(old: Values, new: Values) -> Values:
    return {key: new.get(key, []) for key in {**new, **old} if old.get(key) != new.get(key)}


def section_of(key: str) -> str:
    """With its subsection."""
    return key.rpartition(".")[0]


def with_values(text: str, changes: Mapping[str, list[str]]) -> str:
    wanted = {key: values for key, values in {**values_in(text), **changes}.items() if values}
    sections = dict.fromkeys(map(section_of, changes))
    text = _without(text, [token for name, token in disk.tokens(text) if token["key"] and name in changes])
    for section in sections:
        lines = [_line(key, value) for key in changes if section_of(key) == section for value in changes[key]]
        text = _with_lines(text, section, "".join(lines)) if lines else text
    emptied = sections.keys() - set(map(section_of, wanted))
    text = _without(
        text, [token for name, token in disk.tokens(text) if token["section"] and name in emptied]
    )
    if values_in(text) != wanted:
        raise BadData("git's configuration is in a form that cannot be edited safely")
    return text


def _without(text: str, tokens: Iterable[re.Match[str]]) -> str:
    """A token that is alone on its line takes the line along."""
    parts, at = [], 0
    for token in tokens:
        start, end = token.span()
        line_start = text.rfind("\n", 0, start) + 1
        rest = _END_OF_LINE.match(text, end)
        if rest and not text[line_start:start].strip():
            start, end = line_start, rest.end()
        parts.append(text[at:start])
        at = end
    return "".join([*parts, text[at:]])


def _with_lines(text: str, section: str, lines: str) -> str:
    if text and not text.endswith("\n"):
        text += "\n"
    headers = [token for name, token in disk.tokens(text) if token["section"] and name == section]
    if headers and (rest := _END_OF_LINE.match(text, headers[-1].end())):
        return text[: rest.end()] + lines + text[rest.end() :]
    return text + _header(section) + lines


def as_text(key: str, values: list[str]) -> str:
    return _header(section_of(key)) + "".join(_line(key, value) for value in values)


def _header(section: str) -> str:
    name, dot, subsection = section.partition(".")
    return f'[{name} "{subsection.translate(_ESCAPED)}"]\n' if dot else f"[{name}]\n"


def _line(key: str, value: str) -> str:
    written = value.translate(_ESCAPED)
    if written != written.strip() or re.search("[#;]", written):
        written = f'"{written}"'
    return f"\t{key.rpartition('.')[2]} = {written}\n"
