"""A notebook's change, cell by cell.

Each side is taken apart so that its bytes could be rebuilt from the parts, and every part is compared. A
notebook for which that fails has no such view, so the view hides nothing that the raw diff has.
"""

import base64
import hashlib
import json
from contextlib import suppress
from itertools import product, zip_longest
from typing import Any, NamedTuple

from agentguard.base.display import visible_line
from agentguard.core.review.diff import diff_bytes
from agentguard.web import pictures
from agentguard.web.lines import Line, of_text

_LAYOUTS = list(product((1, 2, 4, "\t", None), (False, True), ("\n", "")))  # indent, only ASCII, the end
_SHOWN_APART = "(shown apart)"


class _Cell(NamedTuple):
    kind: str = ""
    source: str | None = None
    rest: str | None = None  # outputs and metadata
    pictures: tuple[str, ...] = ()


class _Notebook(NamedTuple):
    cells: list[_Cell]
    rest: str | None


def by_cell(old: bytes | None, new: bytes | None) -> list[Line] | None:
    from rapidfuzz.distance import Levenshtein

    try:
        before, after = (_Notebook([], None) if data is None else _parts(data) for data in (old, new))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    numbers = {cell: number for number, cell in enumerate({*before.cells, *after.cells})}
    lines: list[Line] = []
    for step in Levenshtein.opcodes(*([numbers[cell] for cell in side.cells] for side in (before, after))):
        places = zip_longest(range(step.src_start, step.src_end), range(step.dest_start, step.dest_end))
        for was, now in places if step.tag != "equal" else ():
            lines += _cell_lines(before, after, was, now)
    return lines + _section("The notebook's metadata", before.rest, after.rest)


def _cell_lines(before: _Notebook, after: _Notebook, was: int | None, now: int | None) -> list[Line]:
    """`was` and `now` are the cell's positions. A new or deleted one lacks one of them."""
    old = _Cell() if was is None else before.cells[was]
    new = _Cell() if now is None else after.cells[now]
    state = ", new" if was is None else ", deleted" if now is None else ""
    position = (was or 0) if now is None else now
    title = f"Cell {position + 1} ({visible_line(new.kind or old.kind)}{state})"
    lines = _section(title, old.source, new.source) or [Line("title", title)]
    if old.pictures != new.pictures:
        lines += [Line("old picture", picture) for picture in old.pictures]
        lines += [Line("new picture", picture) for picture in new.pictures]
    return lines + _section(f"{title}: outputs and metadata", old.rest, new.rest)


def _section(title: str, old: str | None, new: str | None) -> list[Line]:
    sides = [None if text is None else f"{text}\n".encode("utf-8", "surrogatepass") for text in (old, new)]
    lines = of_text(diff_bytes("", *sides))[1:]
    body = [line for line in lines if line not in (Line("note", "new file"), Line("note", "deleted file"))]
    return [Line("title", title), *body] if lines else []


def _parts(data: bytes) -> _Notebook:
    text = data.decode()
    whole = json.loads(text)
    for indent, only_ascii, end in _LAYOUTS:
        if json.dumps(whole, indent=indent, ensure_ascii=only_ascii) + end == text:
            break
    else:
        raise ValueError("a repeated key, or a spelling that the parts would lose")
    if not isinstance(whole["cells"], list):
        raise TypeError
    layout = f"\nlayout: indent {indent!r}, escapes {only_ascii}, end {end!r}"
    return _Notebook(list(map(_cell, whole["cells"])), _written(whole | {"cells": _SHOWN_APART}) + layout)


def _cell(cell: dict[str, Any]) -> _Cell:
    source = "".join(cell["source"])
    if cell["source"] == source.splitlines(keepends=True):
        cell["source"] = _SHOWN_APART
    elif cell["source"] == source:
        cell["source"] = f"{_SHOWN_APART}, one string"
    else:
        cell["source"] = [cell["source"]]  # its odd cuts stay in sight
    found = []
    for output in cell.get("outputs", ()):
        for kind, content in output.get("data", {}).items():
            with suppress(ValueError, TypeError):
                if kind.startswith("image/") and (shown := pictures.address("", base64.b64decode(content))):
                    found.append(shown)
                    output["data"][kind] = f"(picture {hashlib.sha256(content.encode()).hexdigest()})"
    return _Cell(str(cell["cell_type"]), source, _written(cell), tuple(found))


def _written(value: object) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False)
