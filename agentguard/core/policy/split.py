"""Split a command string as `sh` would. Whatever would need a real shell is refused."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, cast

from agentguard.base.display import visible_line
from agentguard.errors import Denied, Invalid

Joiner = Literal[";", "&&", "||", "|"]


class Word(NamedTuple):
    text: str
    pattern: str = ""  # the same, with each quoted character that a shell would act on escaped


@dataclass
class Simple:
    """One command as written. `after` joins it to the one before."""

    after: Joiner = ";"
    env: list[tuple[str, str]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    # Descriptor, operator and target; for `<<`, the document's content.
    redirects: list[tuple[int, str, Word]] = field(default_factory=list)


_TOKEN = re.compile(
    r"""(?P<blank>[ \t]+|\\\n|\#[^\n]*)
      | (?P<redirect>[0-9]*(?:<<<|<<-|<<|<>|<&|<\(|>\(|>\||>>|>&|<|>))
      | (?P<operator>&&|\|\||&>|\|&|;;|[;|&()\n])
      | (?P<word>(?=.))""",
    re.VERBOSE | re.DOTALL,
)
_PIECE = re.compile(r"""[^ \t\n;|&()<>'"\\]++|\\.|'[^']*+'|"(?>(?:[^"\\]++|\\.)*)\"""", re.DOTALL)
# The way in which agents pass a long message.
_CAT = re.compile(r""""\$\(\s*cat[ \t]*(<<-?)[ \t]*('\w+'|"\w+"|\\?\w+)[ \t]*\n""")
_CAT_END = re.compile(r'\s*\)"')
_PART = re.compile(r"""\\(.)|'([^']*)'|"((?>(?:[^"\\]++|\\.)*))"|([^'"\\]+)""", re.DOTALL)
_SUBSTITUTION = "run the inner command first, then pass its output as an argument."
_NEED_A_SHELL = {
    "&": ("a background job", "run it in the foreground; raise timeout_seconds if it is slow."),
    "<<<": ("a here-string", "use a here-document, or `echo TEXT | ...`."),
    "<( >(": ("process substitution", _SUBSTITUTION),
    "( )": ("a subshell", "leave out the parentheses, or quote them if they are part of an argument."),
    "&> |&": ("this redirection", "write `> FILE 2>&1`, or `2>&1 |`."),
    "<> <& >|": ("this redirection", "use <, > or >>."),
    ";;": ("a case clause", "join commands with a single `;`."),
}
_REFUSED = {operator: why for operators, why in _NEED_A_SHELL.items() for operator in operators.split()}
_KEYWORDS = r"!|\{|\}|\[\[|if|then|else|elif|fi|for|while|until|do|done|case|esac|in|function"


def unsupported(what: str, hint: str) -> Denied:
    return Denied("unsupported_syntax", f"{what} is not supported: commands run without a shell", hint)


def _malformed(problem: str) -> Invalid:
    return Invalid("unsupported_syntax", problem, "correct the command, or send it as a list of arguments.")


def split(command: str) -> list[Simple]:
    done: list[Simple] = []
    current = Simple()
    redirect = ""
    documents: list[tuple[Simple, int, str, str]] = []  # to be read after this line, with operator and mark
    position = 0
    while token := _TOKEN.match(command, position):
        position, text = token.end(), token[0]
        if token.lastgroup == "blank":
            continue
        operator = text.lstrip("0123456789")
        if token.lastgroup == "word":
            text, position = _word(command, position)
            if command.startswith(("<", ">"), position) and text.replace("\\\n", "").isdigit():
                raise _malformed("a line break splits a redirection")
            if command.startswith("$(", position - 1):
                raise unsupported("command substitution", _SUBSTITUTION)
            if "<<" in redirect:
                documents.append((current, len(current.redirects), redirect, text))
            _add_word(current, text, redirect)
            redirect = ""
        elif operator in _REFUSED:
            what, hint = _REFUSED[operator]
            raise unsupported(f"{what}, `{operator}`,", hint)
        elif redirect:
            break
        elif token.lastgroup == "redirect":
            redirect = text
        elif text != "\n" or current != Simple(current.after):  # a line may be empty, or end in && or |
            done.append(_finished(current))
            current = Simple(cast(Joiner, text.replace("\n", ";")))
        while documents and token[0] == "\n":
            owner, index, operator, mark = documents.pop(0)
            content, position = _document(command, position, operator, mark)
            owner.redirects[index] = (0, "<<", Word(content))
    if documents:
        raise _malformed("a here-document has no lines")
    if redirect:
        raise _malformed(f"{redirect} has no file after it")
    if current != Simple() or not done:
        done.append(_finished(current))
    return done


def _word(command: str, position: int) -> tuple[str, int]:
    """A word's text, with a constant `"$(cat <<EOF ...)"` turned into plain quotes; and where it ends."""
    pieces = []
    while True:
        if cat := _CAT.match(command, position):
            content, position = _document(command, cat.end(), cat[1], cat[2])
            if re.search(rf"(?m)^{re.escape(_unquote(cat[2]).text)}.*\)", content):  # bash ends it there
                raise unsupported("a line that starts with the mark and has a `)`", "use another mark.")
            if not (end := _CAT_END.match(command, position)):
                raise unsupported("command substitution", 'end it right after the document: `)"`.')
            pieces.append("'" + content.rstrip("\n").replace("'", "'\\''") + "'")
            position = end.end()
        elif piece := _PIECE.match(command, position):
            pieces.append(piece[0])
            position = piece.end()
        elif pieces:
            return "".join(pieces), position
        else:
            raise _malformed("the command has a quote that is not closed, or ends in a backslash")


def _document(command: str, position: int, operator: str, raw_mark: str) -> tuple[str, int]:
    """The content of the here-document that starts at `position`, and where the line after it starts."""
    mark, indent = _unquote(raw_mark).text, r"\t*" if operator.endswith("-") else ""
    if not re.fullmatch(r"[^\t\n]+", mark):
        raise unsupported("this mark for a here-document", "use a plain word, as in <<'EOF'.")
    end = re.compile(rf"^{indent}{re.escape(mark)}$", re.MULTILINE).search(command, position)
    if not end:
        raise _malformed(f"a here-document has no line that is just {visible_line(mark[:80])}")
    content = re.sub(rf"(?m)^{indent}", "", command[position : end.start()])
    if mark == raw_mark.replace("\\\n", "") and re.search(r"`|\\[$\\\n]|\$[^\s]", content):
        raise unsupported("expansion in a here-document", "quote its mark to pass it as it is: <<'EOF'.")
    return content, min(end.end() + 1, len(command))


def _finished(simple: Simple) -> Simple:
    if not simple.words and simple.env:
        raise unsupported("setting a variable on its own", "put it before the command: `CI=1 pytest`.")
    if not simple.words:
        raise _malformed("the command is empty, or an operator has no command beside it")
    return simple


def _add_word(simple: Simple, raw: str, redirect: str) -> None:
    word = _unquote(raw)
    if redirect:
        operator = redirect.lstrip("0123456789")
        allowed = ("0",) if operator.startswith("<") else ("1", "2")
        descriptor = redirect.removesuffix(operator) or allowed[0]
        if descriptor not in allowed or (operator == ">&" and word.text not in allowed):
            raise unsupported("this redirection", "use <, >, >>, 2>, 2>>, 2>&1 or >&2.")
        inputs = [operator, *(other for fd, other, _ in simple.redirects if fd == 0)]
        if descriptor == "0" and len(inputs) > 1 and "<<" in " ".join(inputs):
            raise unsupported("a second input beside a here-document", "give the command one input.")
        simple.redirects.append((int(descriptor), operator, word))
    elif not simple.words and re.match(r"[A-Za-z_][A-Za-z0-9_]*=", word.pattern):
        if re.search("[=:]~", word.pattern):
            raise unsupported("~ in a variable's value", "use a path relative to the workspace.")
        name, _, value = word.text.partition("=")
        simple.env.append((name, value))
    elif not simple.words and re.fullmatch(_KEYWORDS, word.pattern):
        raise unsupported(f'the shell keyword "{word.text}"', "send each command, joined by && or ;.")
    else:
        simple.words.append(word)


def _unquote(raw: str) -> Word:
    text = pattern = bare = ""
    for part in _PART.finditer(raw):
        escaped, single, double, plain = part.groups()
        if escaped == "\n":
            continue
        if plain:
            text, pattern, bare = text + plain, pattern + plain, bare + plain
            continue
        literal = escaped or single or ""
        if double:
            unescaped = re.sub(r"(?s)\\.", lambda escape: "" if escape[0] == "\\\n" else " ", double)
            _refuse_expansion(unescaped)
            literal = re.sub(r'\\([$`"\\])|\\\n', r"\1", double)
        text += literal
        bare += '"'
        # NUL, which no command holds, marks where a quote began: `""~` and `"A"=1` are plain words.
        pattern += "\0" + re.sub(r"([][*?\\!^~-])", r"\\\1", literal)
    _refuse_expansion(bare)
    if re.search(r"\{[^{}]*?(,|\.\.)[^{}]*+\}", bare[:4096]):
        raise unsupported("brace expansion", "write each name out, or quote the braces.")
    return Word(text, pattern)


def _refuse_expansion(text: str) -> None:
    if "`" in text or "$(" in text:
        raise unsupported("command substitution", _SUBSTITUTION)
    if found := re.search(r'\$[\w{["@*#?$!-]', text, re.ASCII):
        hint = "write the value itself, or single-quote a literal $. The exit code is in the result."
        raise unsupported(f"variable expansion ({found[0]}...)", hint)
