from pathlib import Path

import pytest

from agentguard.core.policy.commands import secret_names
from agentguard.core.policy.load import read_sources
from agentguard.core.policy.rules import programs_in, rule_for, walk
from agentguard.core.policy.schema import check, parse
from agentguard.errors import GuardError
from agentguard.reports.policy.examples import examples, failure
from tests.support import populate

HERE = Path(__file__).parent


def listed(name):
    return [line for line in (HERE / "data" / name).read_text().splitlines() if not line.startswith("#")]


def allows(decide, command):
    try:
        decide(command)
    except GuardError:
        return False
    return True


@pytest.fixture(autouse=True)
def project(ws):
    populate(ws, dict.fromkeys(["src/app.py", "packages/api/a", ".env", "README.md"], ""))


def test_default_allows_everyday_commands(default):
    commands = listed("everyday.txt")
    refused = [command for command in commands if not allows(default, command)]
    assert len(commands) == 312
    assert refused == [
        "find . -name '*.py' | xargs grep -n TODO",
        "find . -name '*.py' -exec wc -l {} +",
        "awk '{print $1}' data.csv",
        "sed -i 's/foo/bar/g' src/app.py",
        "touch src/__init__.py",
        "timeout 60 pytest -q",
    ]


def test_default_allows_most_commands_that_it_was_not_tuned_on(default):
    commands = listed("held-out.txt")
    assert (len(commands), sum(allows(default, command) for command in commands)) == (60, 54)


def test_default_allows_nothing_that_should_be_refused(default):
    commands = listed("refused.txt")
    assert len(commands) == 191
    assert [command for command in commands if allows(default, command)] == []


def test_every_preset_file_is_used_and_valid():
    sources = {*read_sources("install"), *read_sources("readonly"), *read_sources("dev")}
    root = HERE.parents[2]
    assert {s.name for s in sources} == {str(p.relative_to(root)) for p in root.glob("policies/**/*.toml")}
    for source in sources:
        check(parse(source), source.name)
        if "/commands/" in source.name:  # the loader reads no more of these than the first header
            assert list(parse(source)) == ["commands"]
            names = {name for key in parse(source)["commands"] for name in key.split("|")}
            assert names == set(programs_in(source))
            assert "examples" in source.text


@pytest.mark.parametrize("preset", ["default", "readonly", "install"])
def test_examples_hold_and_no_preset_grants_much(load, lookups_for, preset):
    policy = load(extends=[preset])
    lookups = lookups_for(policy)
    found = list(examples(policy))
    assert len(found) > 50 and [each for each in found if failure(each, policy, lookups)] == []
    rules = [rule for name in policy.commands for rule in walk(rule_for(policy, name))]
    assert not any(rule.secrets or rule.unsandboxed for rule in rules) and not secret_names(policy)
    assert any(rule.network for rule in rules) == (preset == "install")
    assert policy.network.allow == ()


def test_readonly_allows_only_what_reads(decider, load):
    decide = decider(extends=["readonly"])
    allowed = [command for command in listed("everyday.txt") if allows(decide, command)]
    assert {"git status", "git branch -a", "git stash list", "ls -la"} <= set(allowed)
    assert [command for command in allowed if not decide(command).read_only] == []
    assert not any(allows(decide, command) for command in ("git stash", "git branch topic", "git tag v1"))
    assert load(extends=["readonly"]).approvals.write == "deny"


@pytest.mark.parametrize(
    "command",
    ["pip install x", "python -m pip install -e .", "uv pip install x", "uv sync", "npm ci", "git fetch"],
)
def test_installs_are_opt_in_and_use_the_network(default, decider, command):
    assert not allows(default, command)
    assert decider(extends=["install"])(command).network


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        *((f"git {it}", True) for it in ("branch --merged main", "tag -l 'v*'", "tag -n --contains HEAD v1")),
        *((f"git {it}", False) for it in ("branch topic", "branch -- --list topic", "branch topic --list")),
        *((f"git {it}", False) for it in ("tag v1", "tag --format -l v1", "config --default get a.b c")),
    ],
)
def test_readonly_takes_a_name_only_where_git_lists(make_guard, command, allowed):
    assert (make_guard(policy="readonly").check(command).status == "ok") == allowed
