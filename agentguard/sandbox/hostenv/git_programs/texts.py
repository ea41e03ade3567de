"""What the text of a command or script names, and whether a file or command holds a secret."""

import os
import re
import shlex
from contextlib import suppress

from agentguard.core.log.blanks import credential_spans
from agentguard.core.log.mask import is_distinctive, is_secret_name, looks_random, values_in
from agentguard.core.log.tokens import is_private_der, token_spans
from agentguard.core.policy.credentials import suspect

_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")
_PATH = re.compile(r"(?<![\w./+@$})-])(?:~|\$HOME|\$\{HOME\})?[\w./+@-]+")
_BESIDE = re.compile(r"""(?:\$\w+|[)}]|(?<![\w.])\.)["']?/([\w./+@-]+)""")  # as in "$(dirname "$0")/lib.sh"
_SOURCING = re.compile(r"(?m)(?:^|[\s;&|(])(?:\.|source)\s.*")
_IMPORT = re.compile(r"(?m)^\s*(?:from|import)\s+(\w+)")
# A comment, a message, or a file that is written to.
_UNREAD = re.compile(r"""(?m)^\s*#(?!!).*|\becho\s+"[^"$`\n]*"|>\s*\S+""")
_ARGUMENT = re.compile(
    r"""(?ix) (?: --?[\w-]*(?:pass(?:word|wd|phrase)?|token|secret|key) [=\ ] | \bpass: | \bbearer\ |
                  \bopenssl\b.*?\ -k\ | \b(?:mysql|mariadb).*?\ (?-i:-p) |
                  \ (?:-u|--user)[=\ ]["']?[\w.@-]+: )
              ["']? ([^\s"']+)"""
)
# A variable, a path, an option, a call or an attribute.
_LOOKED_UP = re.compile(r"""[\\"']*[$`%~/(\[-]|[\w.:]+[(\[]|[a-z_]+(?:\.[a-z_]+)+\W*$|(?:file|env|fd):""")
_LITERAL = re.compile(r"""(?<=[="'/])(?=\w*[a-z])(?=\w*[A-Z])(?=\w*[0-9])[A-Za-z0-9]{20,}""")
_OF_SECRETS = re.compile(r"(?i)\.?(?:secret|credential|token|password|key)s?\.\w+")
_ATTRIBUTES = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^#\s]\S*)(\s.*)')
_FILTER = re.compile(r"(?<=\s)(?:[-!]filter|filter=\S+)(?!\S)")
_KEY_NAME = re.compile(r"(?i)(?:.*[._-])?keys?(?:\.\w+)?")


def paths_in(text: str) -> list[str]:
    """Each word that could be a path, with the home folder spelt `~`."""
    text = _UNREAD.sub("", text).replace('"$HOME"', "$HOME")
    words = _PATH.findall(text)
    for line in text.splitlines():
        if re.search(r"""["'\\]""", line) and "/" in line:
            with suppress(ValueError):
                words += shlex.split(line)
    return list(dict.fromkeys(_HOME.sub("~", word) for word in words))


def neighbours_in(script: str) -> list[str]:
    """The paths that it may look for from its own folder."""
    text = re.sub(r"\$HOME|\$\{HOME\}", "~", _UNREAD.sub("", script))
    modules = [f"{name}.py" for name in _IMPORT.findall(text)]
    return list(dict.fromkeys([*_BESIDE.findall(text), *modules]))


def sourced_in(script: str) -> list[str]:
    """Those of them that a shell would run."""
    return neighbours_in("\n".join(_SOURCING.findall(script)))


def filters_in(attributes: str) -> str:
    """The same list of attributes, with only what gives a path a filter or takes that away."""
    rows = filter(None, map(_ATTRIBUTES.fullmatch, attributes.splitlines()))
    return "".join(f"{row[1]} {word}\n" for row in rows for word in _FILTER.findall(row[2]))


def code_has_secret(text: str) -> bool:
    values = _ARGUMENT.findall(text)
    for start, end in credential_spans(text):
        is_quoted = text[start - 1 : start] in ("'", '"')
        values.append(text[start:end] if is_quoted else text[start:end].partition(" ")[0].rstrip(",;:)"))
    is_written_out = any(is_distinctive(value) and not _LOOKED_UP.match(value) for value in values)
    return is_written_out or any(token_spans(text)) or any(map(looks_random, _LITERAL.findall(text)))


def command_has_secret(command: str) -> bool:
    words = re.split(r"""[\s="':]+""", command)
    return code_has_secret(command) or any(looks_random(word) and "/" not in word for word in words)


def is_list_of_secrets(path: str) -> bool:
    """Such as `secrets.sh` or `credentials.py`, which a script takes in."""
    return bool(_OF_SECRETS.fullmatch(os.path.basename(path))) and not os.access(path, os.X_OK)


def is_secret_data(path: str, content: bytes) -> bool:
    """For what is not code. In doubt it is: a key can be any bytes, and a password any one word."""
    name = os.path.basename(path)
    is_named = is_secret_name(name.lstrip(".").partition(".")[0]) or _KEY_NAME.fullmatch(name)
    if is_named or suspect(path.lstrip("/")) in ("secret", "key") or is_private_der(content):
        return True
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return True
    is_one_word = re.fullmatch(r"\s*\S{6,}\s*", text)
    return bool("\0" in text or is_one_word or values_in(content) or credential_spans(text))
