"""The log's copy of a text loses whatever might be a secret.

Every pattern starts at a fixed word, stays on one line and rescans a bounded tail: time is linear.
"""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec

from agentguard.core.log.mask import TEMPLATE, URL_PASSWORD, Masker, is_distinctive, is_secret_name
from agentguard.core.log.tokens import Span, replace_spans

REDACTED = "[REDACTED]"

_FORMATS_ONLY = Masker()
_NAME = (
    r"(?:pass(?:word|wd|phrase)?(?<![a-z]pass)|pwd(?<=[_-]pwd)|secrets?|token|credentials?|auth(?:orization)?"
    r"|key(?:(?<=[_-]key)|(?<=apikey)|(?<=accesskey)|(?<=secretkey)|(?<=privatekey)|(?<=accountkey)))"
    r"(?:[_-]?(?:base|value|data|[0-9]{1,3}))?"
)
_VALUE = r"""(?:(?:"{3}|(?P<escaped>\\)?")(?P<double>(?>(?:[^"\\\n]++|\\[^"\n]|\\"(?(escaped)(?=\w)))*))
               |(?:'{3}|')(?P<single>[^'\n]*+)
               |(?P<bare>[^\s"'&\\{\[][^\s"'&\\]*+))"""
_SCHEME = r"(?>(?:(?:bearer|basic|token)[ ]++)?)"
_TYPE = r"""(?::[ ]?(?:str|[a-z_.\[\]]{1,20}+(?:[ ]\|[ ]none)?(?=[ ]=[ ]["'])))?"""
# Each is tried only on a text that holds one of its words.
_ASSIGNED = rf"""{_NAME}\\?["']?\]?{_TYPE}(?P<sign>[ \t]*+(?:=>|:=|=(?!=)|:(?!:))[ \t]*+)
                 {_SCHEME}(?:[bfr](?=["']))?{_VALUE}"""
_NAME_WORDS = ("pass", "pwd", "secret", "token", "credential", "auth", "key")
_PATTERNS = (
    (_NAME_WORDS, _ASSIGNED),
    (_NAME_WORDS, rf"--[a-z_-]{{0,30}}?{_NAME}[ ]++(?!-){_VALUE}"),
    (("env ",), rf"(?<![^\n+:|-])env[ ]++\w{{0,60}}?{_NAME}[ \t]++(?!=){_VALUE}"),  # a Dockerfile's
    # Kept apart from URL_PASSWORD, which also decides what the model loses: this can be a port and a path.
    (("://",), r"""://[^\s:/@"'\[]*+:(?![0-9]++/|[${])(?P<single>[^\s/@"']{1,99}+/[^\s@"']{0,99}+)@"""),
    (("bearer ",), r"bearer[ ]++(?P<bare>[\w.~+/-]{16,}+=*+)"),
    (("cookie",), r"""cookie["']?:[ ]*+["']?(?P<single>[\w-]++=[^\n"']*+)"""),
    (("-u ", "--user "), r"""(?:-u|--user)[ ]["']?[\w.@-]++:(?![0-9]++\s|/)(?P<bare>[^\s"']++)"""),
    (("mysql", "mariadb"), rf"(?:mysql|mariadb)[^\n|;&]{{0,200}}?[ ]-p(?![0-9:]++\s){_VALUE}"),
    (("eyj",), r"(?P<bare>eyj(?<![\w-]eyj)[\w-]{8,}+\.eyj[\w-]{8,}+\.[\w-]*+)"),
    (("hooks.slack",), r"hooks\.slack\.com/services/(?P<bare>[\w/]++)"),
)
_ANY_WORD = re.compile("|".join({re.escape(word): 0 for words, _ in _PATTERNS for word in words}))
_ASCII_LOWER = bytes(range(256)).lower()
_BEFORE_HUMP = re.compile(r"[a-z](?=P(?:ass|wd)(?![a-z]))")
_CODE = re.compile(r"[\w.]++(?:[(\[]|\(.*\)|\[.*\])|(?i:none|null|true|false|str|bytes|int|bool)[:)]*")
_PROSE = re.compile(r"[a-z]+ [a-z]")
_NAME_LIKE = re.compile(r"[a-z0-9]*+(?>(?:[_.][A-Za-z0-9]{1,19}+)+)|#[0-9a-f]{6}|.*[ {].*")
_PATH_KEYS = frozenset({"path", "source", "destination", "cwd", "glob"})
_DEEPEST = 40
_LONGEST_NAME = 40


def _is_harmless(match: re.Match[str], value: str) -> bool:
    """Templates, code, and a sentence after a file's name (`credentials: no such file`)."""
    if not value or TEMPLATE.fullmatch(value) or value.startswith("[REDACTED"):
        return True
    if match.lastgroup != "bare":
        return False
    if match.groupdict().get("sign") == ": " and not match[0].startswith(("pass", "auth")):
        start = match.start("bare")
        if _PROSE.match(match.string, start, start + 20):
            return True
    return _CODE.fullmatch(value) is not None


def _suspects(text: str) -> Iterator[tuple[Span, bool]]:
    """Each possible secret's place, and whether it is a literal rather than perhaps a variable's name."""
    # Only its capital tells `dbPass` from `bypass`, so it is read as `d_pass`.
    plain = _BEFORE_HUMP.sub("_", text) if "Pass" in text or "Pwd" in text else text
    # Unlike str.lower, this keeps every offset.
    lower = plain.encode("ascii", "replace").translate(_ASCII_LOWER).decode()
    if len(text) < 200 and not _ANY_WORD.search(lower):
        return
    for words, pattern in _PATTERNS:
        if not any(word in lower for word in words):
            continue
        search = re.compile(pattern, re.VERBOSE).search  # on demand: most processes need none of them
        resume = 0
        while match := search(lower, resume):
            start, end = match.span(match.lastgroup or 0)
            bare = match.lastgroup == "bare"
            # What looked like a value may end in the next name: `auth=login(password="...")`.
            resume = max(start, end - _LONGEST_NAME, match.start() + 1) if bare else end
            value = text[start:end].rstrip(",;") if bare else text[start:end]
            if not _is_harmless(match, value):
                yield (start, start + len(value)), not bare
    for match in URL_PASSWORD.finditer(text):
        if not TEMPLATE.fullmatch(match[1]):
            yield match.span(1), True


def _redact(text: str, masker: Masker) -> str:
    spans = masker.spans(text)
    spans += (span for span, _ in _suspects(text))
    return replace_spans(text, spans, REDACTED)


def redact_sensitive_text(text: str) -> str:
    """Replace passwords, tokens and keys: `api_key=demo-secret` becomes `api_key=[REDACTED]`."""
    return _redact(text, _FORMATS_ONLY)


def looks_secret(text: str) -> bool:
    """Whether to warn a reviewer. Narrower than redaction: a warning that is often wrong gets ignored."""
    if _FORMATS_ONLY.spans(text):
        return True
    for (start, end), literal in _suspects(text):
        value = text[start:end]
        if is_distinctive(value) and not _NAME_LIKE.fullmatch(value) and (literal or re.search(r"\d", value)):
            return True
    return False


def redact_value(value: object, masker: Masker = _FORMATS_ONLY, within: tuple[int, ...] = ()) -> Any:
    """A redacted copy that is plain JSON, whatever a caller passed as a tool's arguments."""
    if isinstance(value, str):
        return _redact(value if type(value) is str else "".join(value), masker)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if value.bit_length() <= 64 else hex(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if len(within) > _DEEPEST or id(value) in within:
        return "[nested too deeply]"
    within = (*within, id(value))
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return dict(_redact_item(str(key), item, masker, within) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_redact_word(before, item, masker, within) for before, item in pairwise((None, *value))]
    return f"[{type(value).__name__}]"


def _redact_word(before: object, item: object, masker: Masker, within: tuple[int, ...]) -> Any:
    """In an argv, a secret follows its flag."""
    flag = before if isinstance(before, str) else ""
    if flag.startswith("--") and "=" not in flag and is_secret_name(flag):
        return REDACTED
    if flag in ("-u", "--user") and isinstance(item, str):
        return _redact(f"-u {item} ", masker)[3:-1]
    return redact_value(item, masker, within)


def _redact_item(key: str, value: object, masker: Masker, within: tuple[int, ...]) -> tuple[str, Any]:
    if key in _PATH_KEYS and type(value) is str and "://" not in value:
        return key, masker.mask(value, REDACTED)
    names_a_secret = is_secret_name(key) or key.lower().endswith("cookie")
    if names_a_secret and value is not None and not isinstance(value, bool):
        return _redact(key, masker), REDACTED
    return _redact(key, masker), redact_value(value, masker, within)
