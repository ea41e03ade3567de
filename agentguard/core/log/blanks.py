"""Find the credentials in a file of settings, and write the file again without them."""

import re
from collections.abc import Iterator

from agentguard.core.log.mask import TEMPLATE, is_secret_name, looks_random
from agentguard.core.log.tokens import Span, replace_spans, token_spans

# A name and its sign, in INI, properties, YAML, TOML or JSON; or a flag, before the next word of a list.
_NAME = re.compile(
    r"""(?<![\w.-])(?!key="[^"]{0,200}+"\s++value=)(?:(--[\w-]++)",\s*+(?="[^-])"""
    r"""|([\w.-]++)["']?(?:[ \t]*+[=:][ \t]*+|(?<=["'])[ \t]++(?=["'])))"""
)
# If not quoted, it runs to the end of its line. A brace starts a table of further settings.
_VALUE = re.compile(
    r""""(?P<double>(?>(?:[^"\\\n]++|\\.)*))"(?!")|'(?P<single>[^'\n]*+)'(?!')"""
    r"""|(?!(?:true|false|null)\s*+[,}])(?P<bare>[^\s{][^\r\n]*+)"""
)
_VALUE_IN_STRING = re.compile(r"""(?P<part>(?>(?:[^;"\\\n]++|\\.)*))""")  # as in a connection string
_IN_XML = re.compile(
    r"""<(?P<tag>[\w.-]++)>(?:<!\[CDATA\[(?P<data>[^\]]*+)|(?P<text>[^<]++)(?=</))"""
    r"""|key="(?P<key>[^"]*+)"\s++value="(?P<value>[^"]*+)\""""
)
# A login, which may itself hold a slash or an @; a long name alone, which is a token; conda's token.
_IN_URL = re.compile(
    r"""://(?:(?P<login>[^\s/:@"']{0,200}+:(?![0-9]++/)(?P<password>[^\s"']{1,500})@)"""
    r"""|(?P<name>[^\s/:@"']{16,500}+@)|[^\s/"']{1,200}+/t/(?P<token>[\w-]{8,}+))"""
)
# Bundler names a login for its host.
_OTHER_NAMES = re.compile(
    r"npmAuthIdent|sonar\.login|[Pp]wd|BUNDLE_(?!BUILD__|LOCAL__|MIRROR__|GEM__|TIMEOUT__)\w+__\w+"
)
_SOMETIMES_SECRET = re.compile(r"(?i:(?:.*[._-])?(?:key|pat)|.*[a-z](?-i:Key))")  # if the value has a digit
_NEVER_SECRET = re.compile(r"(?i).*(?:checksum|hash|integrity|sha[0-9]*|version|id)")
_OPAQUE = re.compile(r"(?=.*[0-9])\S{8,}")
_GENERATED = re.compile(r"""(?<![\w.-])([\w.-]++)["']?[ \t]*+[=:][ \t]*+["']?([\w+/.~-]{20,}+=*+)""")
_LOOKS_UP = re.compile(r"\$\{|<%|\{\{")
_PLACEHOLDER = re.compile(
    r"(?i)true|false|yes|no|on|off|null|none|nil|~|[0-9]{1,3}|x+|(?:~|\.{1,2})/[\w./-]*"
    r"|root|test|admin|user|guest|dev|mysql|postgres|pass(?:word)?|secret"
    r"|(?:your|change|replace|example|insert)[a-z_ -]*"
)
_COMMENT = re.compile(r"(?m)^\ufeff?[ \t]*+[#;][^\r\n]*")
_MORE_LINES = re.compile(r"""[|>\[].*|.*\\|(?:"{3}|'{3}).*""")


def _is_literal(value: str) -> bool:
    is_a_reference = TEMPLATE.fullmatch(value) or _LOOKS_UP.search(value)
    return bool(value) and not is_a_reference and not _PLACEHOLDER.fullmatch(value)


def _is_secret(name: str) -> bool:
    return is_secret_name(name) or _OTHER_NAMES.fullmatch(name) is not None


def is_credential(name: str, value: str) -> bool:
    is_opaque_key = _SOMETIMES_SECRET.fullmatch(name[-40:]) and _OPAQUE.fullmatch(value)
    return bool(_is_secret(name) or is_opaque_key) and _is_literal(value)


def _in_settings(text: str) -> Iterator[Span]:
    at = counted = quotes = 0
    while found := _NAME.search(text, at):
        name, at = found[1] or found[2], found.end()
        if not (_is_secret(name) or _SOMETIMES_SECRET.fullmatch(name[-40:])):
            continue
        if (line_feed := text.rfind("\n", counted, at)) >= 0:
            counted, quotes = line_feed, 0
        quotes += text.count('"', counted, at) - text.count('\\"', counted, at)
        counted = at
        if match := (_VALUE_IN_STRING if quotes % 2 else _VALUE).match(text, at):
            group, at = match.lastgroup or "", match.end()
            value = match[group].partition(" #")[0].rstrip(" \t,") if group == "bare" else match[group]
            if is_credential(name, value):
                yield match.span(group)


def _in_xml(text: str) -> Iterator[Span]:
    for match in _IN_XML.finditer(text):
        group = match.lastgroup or ""
        if is_credential(match["tag"] or match["key"], match[group].strip()):
            yield match.span(group)


def _in_urls(text: str) -> Iterator[Span]:
    for match in _IN_URL.finditer(text):
        group = "login" if match["login"] else match.lastgroup or ""
        if _is_literal(match["password"] or match[group].removesuffix("@")):
            yield match.span(group)


def credential_spans(text: str) -> list[Span]:
    return [*_in_settings(text), *_in_xml(text), *_in_urls(text), *token_spans(text)]


def without_credentials(text: str) -> str | None:
    """Each is left empty, and comments go. None if one takes several lines, and so has no sure end.

    A file with one credential is likely to have others, so any value that looks generated goes too.
    """
    spans = credential_spans(text)
    if "PRIVATE KEY" in text or any(_MORE_LINES.fullmatch(text[start:end]) for start, end in spans):
        return None
    for match in _GENERATED.finditer(text):
        if looks_random(match[2]) and not _NEVER_SECRET.fullmatch(match[1][-40:]):
            spans.append(match.span(2))
    return _COMMENT.sub("", replace_spans(text, spans, ""))
