"""A process that says where colours start: a line of JSON in, a line of JSON out.

Some text makes a lexer's patterns run for hours. In the server nothing could stop that; here a timer does.
"""

import json
import signal
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from pygments.lexers import find_lexer_class_for_filename

_MOST_SECONDS = 0.5  # of the processor's time
_CLASSES = {
    "Comment": "comment",
    "Keyword": "keyword",
    "Operator.Word": "keyword",
    "Literal.String": "string",
    "Literal.Number": "constant",
    "Keyword.Constant": "constant",
    "Name.Builtin": "constant",
    "Name.Attribute": "constant",
    "Name.Function": "name",
    "Name.Class": "name",
    "Name.Decorator": "name",
    "Name.Tag": "name",
    "Generic.Heading": "name",
    "Generic.Subheading": "name",
}


@cache
def _lexer(name: str) -> Any:
    kind = find_lexer_class_for_filename(name)
    return kind and kind()


@cache
def _class(token: tuple[str, ...]) -> str:
    return _CLASSES.get(".".join(token[:2])) or _CLASSES.get(".".join(token[:1]), "")


def _colours(name: str, lines: list[str]) -> list[list[tuple[int, str]]]:
    found: list[list[tuple[int, str]]] = [[] for _ in lines]
    row = column = 0
    with suppress(Exception, KeyboardInterrupt):  # a lexer's fault costs only colour
        lexer = _lexer(name)
        signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_SECONDS)
        for _, token, value in lexer.get_tokens_unprocessed("\n".join([*lines, ""])) if lexer else ():
            for index, part in enumerate(value.split("\n")):
                if index:
                    row, column = row + 1, 0
                if part and (not found[row] or found[row][-1][1] != _class(token)):
                    found[row].append((column, _class(token)))
                column += len(part)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return found


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    for request in sys.stdin:
        print(json.dumps(_colours(*json.loads(request))), flush=True)
