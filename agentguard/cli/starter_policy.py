"""The short policy that `init` writes for the project that it finds."""

import os
import re
from collections.abc import Callable, Collection

import click

from agentguard.base.display import visible_line
from agentguard.cli.options import Options
from agentguard.core.policy.load import WORKSPACE_POLICY
from agentguard.core.policy.toml import table
from agentguard.errors import Invalid

# Name, the files that show it, and what `default` allows for it.
_PROJECTS = (
    ("Python", "pyproject.toml setup.py setup.cfg requirements.txt", "pytest, ruff, mypy, uv run"),
    ("Node", "package.json", "npm test, npm run, npx tsc"),
    ("Rust", "Cargo.toml", "cargo build, test, clippy, fmt"),
    ("Go", "go.mod", "go build, test, vet, fmt"),
    ("make", "Makefile GNUmakefile makefile", "make TARGET"),
    ("git", ".git", "status, diff, log, add, commit; not push"),
)
_CI = {".github": "/.github/", ".gitlab-ci.yml": "/.gitlab-ci.yml", ".circleci": "/.circleci/"}
CHOICE = """\
default: a strict list of programs and flags, and no shell. It refuses much of what agents try.
dev:     any command, in a real shell. The same sandbox and review protect you; the network still asks."""
_ALLOWS = {
    "dev": "any command that stays in the sandbox, in a real shell. One that needs the network waits for you",
    "readonly": "readers (ls, cat, grep, ...) and the part of git that reads",
    "install": "what default does, and installs from the hosts that you list under [network] allow",
}
_ADD = """# To allow another program:
# [commands."./scripts/test"]
# decision = "allow"
# any_args = true
"""
_NARROW = """# The hosts that installs, git fetch and their like may reach:
# [network]
# allow = ["git.example.org:443"]

# To deny a program:
# [commands.terraform]
# decision = "deny"
"""


def write_starter(options: Options, preset: str) -> None:
    """Write it, unless the workspace has a policy, and trust it."""
    path = os.path.join(options.workspace, WORKSPACE_POLICY)
    text = starter(os.listdir(options.workspace), preset)
    options.state()  # if there can be no record of trust, leave no file that would refuse every call
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        hint = "read it and run `agentguard policy trust`, or remove it first."
        raise Invalid("already_exists", f"{WORKSPACE_POLICY} exists, and was left as it is", hint) from None
    click.echo(f"wrote {WORKSPACE_POLICY}")
    trust_policy(options, lambda shown: True)


def trust_policy(options: Options, accept: Callable[[str], bool]) -> None:
    for name in options.guard(plan="default").trust(accept):
        click.echo(f"trusted {visible_line(name)}")
    if options.policy:
        click.echo(
            f"note: {visible_line(options.policy)} is named, so only this file's path rules hold.",
            err=True,
        )


def starter(names: Collection[str], preset: str) -> str:
    """`names` are those in the workspace's root."""
    present = [(name, allowed) for name, marks, allowed in _PROJECTS if set(marks.split()) & set(names)]
    found = [f"#   {name}: {allowed}\n" for name, allowed in present]
    here = ", here:" if found else "."
    allows = f"readers (ls, cat, grep, ...) and the usual tools{here}\n{''.join(found)}"
    if preset in _ALLOWS:
        allows = f"{_ALLOWS[preset]}.\n"
    write = "deny" if preset == "readonly" else "plan"
    licences = [f"/{name}" for name in sorted(names) if re.fullmatch(r"(LICEN[CS]E|COPYING)[\w.-]*", name)]
    always = [pattern for name, pattern in _CI.items() if name in names]
    heading = "[effects]  # these need review even if writes are allowed"
    review = "\n" + table(heading, {"always_review": always})
    return f"""\
# agentguard's policy for this project. After a change, run `agentguard policy trust`.
# `agentguard check -- COMMAND` explains a decision; `agentguard policy show` prints all that applies.

# {preset} allows {allows}extends = ["{preset}"]

[approvals]
write = "{write}"  # plan: one review at the end | ask: at each change | allow: at once, with undo | deny

# gitignore syntax. No tool sees a hidden path (the usual secrets are); none changes a protected one.
{table("[paths]", {"hidden": [], "protected": licences})}\
{review if always else ""}
{_NARROW if preset == "dev" else _ADD}"""
