"""Tell what in a person's set-up is a credential."""

import re
from collections.abc import Iterable

from agentguard.core.log.blanks import credential_spans, is_credential
from agentguard.core.log.mask import is_secret_name, looks_random
from agentguard.core.log.tokens import replace_spans, token_spans

REFERENCE = re.compile(r"(?:\w+ )?\$\{?(\w+)(?::-)?\}?")  # to a variable, perhaps after `Bearer`
_PLAIN = re.compile(r"[0-9.]{0,7}|[a-z][a-z_-]{0,15}|TRUE|FALSE|True|False|DEBUG|INFO|WARN(ING)?|ERROR")
_OPAQUE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w+/.~:@-]{10,}=*")
_NAME_IN_CODE = re.compile(r"[A-Za-z_][\w.]*")
_ASSIGNED = re.compile(r"[A-Z0-9](?:=|: )\Z")  # to a variable of the environment
_FLAG = re.compile(r"(?<!\S)--?([\w-]+)[ =]+[\"']?([^\s\"'$-][^\s\"']*)")
_LOGIN = re.compile(r"""(?i)(?:\b(?:bearer|basic) +|(?<!\S)(?:-u|--user) +["']?[^\s:$]+:)[\w+/.~-]{6,}""")
_LONG_ID = re.compile(r"(?=.*[0-9])[0-9a-fA-F-]{32,}")
_SHORTEST = 8


def is_plain(name: str, value: str) -> bool:
    """Whether a variable is surely no credential. Its name alone cannot tell."""
    return _PLAIN.fullmatch(value) is not None and not (is_secret_name(name) and len(value) > 5)


def is_in_setting(text: str) -> bool:
    """For a command, an address or a rule. In doubt, yes."""
    for start, end in credential_spans(text):
        if re.search(r"\w{3}", text[start:end]) and not re.match(r"(\w+ )?\$", text[start:end]):
            return True
    if _LOGIN.search(text) or any(is_credential(*pair) for pair in _FLAG.findall(text)):
        return True
    words = (word for word in re.split(r"""[\s"'()]+""", text) if not word.startswith(("/", "~", "$", ".")))
    parts = (part for word in words for part in re.split("[/?&=:,]" if "://" in word else "[=:,]", word))
    return any(looks_random(part) or _LONG_ID.fullmatch(part) for part in parts)


def blanked(text: str) -> str:
    """For prose and code, where most of what follows `token =` is no credential."""
    spans = [span for span in credential_spans(text) if _is_opaque_literal(text, *span)]
    return replace_spans(text, [*spans, *token_spans(text)], "")


def _is_opaque_literal(text: str, start: int, end: int) -> bool:
    value, is_quoted = text[start:end], text[start - 1 : start] in ("'", '"')
    could_be_code = (
        not is_quoted
        and _NAME_IN_CODE.fullmatch(value)
        and not _ASSIGNED.search(text, max(0, start - 80), start)
    )
    return _OPAQUE.fullmatch(value) is not None and (looks_random(value) or not could_be_code)


def without_values(content: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        if len(secret) >= _SHORTEST and not _PLAIN.fullmatch(secret):
            content = content.replace(secret.encode(errors="replace"), b"")
    return content
