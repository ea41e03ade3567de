"""What the model reads loses only sure secrets, so that ordinary source comes back intact."""

import json
import re
from collections.abc import Iterable, Mapping

from agentguard.core.log.tokens import Span, replace_spans, token_spans

# One constant: any process recognises it, and it gives nothing to test guesses against.
MASK = "[REDACTED:agentguard]"

_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pass|pw|auth)|[_-]pwd|secret|token|credentials?|authorization"
    r"|(?-i:[a-z]P(?:ass|wd))"
    r"|(?:api|access|secret|private|signing|encryption|master|license|auth|app|account|client)[_-]?key)"
    r"(?:[_-]?(?:base|value|data|[0-9]{1,3}))?\Z",
    re.IGNORECASE,
)
_SETTING = re.compile(
    r"""(?<![\w.-])([\w.-]++)["']?[ \t]*+[=:][ \t]*+"""
    r"""(?:"((?>(?:[^"\\\n]++|\\.)*))"|'([^'\n]*+)'|([^\s{\[]\S*+))"""
)
_PHRASE = re.compile(r"""(?m)^[ \t]*+([\w.-]++)[ \t]*+[=:][ \t]*+([^\s"'{\[]\S*+(?>(?:[ ]++[^\s#]\S*+)+))""")
_NETRC = re.compile(r"(?<!\S)(password)[ \t]++([^\s=:]\S*+)")
_PGPASS = re.compile(r"^[^\s:]++:[0-9*]++:[^\s:]++:[^\s:]++:(\S++)", re.MULTILINE)
_BARE = re.compile(r"^[ \t]*+([\w+/.~-]++=*+)[ \t\r]*+$", re.MULTILINE)
URL_PASSWORD = re.compile(r"""://[^\s:/@"']*+:([^\s/"']+)@""")
TEMPLATE = re.compile(r"\$?\{.*\}|\$\(.*\)|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|%(?:\(\w+\))?s|%\w+%|<.*>|\*+")
_NOT_SECRET = re.compile(
    r"(?:~|\.{0,2})/[\w.-]+/[\w./-]*|[a-z+]+://.*|(?:your|change|replace|example|insert)[a-z_ -]*"
    r"|(?:pass(?:word|wd|phrase)|secret|token)s?(?:[_-]?key)?|development|production|localhost|postgres(?:ql)?"
    r"|undefined|disabled|required|administrator|elasticsearch|x+|[0-9.]{1,11}",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[A-Za-z_. -]+")
_PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_LARGEST_FILE = 256 * 1024


class Masker:
    """Masks sure token formats and the given values."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        # Line by line: numbering or a diff's signs would break up a value of several lines.
        lines = {line.strip() for value in values for line in value.splitlines()}
        lines = {line for line in lines if len(line) >= 4 and line not in MASK and "-----" not in line}
        quoted = {line.replace("'", """'"'"'""") for line in lines}  # as in a command's text
        self._values = tuple(lines | quoted | {json.dumps(line)[1:-1] for line in lines})

    def mask(self, text: str, mask: str = MASK) -> str:
        return replace_spans(text, self.spans(text), mask)

    def spans(self, text: str) -> list[Span]:
        spans = list(token_spans(text)) if len(text) >= 20 else []
        for value in self._values:
            if value in text:
                spans += (match.span() for match in re.finditer(re.escape(value), text))
        return spans


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name[-40:]) is not None


def is_distinctive(value: str) -> bool:
    """Whether a secret's value is unlikely to turn up in ordinary source by chance."""
    if len(value) < 6 or TEMPLATE.fullmatch(value):
        return False
    if _NOT_SECRET.fullmatch(value):
        return looks_random(value)  # base64 can look like a path
    if _WORDS.fullmatch(value):
        return len(value) >= 12 or any(word in value.lower() for word in ("secret", "passw"))
    return True


def _is_secret(name: str, value: str) -> bool:
    """`ACCESS_TOKEN=access_token` is a placeholder, and its value an identifier all over the source."""
    repeats_name = name.lower().replace("-", "_").endswith(value.lower().replace("-", "_"))
    return is_secret_name(name) and is_distinctive(value) and not repeats_name


def looks_random(value: str, shortest: int = 20) -> bool:
    """Generated text switches between cases and digits every few characters. Names do not."""
    if len(value) < shortest or not re.fullmatch(r"[\w+/.~-]+=*", value, re.ASCII):
        return False
    switches = sum(len(_PIECES.findall(word)) - 1 for word in re.findall(r"[A-Za-z0-9]+", value))
    return switches * 4 >= len(value)


def _url_passwords(text: str) -> set[str]:
    return {password for password in URL_PASSWORD.findall(text) if is_distinctive(password)}


def values_in(data: bytes) -> set[str]:
    """The secrets in a hidden file: dotenv, INI, JSON, YAML, TOML, netrc, pgpass, a key or a bare token."""
    text = data[:_LARGEST_FILE].decode(json.detect_encoding(data), "replace")
    if "\0" in text:
        return set()
    settings = [(name, "".join(forms)) for name, *forms in _SETTING.findall(text)]
    settings += _PHRASE.findall(text) + _NETRC.findall(text)
    settings += [("password", value) for value in _PGPASS.findall(text)]
    named = {value for name, value in settings if _is_secret(name, value)}
    others = {value for name, value in settings if not is_secret_name(name)}
    # A password that is also the user's or the database's name is the project's name.
    found = (named | _url_passwords(text)) - {value for value in others if _WORDS.fullmatch(value)}
    found |= {value for value in others.union(_BARE.findall(text)) if looks_random(value)}
    return found | {text[start:end] for start, end in token_spans(text) if end - start >= 20}


def values_in_environment(environ: Mapping[str, str], extra_names: Iterable[str] = ()) -> set[str]:
    """The values of variables with a secret's name, and of `extra_names` whatever they look like."""
    found = {environ[name] for name in extra_names if name in environ}
    for name, value in environ.items():
        if _is_secret(name, value):
            found.add(value)
        found |= _url_passwords(value)
    return found
