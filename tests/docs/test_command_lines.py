"""Every command line in the manual names a real command and real options, by the program's own --help."""

import re
from functools import cache

import pytest

from tests.cli.sessions import agentguard
from tests.docs.manual import BESIDE_THE_CODE, FENCE, PAGES, ROOT, blocks, exchanges, page, spans, table


@cache
def offered(*command):
    """A command's options, each with whether it takes a value, and its subcommands."""
    done = agentguard(*command, "--help")
    assert done.exit_code == 0, done.output
    listed = done.output.partition("\nOptions:\n")[2].partition("\n\n")[0]
    options = {}
    for spellings, value in re.findall(r"(?m)^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", listed):
        options |= dict.fromkeys(spellings.split(", "), bool(value))
    return options, re.findall(r"(?m)^  ([a-z]+)  ", done.output)


def fault(line):
    """The first word that the program would not know, or None."""
    line = re.sub(r"'[^']*'|\"[^\"]*\"", "TEXT", line)
    line = re.split(r" (?:--|\\?\||>|#)(?: |$)", line)[0]
    words = iter(re.sub(r"[][]|\.\.\.", "", re.sub("^ag-", "agentguard ", line)).split()[1:])
    command = ()
    for word in words:
        options, subcommands = offered(*command)
        if word.startswith("-"):
            if word not in options:
                return word
            if options[word]:
                next(words, None)
        elif subcommands:
            if word not in subcommands:
                return word
            command += (word,)
        elif command in (("run",), ("check",)):
            break  # the rest is another program's
    return None


def command_lines(text):
    prose = FENCE.sub("", text)
    lines = re.findall(r"(?m)^    (\S.*)", prose) + [" ".join(span.split()) for span in spans(prose)]
    lines += [line for block in blocks(text, "sh") for line in block.splitlines()]
    lines += [command for block in blocks(text, "console") for command, _ in exchanges(block)]
    for line in lines:
        first, _, rest = line.partition(" ")
        if found := re.search(r"(?:^|-- )((?:agentguard |ag-[a-z]).*)", line):
            yield found[1]
        elif rest and first in offered()[1] and not rest.startswith("="):  # tables leave the program out
            yield f"agentguard {line}"


@pytest.mark.parametrize("page", PAGES + BESIDE_THE_CODE, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_command_lines_are_real(page):
    lines = command_lines(page.read_text())
    assert {line: word for line in lines if (word := fault(line))} == {}


def test_a_wrong_command_line_would_be_found():
    text = (
        "`agentguard aprove`, `undo --again`, `ag-read a --from 2`\n\n    agentguard -C x audit show --any\n"
    )
    assert sorted(map(fault, command_lines(text))) == ["--again", "--any", "--from", "aprove"]


@pytest.mark.parametrize(
    ("name", "header", "command"),
    [
        ("cli.md", "| option | variable", ()),
        ("audit.md", "| option of `show`", ("audit", "show")),
        ("local-model.md", "| option | default", ("agent",)),
    ],
)
def test_the_tables_of_options_are_real(name, header, command):
    listed = {option for row in table(page(name), header) for option in re.findall(r"`(-[\w-]+)", row[0])}
    assert listed
    assert listed <= offered(*command)[0].keys()


def test_every_command_and_wrapper_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in offered()[1] if not re.search(rf"(`|agentguard ){name}\b", text)] == []
    rows = table(page("cli.md"), "| command | wrapper")
    assert {spans(row[1])[0] for row in rows} == {path.name for path in ROOT.glob("wrappers/*")}
