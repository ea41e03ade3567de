"""Git's settings and records, written again without the credentials in them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from agentguard.core.git.formats import disk, reftable
from agentguard.core.git.formats.index import BadData
from agentguard.core.log.blanks import credential_spans, is_credential
from agentguard.core.log.tokens import replace_spans, token_spans

# A name with a password, either of which may hold an @; or a long name alone, which is a token.
_LOGIN = re.compile(
    r"""(?<=://)[^\s/:"]{0,200}+:(?![0-9]++/)[^\s"]{0,2000}@"""
    r"""|(?:(?<=http://)|(?<=https://))[^\s/:@"]{16,2000}+@"""
)
_IN_QUERY = re.compile(r"(?i)(?<=[?&])[\w-]*(?:token|key|secret|password|sig|signature)=[^\s&\"]+")
_WEBHOOK = re.compile(
    r"(?:(?<=/services/)T\w++/B|(?<=/webhooks/)[0-9]++/)[\w/-]{16,}"
)  # Slack's and Discord's
_LOGIN_AT_PROXY = re.compile(r"\A[^/@:]*:(?!//).*@")  # whose address needs no scheme
_ODD_LOGIN = re.compile(r"(\w++://|)[^/@:]*+:(?!//)[^/]*@")  # with a space in it, or with no scheme before it
_LOGIN_OPTION = re.compile(r"(?i)(?<!\S)(?:bearer|basic|-u|--user)\s+(?=\S*[0-9:=])[^\s$]{8,}")
# Where a credential is often put, under a name that does not say so.
_SENT = re.compile(
    r"http\.(.*\.)?extraheader=.+|.*\.(?:smtp|db)pass=.+"
    r"""|credential\.(.*\.)?helper=.*password=(?:["']?+[^$%`\s].*|%s(?!.*[$`]).*)""",
    re.DOTALL,
)
_LOOKED_UP = re.compile(r"""["']?[$%`]""")  # by the shell, as it runs a helper or an alias
_SSHPASS = re.compile(r"""(?<=\bsshpass )\s*+-p\s*+(?!["']?[$`])(?:"[^"]*"|'[^']*'|\S+)""")
_NAMES_A_KEY = "user.signingkey"


def settings_without_credentials(content: bytes) -> bytes:
    """Every key stays, in its place. What holds no credential stays byte for byte."""
    section = ""

    def rewritten(token: re.Match[str]) -> str:
        nonlocal section
        if token["section"]:
            section = token[0]
            return _without_logins(section)
        if not token["key"]:
            return "" if _is_telling(token[0]) else token[0]
        for key, value in disk.parse(f"{section}\n{token[0]}"):
            if (rest := _value_without_credentials(key, value)) != value:
                return f"{token['key']} = {_quoted(rest)}"
        return token[0]

    text = os.fsdecode(content)
    with_line_feeds = text.replace("\r\n", "\n")
    result = disk.TOKEN.sub(rewritten, with_line_feeds)
    return content if result == with_line_feeds else os.fsencode(result)


def record_without_credentials(content: bytes) -> bytes:
    """For a reflog, FETCH_HEAD and their like, which quote addresses. Every line stays."""
    if b"://" not in content:
        return content
    lines = os.fsdecode(content).split("\n")
    return os.fsencode("\n".join(_without_logins(line) if "://" in line else line for line in lines))


def record_restored(left: bytes, real: bytes) -> bytes:
    """What a command left of a record, with the credentials of `real` back in the lines that it kept."""
    given = record_without_credentials(real)
    if left.startswith(given):
        return real + left[len(given) :]
    # By message, since dropping a reflog's entry changes the ids of the next.
    pairs = zip(given.split(b"\n"), real.split(b"\n"), strict=True)
    messages = {ours.partition(b"\t")[2]: theirs.partition(b"\t")[2] for ours, theirs in pairs}
    lines = (line.partition(b"\t") for line in left.split(b"\n"))
    return b"\n".join(ids + tab + messages.get(message, message) for ids, tab, message in lines)


def table_without_credentials(content: bytes) -> bytes:
    """For the reflogs in a reftable. One that cannot be read could hold anything."""
    with suppress(BadData):
        return reftable.with_addresses(content, lambda _, message: record_without_credentials(message))
    return b""


def table_restored(left: bytes, real: Iterable[bytes]) -> bytes:
    """A table that git has merged from copies of these, with their credentials back in it."""
    messages = {}

    def note(key: bytes, message: bytes) -> bytes:
        # By the entry's number alone, since renaming a branch takes its reflog along.
        messages[key[-8:], record_without_credentials(message)] = message
        return message

    with suppress(BadData):  # which the checks refuse
        for table in real:
            reftable.with_addresses(table, note)
        return reftable.with_addresses(left, lambda key, message: messages.get((key[-8:], message), message))
    return left


def _without_logins(text: str) -> str:
    text = _WEBHOOK.sub("", _IN_QUERY.sub("", _LOGIN.sub("", text)))
    return replace_spans(text, list(token_spans(text)), "")


def _value_without_credentials(key: str, value: str) -> str:
    name = key.rpartition(".")[2]
    if _SENT.fullmatch(f"{key}={value}") or (key != _NAMES_A_KEY and is_credential(name, value)):
        return ""
    value = _SSHPASS.sub("", _LOGIN_OPTION.sub("", _without_logins(value)))
    if name.endswith("url") and (login := _ODD_LOGIN.match(value)):
        return login[1] + value[login.end() :]
    if name.endswith("proxy"):
        return _LOGIN_AT_PROXY.sub("", value)
    if " " not in value:  # as an address or a refspec, in which `name:` starts no setting
        return value
    spans = [span for span in credential_spans(value) if not _LOOKED_UP.match(value, span[0])]
    return replace_spans(value, spans, "")


def _is_telling(comment: str) -> bool:
    """Such as a line that was set aside for a newer one."""
    entries = disk.parse(f"[http]\n{comment.lstrip('#; ')}")
    is_set_aside = any(_value_without_credentials(key, value) != value for key, value in entries)
    return is_set_aside or _without_logins(comment) != comment or bool(credential_spans(comment))


def _quoted(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return escaped if re.fullmatch(r"[^\s#;]*", value) else f'"{escaped}"'
