"""Text in, the same bytes out: how a file's bytes spell its text.

Whatever `decode` returns encodes back to the very bytes it came from, so a splice in the text is a splice
in the file. A byte that the encoding does not explain is carried as a lone surrogate.
"""

import codecs
import json
import re
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from agentguard.core.display import visible_line
from agentguard.errors import Invalid


class Encoding(NamedTuple):
    codec: str
    bom: bytes = b""

    @property
    def wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def errors(self) -> str:
        return "surrogatepass" if self.wide else "surrogateescape"

    @property
    def name(self) -> str:
        return "unknown" if self == UNKNOWN else self.codec

    def decode(self, data: bytes) -> str:
        return data[len(self.bom) :].decode(self.codec, self.errors)

    def decode_chunks(self, head: bytes, rest: Iterable[bytes]) -> Iterable[str]:
        """For reading only: what cannot be decoded is replaced."""
        return codecs.iterdecode(chain([head[len(self.bom) :]], rest), self.codec, "replace")

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.codec, self.errors)


UTF8 = Encoding("utf-8")
# A legacy encoding that nothing names. Its ASCII can be edited; a guess at the rest could damage it.
UNKNOWN = Encoding("ascii")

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
_SHAPE = b"." * 128 + b"#" * 128
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f\ud800-\udfff]")
_UNDECODED = re.compile("[\ud800-\udfff]")
_SAMPLE = 1 << 16


def detect(data: bytes) -> Encoding | None:
    """The encoding of a file that starts with `data`, or None for a binary."""
    marked = next((encoding for encoding in _MARKED if data.startswith(encoding.bom)), None)
    if marked and marked.wide:
        return marked
    if b"\0" in data:
        return _unmarked_utf16(data[:_SAMPLE])
    if marked:
        return marked
    if data.isascii():
        return declared(data) or UTF8
    text = data.decode("utf-8", "ignore")
    strays = len(data) - len(text.encode())
    if not strays:
        return UTF8
    if named := declared(data):
        return named
    if len(text) - len(text.encode("ascii", "ignore")) >= strays:
        return UTF8  # with a few bytes pasted in from elsewhere
    # Western text has an accent here and there. Cyrillic, Greek and Asian text has long runs of high bytes.
    shape = data.translate(_SHAPE)
    return Encoding("cp1252") if 10 * shape.count(b"###") < shape.count(b"#") else UNKNOWN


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


def _unmarked_utf16(sample: bytes) -> Encoding | None:
    """Recognised when most of it is ASCII, so that every other byte is NUL."""
    for codec, high in (("utf-16-le", sample[1::2]), ("utf-16-be", sample[::2])):
        mostly_ascii = len(high) >= 4 and 3 * high.count(0) >= 2 * len(high)
        if mostly_ascii and not _CONTROL.search(sample.decode(codec, "ignore")):
            return Encoding(codec)
    return None


def decode(data: bytes) -> tuple[str, Encoding] | None:
    """A whole file's text without its BOM, or None for a binary."""
    encoding = detect(data)
    if encoding is None:
        return None
    try:
        text = encoding.decode(data)
    except UnicodeDecodeError:
        return None
    if encoding.wide:
        return None if "\0" in text else (text, encoding)
    # Some Asian encodings have two spellings of one character.
    if encoding.codec != "utf-8" and encoding.encode(text) != data:
        return UNKNOWN.decode(data), UNKNOWN
    return text, encoding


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
        text.encode(encoding.codec, "strict" if encoding.wide else encoding.errors)
    except UnicodeEncodeError as error:
        raise Invalid(
            "not_encodable",
            f"{visible_line(path)}: U+{ord(text[error.start]):04X} cannot be written in the file's "
            f"encoding ({encoding.name}), so nothing was written",
            "spell the character in ASCII, or as an escape. To convert the file to UTF-8, delete it and "
            "write it anew.",
        ) from None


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
