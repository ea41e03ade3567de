"""Text in, the same bytes out: how a file's bytes spell its text.

Whatever `decode` returns encodes back to the very bytes it came from, so a splice in the text is a splice
in the file. A byte that the encoding does not explain is carried as a lone surrogate.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from agentguard.base.display import visible_line
from agentguard.errors import Invalid


class Encoding(NamedTuple):
    codec: str
    bom: bytes = b""
    known: bool = True

    @property
    def wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def errors(self) -> str:
        return "surrogatepass" if self.wide else "surrogateescape"

    @property
    def name(self) -> str:
        return self.codec if self.known else "unknown"

    def decode(self, data: bytes) -> str:
        return data[len(self.bom) :].decode(self.codec, self.errors)

    def decode_chunks(self, head: bytes, rest: Iterable[bytes]) -> Iterable[str]:
        """For reading only: outside UTF-8, what cannot be decoded is replaced."""
        errors = self.errors if self.codec == "utf-8" else "replace"
        return codecs.iterdecode(chain([head[len(self.bom) :]], rest), self.codec, errors)

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.codec, self.errors)


UTF8 = Encoding("utf-8")
# Not UTF-8, and nothing names it. It is shown as UTF-8, and only ASCII is written to it.
UNKNOWN = Encoding("utf-8", known=False)
NAME_IT = "If you know its encoding, pass that as `encoding`, such as cp1252, gbk or shift_jis."
# UTF-32 LE comes first: its mark starts with that of UTF-16 LE.
_MARKED = (
    Encoding("utf-32-le", codecs.BOM_UTF32_LE),
    Encoding("utf-32-be", codecs.BOM_UTF32_BE),
    Encoding("utf-16-le", codecs.BOM_UTF16_LE),
    Encoding("utf-16-be", codecs.BOM_UTF16_BE),
    Encoding("utf-8", codecs.BOM_UTF8),
)
_DECLARATION = re.compile(
    rb"""\A(?:(?:.*\n)?[ \t]*\#.*?coding[:=]|<\?xml[^>]*encoding="""
    rb"""|\s*+(?=<)(?s:.*?)<meta[^<>]*charset=)[ \t"']*([-\w.]+)"""  # in a page, not in a program's string
)
# Python also has codecs that are no superset of ASCII, or no character set at all.
_DECLARABLE = re.compile(
    r"utf-8$|iso8859-|koi8-|mac-|shift_jis$|euc_|gb|big5|cp(125.|437|85.|866|874|9[345].)$"
)
_WITH_BOM = {"utf-32": _MARKED[0], "utf-16": _MARKED[2], "utf-8-sig": _MARKED[4]}
_UNDECODED = re.compile("[\ud800-\udfff]")


def named(name: str | None) -> Encoding | None:
    """A tool's `encoding` argument."""
    if name is None:
        return None
    with suppress(LookupError, ValueError):
        codec = codecs.lookup(name).name
        if codec in _WITH_BOM or Encoding(codec).wide or _DECLARABLE.match(codec):
            return _WITH_BOM.get(codec, Encoding(codec))
    hint = "name one such as utf-8, utf-16-le, cp1252, latin-1, gbk or shift_jis."
    raise Invalid(
        "invalid_arguments", f"{visible_line(name[:80])} is not an encoding that files can have", hint
    )


def detect(data: bytes, given: Encoding | None = None) -> Encoding | None:
    """Of a file that starts with `data`, or None for a binary. Nothing is guessed from the content."""
    marked = next((encoding for encoding in _MARKED if data.startswith(encoding.bom)), None)
    unmarked = Encoding(given.codec) if given else declared(data)
    encoding = marked or unmarked or UTF8
    return None if b"\0" in data and not encoding.wide else encoding


def declared(data: bytes) -> Encoding | None:
    head = data[:1024]
    found = _DECLARATION.search(head) if b"coding" in head or b"charset" in head else None
    if found is None:
        return None
    try:
        codec = codecs.lookup(found[1].decode()).name
    except LookupError:
        return None
    return Encoding(codec) if _DECLARABLE.match(codec) else None


def decode(data: bytes, given: Encoding | None = None) -> tuple[str, Encoding] | None:
    """A whole file's text without its BOM, or None for a binary."""
    encoding = detect(data, given)
    if encoding is None:
        return None
    try:
        text = encoding.decode(data)
    except UnicodeDecodeError:
        return None
    if encoding.wide:
        return None if "\0" in text else (text, encoding)
    if encoding == UTF8 and not (given or declared(data)) and readable(text) != text:
        return text, UNKNOWN
    # Some Asian encodings have two spellings of one character.
    if encoding.codec != "utf-8" and encoding.encode(text) != data:
        return UNKNOWN.decode(data), UNKNOWN
    return text, encoding


def as_lines(data: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    """Bytes in which a line starts at each LF and at the start, and the way back from those."""
    decoded = decode(data) if b"\0" in data else None
    if decoded is None:
        bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        return data.removeprefix(bom), lambda lines: bom + lines
    content, encoding = decoded
    return (
        content.encode("utf-8", "surrogatepass"),
        lambda lines: encoding.encode(lines.decode("utf-8", "surrogatepass")),
    )


def decode_document(data: bytes, name: str, code: str) -> str:
    """A policy or a plan file, with LF line ends. If it is not Unicode, the error is `code`."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        message = f"{name}, line {line}: the text is neither UTF-8 nor UTF-16"
        raise Invalid(code, message, "save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_encodable(text: str, encoding: Encoding, path: str) -> None:
    """Refuse new text that the file cannot hold."""
    try:
        text.encode(
            encoding.codec if encoding.known else "ascii", "strict" if encoding.wide else encoding.errors
        )
    except UnicodeEncodeError as error:
        why = (
            f"its encoding is {encoding.name}"
            if encoding.known
            else "it is not UTF-8, and its encoding is unknown"
        )
        message = f"{visible_line(path)}: U+{ord(text[error.start]):04X} cannot be written, since {why}"
        convert = 'Spell the character in ASCII, or convert the file: write_file with encoding "utf-8".'
        hint = convert if encoding.known else f"{NAME_IT} {convert}"
        raise Invalid("not_encodable", f"{message}; nothing was written", hint) from None


def readable(text: str) -> str:
    """With U+FFFD for each byte that was not decoded."""
    return text if text.isascii() else _UNDECODED.sub("\ufffd", text)


def separator(text: str) -> str:
    """What ends a line. A lone CR does so only in a file with no LF at all."""
    return "\r" if "\n" not in text and "\r" in text else "\n"


def count_lines(text: str) -> int:
    end = separator(text)
    return text.count(end) + (text[-1:] not in ("", end))


def line_end(text: str) -> str | None:
    """The ending that all lines share. None if they differ, or there is none."""
    if "\r" not in text:
        return "\n" if "\n" in text else None
    if "\n" not in text:
        return "\r"
    pairs = text.count("\r\n")
    if pairs == text.count("\n"):
        return "\r\n"
    return None if pairs else "\n"


def with_line_end(text: str, end: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", end)
