"""Policy and plan files as people save them: with a BOM, in UTF-16, with CRLF."""

import codecs

from agentguard.errors import Invalid

# UTF-32 LE first: its mark starts with that of UTF-16 LE.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_saved(data: bytes, name: str, code: str) -> str:
    """The text with LF line ends. Bytes that would need a guess are refused with the error `code`."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and data[:2].count(0) == 1:  # UTF-16 with no mark, starting with ASCII
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(
            code, f"{name}, line {line}: the text is neither UTF-8 nor UTF-16", "save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
