"""Find what is surely a credential: tokens with a vendor's prefix, and the body of a private key."""

import base64
import re
import string
from collections.abc import Iterator

Span = tuple[int, int]

# Every format is one run of `_TOKEN_CHARS`, no shorter than `_LONG_RUN`.
_TOKEN = re.compile(
    r"""
      gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{40,} | glpat-[\w-]{20,}
    | (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])
    | AIza[\w-]{35} | GOCSPX-[\w-]{28}
    | xox[abeprs]-[0-9]{6}[A-Za-z0-9-]{10,}
    | [sr]k_(?:live|test)_[A-Za-z0-9]{20,}
    | (?<![A-Za-z])sk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20,} | [A-Za-z0-9]{32,})
    | npm_[A-Za-z0-9]{36} | pypi-AgE[\w-]{40,} | hf_[A-Za-z0-9]{34,}
    | dckr_pat_[\w-]{27} | do[opr]_v1_[a-f0-9]{64} | AGE-SECRET-KEY-1[A-Z0-9]{58}
    """,
    re.VERBOSE | re.ASCII,
)
_WORDS = re.compile(r"[a-z]++(?>(?:[_-][a-z]++){4,})")  # an identifier, or a CSS class with a prefix
_TOKEN_CHARS = string.ascii_letters + string.digits + "_-"
_RUNS = bytes(ord("x" if chr(byte) in _TOKEN_CHARS else " ") for byte in range(256))
_LONG_RUN = b"x" * 20

_KEY_START = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# Neither the n of an escaped line feed nor a diff's leading plus is part of the key.
_KEY_LINE = re.compile(r"(?<!\\)(?!^\+)[A-Za-z0-9+/]{40,}=*", re.MULTILINE)
_KEY_END = re.compile(r"(?m)[^A-Za-z]{0,40}?(?>(?:\\[rn])*)(?!^\+)([A-Za-z0-9+/]++=*+)[^A-Z]{0,40}?-----END ")
_KEY_STOP = re.compile(r"-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# A last line is short. Only its padding, or a digit or a capital inside it, tells it from a word.
_SHORT = r"(?<!\\)(?!^\+)(?=[a-zA-Z0-9+/]++=|[A-Za-z0-9+/]+?[A-Z])([A-Za-z0-9+/]{2,39}+=*+)"
_LAST_LINE = re.compile(rf"(?m)(?:(?<![A-Za-z0-9/])|(?<=\\n)){_SHORT}(?>(?:\\[rn]|[^A-Za-z])*)\Z")
_SHORT_LAST_LINE = re.compile(rf"(?m)\r?\n(?:[^A-Za-z\n]{{0,20}}[\s:|+-])?{_SHORT}\r?$")
# A sequence that starts with version 0 or 1, and goes on with an algorithm, a modulus or the key itself.
_PRIVATE_DER = re.compile(
    rb"\x30(?:[\x20-\x7f]|\x81.|\x82..)\x02\x01[\x00\x01][\x30\x02\x04]|openssh-key-v1", re.S
)
_OPENINGS = ("IBA", "AgEA", "AgEB", "CAQ", "b3BlbnNzaC1rZXk")  # how base64 spells those, at each offset
_HEADERS, _GAP = 160, 40  # room for an encrypted key's headers; for quotes, indents and line numbers


def token_spans(text: str) -> Iterator[Span]:
    # The pattern costs a hundred times what these byte searches do, so it sees long runs only.
    runs = text.encode("ascii", "replace").translate(_RUNS) + b" "
    end = 0
    while (start := runs.find(_LONG_RUN, end)) >= 0:
        end = runs.find(b" ", start)
        for match in _TOKEN.finditer(text, start, end):
            if not _WORDS.fullmatch(match[0]):
                yield match.span()
    if "PRIVATE KEY" in text:
        for match in _KEY_START.finditer(text):
            yield from _key_lines(text, match.end())
        for match in _KEY_STOP.finditer(text):
            yield from _lines_before(text, match.start())
    if end and any(opening in text for opening in _OPENINGS):  # a key's body has a long run
        yield from _bare_keys(text)


def is_private_der(data: bytes) -> bool:
    """By its first 16 bytes: PKCS #1, PKCS #8, SEC 1 or OpenSSH's own format."""
    return _PRIVATE_DER.match(data) is not None


def _bare_keys(text: str) -> Iterator[Span]:
    """Those that have lost both their first line and their last."""
    done = 0
    for line in _KEY_LINE.finditer(text):
        if line.start() >= done and is_private_der(base64.b64decode(line[0][:24])):
            for span in _run_of_lines(text, line.start()):
                yield span
                done = span[1]


def _run_of_lines(text: str, end: int) -> Iterator[Span]:
    while line := _KEY_LINE.search(text, end, end + _GAP + 40):
        whole = _KEY_LINE.match(text, line.start()) or line
        yield whole.span()
        end = whole.end()
    if last := _SHORT_LAST_LINE.match(text, end):
        yield last.span(1)


def _lines_before(text: str, stop: int) -> Iterator[Span]:
    """Of a key that has lost its first line."""
    start = text.rfind("-----", 0, stop) + 1
    lines = [line.span() for line in _KEY_LINE.finditer(text, start, stop)]
    following = stop
    if last := _LAST_LINE.search(text, max(lines[-1][1] if lines else start, stop - 2 * _GAP), stop):
        lines.append(last.span(1))
    for first, end in reversed(lines):
        if following - end > _GAP:
            break
        yield first, end
        following = first


def _key_lines(text: str, start: int) -> Iterator[Span]:
    """One span a line, so that masking keeps line numbers."""
    stop = text.find("-----", start)
    end, gap = start, _HEADERS
    for line in _KEY_LINE.finditer(text, start, len(text) if stop < 0 else stop):
        if line.start() - end > gap:
            break
        yield line.span()
        end, gap = line.end(), _GAP
    if end > start and (last := _KEY_END.match(text, end)):
        yield last.span(1)


def replace_spans(text: str, spans: list[Span], mask: str) -> str:
    """Spans that overlap become one mask."""
    if not spans:
        return text
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            parts += text[done:start], mask
        done = max(done, end)
    return "".join(parts) + text[done:]
