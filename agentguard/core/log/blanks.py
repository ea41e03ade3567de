"""Find the credentials in a file of settings, and write the file again without them."""

from collections.abc import Iterator

from agentguard.core.log.mask import TEMPLATE, URL_PASSWORD, is_secret_name
from agentguard.core.log.tokens import Span, replace_spans, token_spans
from agentguard.core.regex import on_first_use

# INI, properties, YAML, TOML and JSON. A value that is not quoted runs to the end of its line.
# One that starts with a brace is a table of further settings.
_NAME = on_first_use(r"""(?<![\w.-])([\w.-]++)["']?(?:[ \t]*+[=:][ \t]*+|(?<=["'])[ \t]++(?=["']))""")
_VALUE = on_first_use(
    r""""(?P<double>(?>(?:[^"\\\n]++|\\.)*))"(?!")|'(?P<single>[^'\n]*+)'(?!')"""
    r"""|(?!(?:true|false|null)\s*+[,}])(?P<bare>[^\s{][^\r\n]*+)"""
)
_IN_XML = on_first_use(
    r"""<(?P<name>[\w.-]++)>(?P<text>[^<]++)<|key="(?P<key>[^"]*+)"\s++value="(?P<value>[^"]*+)\""""
)
_IN_CONNECTION_STRING = on_first_use(r"""(?i)(?<=[;&?"])\s*+(?:password|pwd|accountkey)=([^;&"'\s]++)""")
_LOGIN_IN_URL = on_first_use(r"""://([^\s/@"']++@)""")
# Yarn's user:password, and Bundler's, which it names for a host.
_OTHER_NAMES = on_first_use(r"npmAuthIdent|BUNDLE_(?!BUILD__|LOCAL__|MIRROR__|GEM__|TIMEOUT__)\w+__\w+")
_LOOKS_UP = on_first_use(r"\$\{|<%|\{\{")
_PLACEHOLDER = on_first_use(
    r"(?i)true|false|yes|no|on|off|null|none|nil|~|[0-9]{1,3}|x+|(?:~|\.{1,2})/[\w./-]*"
    r"|root|test|admin|user|guest|dev|mysql|postgres|pass(?:word)?|secret"
    r"|(?:your|change|replace|example|insert)[a-z_ -]*"
)
_COMMENT = on_first_use(r"(?m)^\ufeff?[ \t]*+[#;][^\r\n]*")
_MORE_LINES = on_first_use(r"""[|>\[].*|.*\\|(?:"{3}|'{3}).*""")


def _is_literal(value: str) -> bool:
    is_a_reference = TEMPLATE.fullmatch(value) or _LOOKS_UP.search(value)
    return bool(value) and not is_a_reference and not _PLACEHOLDER.fullmatch(value)


def _named(text: str) -> Iterator[Span]:
    at = 0
    while name := _NAME.search(text, at):
        at = name.end()
        is_named = is_secret_name(name[1]) or _OTHER_NAMES.fullmatch(name[1])
        if is_named and (match := _VALUE.match(text, at)):
            group, at = match.lastgroup or "", match.end()
            value = match[group].partition(" #")[0].rstrip(" \t,") if group == "bare" else match[group]
            if _is_literal(value):
                yield match.span(group)
    for match in _IN_XML.finditer(text):
        label, group = (match["name"], "text") if match["name"] else (match["key"], "value")
        if is_secret_name(label) and _is_literal(match[group].strip()):
            yield match.span(group)


def credential_spans(text: str) -> list[Span]:
    spans = [*_named(text), *token_spans(text)]
    spans += (match.span(1) for match in _IN_CONNECTION_STRING.finditer(text) if _is_literal(match[1]))
    for match in _LOGIN_IN_URL.finditer(text):
        password = URL_PASSWORD.match(match[0])
        # With no password, a long name is a token, and a short one a user such as git.
        if _is_literal(password[1]) if password else len(match[1]) > 16 and _is_literal(match[1][:-1]):
            spans.append(match.span(1))
    return spans


def without_credentials(text: str) -> str | None:
    """Each is left empty, and comments go. None if one takes several lines, and so has no sure end."""
    spans = credential_spans(text)
    if "PRIVATE KEY" in text or any(_MORE_LINES.fullmatch(text[start:end]) for start, end in spans):
        return None
    return _COMMENT.sub("", replace_spans(text, spans, ""))
