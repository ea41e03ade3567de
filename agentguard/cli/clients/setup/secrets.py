"""Tell what in a person's set-up is a credential."""

import re
from collections.abc import Iterable, Iterator

from agentguard.core.log.blanks import credential_spans, is_credential
from agentguard.core.log.mask import URL_PASSWORD, is_distinctive, is_secret_name, looks_random
from agentguard.core.log.tokens import Span, replace_spans, token_spans

REFERENCE = re.compile(r"(?:\w+ )?\$\{?(\w+)(?::-)?\}?")  # to a variable, perhaps after `Bearer`
# Any other word could be a password.
_USUAL_VALUE = re.compile(
    r"(?i)|[01]|true|false|yes|no|on|off|none|auto|always|never|default|low|medium|high|xhigh|max"
    r"|trace|debug|info|warn|warning|error|silent|dev|development|test|staging|prod|production|local|localhost"
    r"|stdio|http|sse|json|text|utf-8|sh|bash|zsh|cat|less|nano|vi|vim|nvim|emacs|code"
)
_NUMBER = re.compile(r"[0-9.]{1,7}")
_NAME_OF_A_PIN = re.compile(r"(?i)(?:pin|code|key|otp)\Z")
_OPAQUE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[^\s()\[\]{}<>|`]{8,}")
_NAME_IN_CODE = re.compile(r"[A-Za-z_][\w.]*")
_NAME_OF_A_KEY = re.compile(r"[A-Z_]+|[a-z]+(?:_[a-z]+)*_(?:key|token|secret|password)")
_ASSIGNED = re.compile(r"[A-Z0-9](?:=|: )\Z")  # to a variable of the environment
_OF_A_PASSWORD = re.compile(r"(?i)passw(?:or)?d\W+\Z")
_BARE_WORD = re.compile(r"""[^\s"',;]*""")
_FLAG = re.compile(r"(?<!\S)--?([\w-]+)[ =]+[\"']?([^\s\"'$-][^\s\"']*)")
_SCHEME = re.compile(r"(?i)(?:\bbearer|authorization\W+(?:basic|token)) +([\w+/.~-]{6,}=*)")
_LOGINS = (
    re.compile(r"""(?<!\S)(?:-u|--user) +["']?[^\s:$]+:([^\s"'$<{/][^\s"']{5,})"""),
    re.compile(r"""(?<!\S)-u ?\w+ +-p ?["']?(?![0-9]+\b)([^\s"'$<{-][^\s"']*)"""),
    re.compile(r":([^\s:$<{]{1,200})@(?:tcp|unix)\("),  # Go's address of a database
)
_WEBHOOK = re.compile(r"""://[^\s"']{0,200}?(?:hooks?[./]|/bot[0-9])[^\s"']*""")
_LONG_ID = re.compile(r"(?=.*[0-9])[0-9a-fA-F-]{32,}")
_SHORT_KEY = re.compile(r"(?=.*[0-9].*[0-9])[A-Za-z0-9]+")
_SHORT_WORD = re.compile(r"[a-z_-]{,11}")  # as the key of a local model is
_SHORTEST = 8


def is_plain(name: str, value: str) -> bool:
    """Whether a variable is surely no credential. Its name alone cannot tell."""
    is_number = _NUMBER.fullmatch(value) and not (is_secret_name(name) or _NAME_OF_A_PIN.search(name))
    return bool(is_number or _USUAL_VALUE.fullmatch(value))


def is_in_setting(text: str) -> bool:
    """For a command, an address or a rule. In doubt, yes."""
    for start, end in credential_spans(text):
        if re.search(r"\w{3}", text[start:end]) and not re.match(r"(\w+ )?\$", text[start:end]):
            return True
    if any(_in_commands(text)) or any(_logins(text)):
        return True
    words = (word for word in re.split(r"""[\s"'()]+""", text) if not word.startswith(("/", "~", "$", ".")))
    parts = (part for word in words for part in re.split("[/?&=:,]" if "://" in word else "[=:,]", word))
    return any(map(_is_generated, parts))


def is_in_value(name: str, value: str) -> bool:
    return is_credential(name, value) or is_in_setting(value)


def _is_generated(word: str) -> bool:
    is_short_key = _SHORT_KEY.fullmatch(word) and looks_random(word, shortest=12)
    return bool(is_short_key or looks_random(word) or _LONG_ID.fullmatch(word))


def _in_commands(text: str) -> Iterator[Span]:
    """What follows `--token` or `Bearer`, which in prose can be any word."""
    yield from (match.span(2) for match in _FLAG.finditer(text) if is_credential(match[1], match[2]))
    yield from (match.span(1) for match in _SCHEME.finditer(text))


def _logins(text: str) -> Iterator[Span]:
    for pattern in (URL_PASSWORD, *_LOGINS):
        yield from (match.span(1) for match in pattern.finditer(text) if is_credential("password", match[1]))


def blanked(text: str) -> str:
    """For prose and code, where most of what follows `token =` is no credential."""
    spans = [*token_spans(text), *_logins(text), *_in_webhooks(text)]
    spans += filter(None, (_literal_in(text, *span) for span in credential_spans(text)))
    spans += (span for span in _in_commands(text) if _OPAQUE.fullmatch(text[slice(*span)]))
    return replace_spans(text, spans, "")


def _in_webhooks(text: str) -> Iterator[Span]:
    """Only there: the address of a shared document looks as random."""
    for url in _WEBHOOK.finditer(text):
        parts = re.compile(r"[\w-]+").finditer(text, *url.span())
        yield from (part.span() for part in parts if _is_generated(part[0]))


def _literal_in(text: str, start: int, end: int) -> Span | None:
    """Of a value that has a credential's name, unless it is code or a sentence."""
    is_quoted, before = text[start - 1 : start] in ("'", '"'), text[max(0, start - 80) : start]
    if not is_quoted and (word := _BARE_WORD.match(text, start, end)):
        end = word.end()
    value = text[start:end]
    if re.search(r"\A[$`]|\s", value) or _NAME_OF_A_KEY.fullmatch(value):
        return None
    if is_quoted:
        is_literal = bool(is_distinctive(value) or _OF_A_PASSWORD.search(before))
    elif _NAME_IN_CODE.fullmatch(value):
        is_literal = looks_random(value) or bool(_ASSIGNED.search(before) and _OPAQUE.fullmatch(value))
    else:
        is_assigned = _ASSIGNED.search(before) and is_distinctive(value) and not re.search(r"[]()[{}]", value)
        is_literal = bool(is_assigned or _OPAQUE.fullmatch(value))
    return (start, end) if is_literal else None


def without_values(content: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        if len(secret) >= _SHORTEST and not _SHORT_WORD.fullmatch(secret):
            content = content.replace(secret.encode(errors="replace"), b"")
    return content
