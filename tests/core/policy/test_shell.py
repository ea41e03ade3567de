"""Which commands go to a shell, which wait for the network, and what `dev` leaves of an operator's rules."""

import pytest

from agentguard.core.policy import shell
from agentguard.core.policy.rules import rule_for, walk
from agentguard.errors import GuardError
from agentguard.reports.policy.examples import examples, failure
from agentguard.reports.policy.render import render
from tests.support import populate

TOKEN = '[commands.git.subcommands.push]\nsecrets = ["TOKEN"]\n'


@pytest.fixture
def dev(decider, ws):
    populate(ws, {"src/a.py": ""})
    return decider(extends=["dev"])


def refusal(decide, command):
    with pytest.raises(GuardError) as caught:
        decide(command)
    return str(caught.value)


def test_dev_denies_no_program_and_names_no_host_or_secret(load, lookups_for):
    policy = load(extends=["dev"])
    assert shell.denies_no_program(policy) and not shell.denies_no_program(load())
    rules = [rule for name in policy.commands for rule in walk(rule_for(policy, name))]
    assert not any(rule.secrets or rule.unsandboxed for rule in rules) and not policy.network.allow
    lookups = lookups_for(policy)
    found = list(examples(policy))
    assert len(found) > 50 and [each for each in found if failure(each, policy, lookups)] == []


@pytest.mark.parametrize(
    "command",
    [
        *("pip install requests", "python -u -m pip install -e .", "uv sync", "uv pip install x", "npm i x"),
        *("git -C src push -u origin HEAD", "git pull --rebase", "git clone https://example.org/a /tmp/a"),
        *("gh pr diff 3 | head -30", "git status -sb && gh pr checks", "cargo update -p x", "go mod tidy"),
        *("curl -H 'Origin: http://localhost' https://example.org", "ssh me@build 'cc --version'"),
        "gh pr create --body \"$(cat <<'EOF'\nIt's $5\nEOF\n)\"",
    ],
)
def test_what_needs_another_host_is_recognised_and_gets_no_shell(dev, command):
    script = dev(command)
    assert script.network and not script.shell


@pytest.mark.parametrize(
    "command",
    [
        *("pip install --no-index ./a.whl", "npm ci --offline", "gh pr --help", "git clone . /tmp/copy"),
        *("git fetch ../other main", "curl -s localhost:8000/x", "go install ./cmd/x", "uv tool list"),
        *("git -c a.b=c commit -m push", "git log --grep push", "python -E x.py install", "./build/test"),
    ],
)
def test_what_stays_here_goes_to_the_shell(dev, command):
    script = dev(command)
    assert script.shell and not script.privileged


def test_only_a_use_that_a_rule_describes_counts_as_reading(dev):
    assert [dev(f"sed {it} src/a.py").read_only for it in ("-n 1p", "-i 1d")] == [True, False]


@pytest.mark.parametrize(
    "command",
    [
        *("git push | cat /proc/self/environ", "git push; python x.py", "git push && mine"),
        *("GIT_SSH=./x git push", "git -c core.sshCommand=./x push", "git push; export A=1", "git push >/x"),
        *("LD_PRELOAD=./x.so cat src/a.py | git push", "git push; GIT_EXTERNAL_DIFF=./x git diff"),
    ],
)
def test_nothing_rides_on_a_secret(decider, command):
    decide = decider(TOKEN, ["dev"])
    assert decide("git push 2>&1 | tail -5").stages[0].secrets == ("TOKEN",)
    assert refusal(decide, command).startswith("denied")


@pytest.mark.parametrize("command", ["./git push", "git push $X", "timeout 9 git push", "git push ../mirror"])
def test_a_namesake_a_script_or_a_local_use_gets_no_secret(decider, command):
    assert not decider(TOKEN, ["dev"])(command).privileged


@pytest.mark.parametrize(
    ("toml", "refused", "allowed"),
    [
        ('[commands.git.subcommands.commit]\nflags = ["!--no-verify"]', "git commit --no-verify", "git gc"),
        ('[commands.git.subcommands.reset]\ndecision = "deny"', "git -c a=b reset --hard", "git clean -f"),
        ('[commands.git.subcommands.reset]\ndecision = "deny"', "git -c a=b -C log reset", "git -c a=b log"),
        ("[commands.sed]\nother_args = false", "sed -i 1d a", "sed -n 1p a"),
        ('[commands.tool]\nflags = ["-v"]', "tool -x", "tool -v"),
    ],
)
def test_an_operators_rule_binds_under_dev(decider, dev, toml, refused, allowed):
    decide = decider(toml, ["dev"])
    assert dev(refused).shell and decide(allowed).shell
    assert refusal(decide, refused).startswith("denied")


def test_unlisted_lifts_no_rule(decider):
    decide = decider('approvals.unlisted = "allow"')
    assert decide("touch a").stages[0].program.endswith("/touch")
    assert all(refusal(decide, it) for it in ("rm a", "./rm a", "sed -i 1d a", "echo $HOME", "xargs touch"))


def test_a_shown_policy_decides_the_same(load, decider):
    assert decider(render(load('approvals.shell = "allow"'), {}), extends=())("ls | xargs cat").shell
    assert decider(render(load(extends=["dev"]), {}), extends=())("git reset --hard").shell


def test_a_script_too_long_for_bash_is_refused_with_a_way_forward(dev):
    assert "write_file" in refusal(dev, f"cat > a <<'EOF'\n{'x' * shell.MAX_BYTES}\nEOF")


def test_a_reader_with_a_variable_that_no_rule_lists_may_write(dev):
    assert [dev(f"{it} git status").read_only for it in ("TZ=UTC", "GIT_TRACE=/project/log")] == [True, False]


@pytest.mark.parametrize("name", ["stdbuf", "setsid", "flock", "ionice", "taskset"])
def test_a_released_policys_own_rule_for_a_wrapper_still_allows_it(decider, load, name):
    assert decider(f"[commands.{name}]\nany_args = true")(f"{name} a b").verdict == "allow"
    assert rule_for(load(extends=["dev"]), name).wrapper


def test_a_hint_holds_the_whole_command_or_none_since_half_a_secret_is_not_masked(load, lookups_for):
    policy = load(extends=["dev"])
    with pytest.raises(GuardError) as caught:
        argv = ["curl", "-H", "x" * 280 + "cut-here-" * 4]
        shell.refuse_privileges(shell.judge(policy, argv, "", [], lookups_for(policy)))
    assert "by itself" in caught.value.hint and "cut-here" not in caught.value.hint
