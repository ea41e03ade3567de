"""write_file and edit_file."""

import hashlib
from typing import Annotated, TypedDict

from agentguard.base import splice, text
from agentguard.base.display import count
from agentguard.core import git
from agentguard.core.call.context import Context, Reply
from agentguard.core.tool import SideEffectLevel, ToolPermission
from agentguard.errors import Failed, GuardError, Invalid
from agentguard.tools import seen
from agentguard.tools.near_match import no_match
from agentguard.tools.paths import as_on_disk, existing_file, label, not_a_file
from agentguard.tools.reading import EncodingName
from agentguard.tools.tool import tool

MOST_EDITED_BYTES = 128 << 20
MOST_EDITS = 100
_MOST_LINES_NAMED = 20

writer = tool(category="files", permission=ToolPermission.WRITE_LOCAL, side_effect=SideEffectLevel.REVERSIBLE)


def _stage(context: Context, path: str, data: bytes) -> str:
    context.view.write(path, data)
    entry = context.view.edits[path].new
    assert entry
    return entry.hash


@writer
def write_file(context: Context, path: str, content: str, encoding: EncodingName = None) -> Reply:
    """Create a file, with its folders, or replace all of one. To change a part, use edit_file."""
    view, request = context.view, path
    path = view.resolve(as_on_disk(view, request))
    node = view.stat(path)
    if node and node.type != "file":
        raise not_a_file(path, node)
    if request.endswith("/"):
        raise Invalid("invalid_arguments", f"{label(request)} names a folder", "name a file in it.")
    version, old = seen.ABSENT, b""
    if node and node.size > MOST_EDITED_BYTES:
        raise Invalid(
            "limit_exceeded",
            f"{label(path)} is larger than {MOST_EDITED_BYTES >> 20} MB, so it is not replaced in passing",
            "delete it first.",
        )
    if node:
        old = git.disguised(view, path).read(path)
        version = hashlib.sha256(old).hexdigest()
    seen.check_replaceable(context, path, version)
    data = _in_the_form_of(old, content, path, text.named(encoding))
    staged = _stage(context, path, data)
    seen.note_written(context, path, version, staged)
    verb = "New file" if node is None else "No change to" if staged == version else "New content for"
    summary = f"{verb} {label(path)}: {count(len(data), 'byte')}."
    return Reply(summary, None, {"path": path, "size": len(data)})


def _in_the_form_of(old: bytes, content: str, path: str, given: text.Encoding | None) -> bytes:
    """`content` with the encoding, BOM and line ends of the file that it replaces."""
    # Raw bytes, as a shell can pipe in, are not text to be converted.
    if given is None and ("\0" in content or text.readable(content) != content):
        return text.UTF8.encode(content)
    was, encoding = text.decode(old, given) or ("", text.UTF8)
    if given and (given.bom or given.codec != encoding.codec or not encoding.known):
        encoding = given
    elif not (given or encoding.wide) and text.declared(content.encode()) == text.UTF8 != text.declared(old):
        encoding = text.Encoding("utf-8", encoding.bom)  # the content newly says so of itself
    # CRLF in the content is deliberate, unless the file has nothing else anyway.
    if "\r" not in content or text.line_end(was) == "\r\n":
        content = splice.replace(was, [(0, len(was))], content)
    if encoding.bom:
        content = content.removeprefix("\ufeff")
    text.check_encodable(content, encoding, path)
    return encoding.encode(content)


class Edit(TypedDict):
    old: str
    new: str


@writer
def edit_file(
    context: Context,
    path: str,
    old: Annotated[
        str | None, "Exact text, without line numbers. It must occur once, unless replace_all."
    ] = None,
    new: str | None = None,
    replace_all: bool = False,
    encoding: EncodingName = None,
    edits: Annotated[list[Edit], "In place of old and new. Made in order, all or none."] | None = None,
) -> Reply:
    """Replace `old` with `new` in a file. Encoding and line ends are kept."""
    steps = _steps(old, new, edits)
    path, node = existing_file(context.view, path)
    name = label(path)
    if node.size > MOST_EDITED_BYTES:
        raise _too_much(f"{name} is larger than {MOST_EDITED_BYTES >> 20} MB")
    data = git.disguised(context.view, path).read(path)
    decoded = text.decode(data, text.named(encoding))
    if decoded is None:
        raise Failed("binary_file", f"{name} is a binary file", "change it with a command, or replace it.")
    (content, form), version = decoded, hashlib.sha256(data).hexdigest()
    total, places = 0, []
    for number, step in enumerate(steps, 1):
        try:
            content, replaced, where = _edited(context, path, content, form, step, replace_all)
        except GuardError as error:
            if error.code == "no_match":
                context.saw(path, version)
            raise _naming_edit(error, number, len(steps)) if edits else error from None
        total += replaced
        places.append(where)
    staged = _stage(context, path, form.encode(content))
    seen.note_edited(context, path, version, staged, content)
    summary = f"{count(total, 'replacement')} in {name}, at {'; '.join(places)}."
    return Reply(summary, None, {"path": path, "replacements": total})


def _steps(old: str | None, new: str | None, edits: list[Edit] | None) -> list[Edit]:
    """Some models fill in every argument, so an empty one beside the other form counts as left out."""
    if edits and len(edits) > MOST_EDITS:
        raise Invalid("limit_exceeded", f"edit_file takes at most {MOST_EDITS} edits", "make several calls.")
    if edits and not (old or new):
        return edits
    if not edits and old is not None and new is not None:
        return [Edit(old=old, new=new)]
    missing = "old" if old is None else "new"
    fault = "`edits` cannot go with `old` or `new`" if edits else f"missing argument {missing}"
    hint = 'give old and new, or else edits: [{"old": "...", "new": "..."}].'
    raise Invalid("invalid_arguments", f"edit_file: {fault}", hint)


def _naming_edit(error: GuardError, number: int, total: int) -> GuardError:
    hint = f"{error.hint} None of the edits was made: send them all again."
    if number > 1:
        hint += " Each applies to the text that those before it leave, and line numbers count in that."
    message = f"edit {number} of {total}: {error.message}"
    return type(error)(error.code, message, hint, content=error.content)


def _edited(
    context: Context, path: str, content: str, form: text.Encoding, edit: Edit, replace_all: bool
) -> tuple[str, int, str]:
    """The new content, the number of replacements, and their lines in words."""
    old, new, name = edit["old"], edit["new"], label(path)
    if not old or old == new:
        fault = "`old` and `new` are the same" if old else "`old` is empty"
        raise Invalid("invalid_arguments", f"{name}: {fault}", "give the text to replace, or use write_file.")
    text.check_encodable(new, form, path)

    # When only line ends differ, they are the point of the edit.
    converting = text.with_line_end(old, "\n") == text.with_line_end(new, "\n")
    if converting:
        spans = splice.find_exactly(content, old, overlapping=not replace_all)
        # The LF of a CRLF is no line end of its own: converting it would give CR CR LF.
        spans = [span for span in spans if not (span[0] and content.startswith("\r\n", span[0] - 1))]
    else:
        spans = splice.find(content, old, overlapping=not replace_all)
    if not spans:
        miss = no_match(context, path, content, old, new)
        miss.hint += "" if form.known else f" The file is not UTF-8. {text.NAME_IT}"
        raise miss
    growth = len(spans) * (len(new) - len(old)) if replace_all else 0
    if len(spans) > splice.MOST_MATCHES or len(content) + growth > 2 * MOST_EDITED_BYTES:
        raise _too_much(f"{name}: `old` occurs {len(spans):,} times or more")
    lines = _line_numbers(content, spans[:_MOST_LINES_NAMED])
    where = f"line{'s' * (len(spans) > 1)} {', '.join(map(str, lines))}{', ...' * (len(spans) > len(lines))}"
    if len(spans) > 1 and not replace_all:
        message = f"{name}: `old` occurs {len(spans):,} times, at {where}, so nothing was written"
        hint = "add lines from around it until it is unique, or set replace_all."
        raise Invalid("ambiguous_match", message, hint)
    if not form.known:
        _check_whole_characters(content, spans, name)
    return splice.replace(content, spans, new, exactly=converting), len(spans), where


def _too_much(message: str) -> Invalid:
    return Invalid("limit_exceeded", f"{message}, which is too much to edit", "change it with a command.")


def _line_numbers(content: str, spans: list[splice.Span]) -> list[int]:
    separator, numbers, number, counted = text.separator(content), [], 1, 0
    for start, _ in spans:
        number, counted = number + content.count(separator, counted, start), start
        numbers.append(number)
    return numbers


def _check_whole_characters(content: str, spans: list[splice.Span], name: str) -> None:
    """In Shift JIS, GBK and Big5, a character's second byte can look like an ASCII letter."""
    if any(start and not content[start - 1].isascii() and content[start] >= "@" for start, _ in spans):
        message = f"{name}: its encoding is unknown, and `old` may start in the middle of a character"
        raise Invalid("not_encodable", message, "start `old` at a space or at the start of a line.")
