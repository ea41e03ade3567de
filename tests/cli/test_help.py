import os
import re
import shlex
import subprocess
import sys

import click
import pytest

from agentguard.cli.main import cli
from tests.cli.sessions import AGENTGUARD, agentguard, transcript


def every_command(command=cli, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from every_command(command.get_command(context, name), (*path, name))


@pytest.mark.parametrize("path", list(every_command()), ids=" ".join)
def test_help_has_an_example_whose_options_exist(path):
    done = agentguard("-C", "no-such-folder", *path, "--help")
    assert done.exit_code == 0
    examples = re.search(r"Examples?:(.*?)(\nOptions:|\Z)", done.output, re.DOTALL)[1]
    uses = re.findall(rf"agentguard .*?{' '.join(path)}(.*)", examples)
    assert uses
    if path not in {other[:-1] for other in every_command()}:
        options = done.output.partition("\nOptions:")[2]
        for use in uses:
            own = re.split(r" -- | [|&>#]+ ", re.sub(r"'[^']*'|\"[^\"]*\"", "x", use))[0]
            for word in shlex.split(own.rstrip("\\")):
                assert not word.startswith("--") or word.partition("=")[0] in options


def test_a_misspelt_command_gets_a_suggestion():
    transcript("""
        $ agentguard aprove
        ...No such command 'aprove'. Did you mean 'approve'?
        [2]
    """)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (
            "agentguard re",
            {f"plain,re{it}" for it in ("ad", "view", "ject", "store", "fresh", "solve", "wind")},
        ),
        ("agentguard approve --d", {"plain,--digest"}),
        ("agentguard read sr", {"file,sr"}),
    ],
)
def test_the_shell_completes_commands_options_and_paths(typed, offered):
    request = {
        "_AGENTGUARD_COMPLETE": "bash_complete",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(typed.count(" ")),
    }
    done = subprocess.run(AGENTGUARD, env=os.environ | request, capture_output=True, text=True, check=True)
    assert set(done.stdout.split()) == offered


def test_a_tool_command_loads_no_other_commands_and_no_heavy_library(project):
    program = (
        "import sys; from agentguard.cli.main import cli;"
        "cli(['run', 'true'], standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    assert "agentguard.cli.commands.run" in loaded
    assert not loaded & {
        "agentguard.cli.commands.decide",
        "agentguard.cli.commands.audit",
        "agentguard.core.git.rewrite.git_plan",
        "mcp",
        "jsonschema",
        "rapidfuzz",
    }


def test_the_help_lists_each_command_once_whole_and_starts_with_the_first_ones():
    lines = agentguard("--help").output.splitlines()
    rows = [found.groups() for line in lines if (found := re.match(r"  ([a-z]+) {2,}(.*)", line))]
    assert sorted(name for name, _ in rows) == sorted(cli.list_commands(click.Context(cli)))
    assert [name for name, text in rows if text.endswith("...")] == []
    assert all(f"\n  {name} " in "\n".join(lines[:23]) for name in ("init", "launch", "review", "undo"))


@pytest.mark.parametrize("group", ["audit", "policy"])
def test_a_groups_help_cuts_no_summary(group):
    rows = agentguard("-C", "no-such-folder", group, "--help").output.partition("\nCommands:")[2]
    assert rows and "..." not in rows


@pytest.mark.parametrize("words", ["status -C .", "run --policy dev ls", "audit verify --plan=x"])
def test_an_option_of_the_program_that_follows_the_command_is_told_where_to_go(project, words):
    done = agentguard(*words.split())
    assert done.exit_code == 2 and "goes before the command" in done.output
