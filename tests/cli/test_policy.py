import pytest
from click.testing import CliRunner

from agentguard import Guard
from agentguard.cli.main import cli
from agentguard.core.log.append import AuditLog
from agentguard.core.log.read import events
from agentguard.core.state import state_folder
from tests.support import populate, snapshot


@pytest.fixture
def ag(ws):
    return lambda *argv: CliRunner().invoke(cli, ["-C", str(ws), *map(str, argv)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("argv", "status", "says"),
    [
        (["mkdir", "made"], 0, "rule: mkdir (policies/commands/mkdir.toml)"),
        (["ls | wc -l"], 0, "runs with: the workspace read-only"),
        (["git", "push"], 2, "[commands.git.subcommands.push]"),
        (["cat", "../x"], 3, "outside the workspace"),
        (["echo $(id)"], 2, "substitution"),
    ],
)
def test_check_explains_and_runs_nothing(ag, ws, guard, argv, status, says):
    result = ag("check", "--", *argv)
    assert (result.exit_code, says in result.output) == (status, True)
    assert snapshot(ws) == {} and guard.status() is None


def test_check_and_run_agree_on_the_folder(ag, guard):
    checked, ran = (ag(command, "--cwd", "new", "--", "ls") for command in ("check", "run"))
    assert (checked.exit_code, checked.output) == (1, ran.output) and "not a folder" in ran.output
    guard.call("write_file", {"path": "new/a", "content": ""})
    assert ag("check", "--cwd", "new", "--", "cat", "../new/a").exit_code == 0


def test_check_counts_the_approvals(ag, tmp_path):
    assert "allowed after approval" in ag("--policy", "install", "check", "git fetch").output
    populate(tmp_path, {"p.toml": "[commands.x]\nunsandboxed = true"})
    assert ag("--policy", tmp_path / "p.toml", "check", "x").exit_code == 2


def test_check_sees_the_plan_and_a_staged_git_is_not_git(ag, guard, ws):
    for path in ("new/a.py", ".venv/bin/git"):
        assert guard.call("write_file", {"path": path, "content": ""}).status == "pending"
    output = ag("check", "cd new && git add *.py").output
    assert "allowed: cd new && git add a.py" in output and str(ws) not in output


def test_init_writes_a_trusted_policy_for_the_project_and_never_overwrites(ag, ws):
    populate(ws, {"Cargo.toml": "", "LICENSE": "", ".github/workflows/ci.yml": ""})
    assert ag("init").exit_code == 0
    text = (ws / "agentguard.toml").read_text()
    assert "Rust" in text and "Python" not in text
    shown = ag("policy", "show").output
    assert 'protected = ["/LICENSE"]' in shown and 'always_review = ["/.github/"]' in shown
    assert ag("init").exit_code == 2 and (ws / "agentguard.toml").read_text() == text


def test_trust_is_needed_again_after_a_change_and_is_logged(ag, ws):
    assert ag("policy", "trust").exit_code == 2
    populate(ws, {"agentguard.toml": "extends = ['default']"})
    assert "not trusted" in ag("check", "ls").output
    assert ag("policy", "trust").exit_code == ag("check", "ls").exit_code == 0
    (event,) = events(state_folder(str(ws)) + "/audit")
    assert event["event"] == "policy_trusted" and event["policy"] in ag("policy", "show").output
    populate(ws, {"agentguard.toml": "extends = ['install']"})
    assert ag("check", "ls").exit_code == 2


def test_policy_test_fails_on_your_examples_and_notes_overridden_presets(ag, tmp_path):
    assert ag("policy", "test").exit_code == 0
    rule = "extends = ['default']\n[commands.rm]\ndecision = 'allow'\nany_args = true\n"
    populate(tmp_path, {"a.toml": rule, "b.toml": rule + "examples.deny = ['rm x']"})
    lifted, wrong = (ag("--policy", tmp_path / name, "policy", "test") for name in ("a.toml", "b.toml"))
    assert lifted.exit_code == 0 and "1 overridden" in lifted.output
    assert wrong.exit_code == 1 and "`rm x` is allowed" in wrong.output


def test_suggested_rules_allow_the_refused_commands_and_little_more(ag, ws, tmp_path):
    populate(ws, {"a.txt": "", "gen.py": ""})
    wanted = [
        "lint -q",
        "lint fmt -check",
        "lint fix --level=2 a.txt",
        "pytest --pdb a.txt",
        "python gen.py",
        "FOO=1 make",
    ]
    never = ["sh -c id", "python -c 1", "python", "git -c a=b log", "lua -e 1", "'x\n[commands.sh]\x1b'"]
    with Guard(ws) as guard:
        for command in wanted + never:
            assert guard.call("run_command", {"command": command}).error.code == "command_denied"
    suggestion = ag("policy", "suggest").output
    assert "any_args" not in suggestion and "\x1b" not in suggestion
    assert "refused on purpose: pytest --pdb" in suggestion
    populate(tmp_path, {"p.toml": "extends = ['default']\n" + suggestion})

    def allowed(command):
        return ag("--policy", tmp_path / "p.toml", "check", command).exit_code == 0

    assert all(map(allowed, [*wanted, "lint fix --level=3 b.txt"]))
    assert not any(map(allowed, [*never, "python other.py", "lint publish", "lint fmt -c", "lint fix ../x"]))


def test_check_counts_untrusted_input(ag, ws, tmp_path):
    toml = "[approvals]\nnetwork = 'allow'\n[paths]\nuntrusted = ['mail']\n[commands.x]\nnetwork = true"
    populate(tmp_path, {"p.toml": toml, "ws/mail": "hello"})
    named = ("--policy", tmp_path / "p.toml")
    assert ag(*named, "check", "x").output.startswith("allowed: x")
    assert ag(*named, "read", "mail").exit_code == 0
    assert ag(*named, "check", "x").output.startswith("allowed after approval: x")


def test_suggest_makes_no_rule_of_a_redaction_or_an_odd_event(ag, ws, guard):
    assert guard.call("run_command", {"command": "git ghp_" + "a1" * 18}).status == "denied"
    log = AuditLog(state_folder(str(ws)) + "/audit")
    log.append("tool_completed", call=[], error="odd")
    log.close()
    output = ag("policy", "suggest").output
    assert "no narrow rule for: git [REDACTED]" in output and "[commands" not in output


def test_trust_shows_what_changed_in_each_file(ag, ws):
    populate(ws, {"agentguard.toml": "extends = ['more.toml']\n", "more.toml": "extends = ['default']\n"})
    assert "Changed" not in ag("policy", "trust").output
    populate(ws, {"more.toml": "extends = ['install']\n"})
    shown = ag("policy", "trust").output
    assert "+++ b/more.toml\n@@ -1 +1 @@\n-extends = ['default']\n+extends = ['install']\n" in shown
    assert "b/agentguard.toml" not in shown
    assert ag("check", "ls").exit_code == 0


def test_check_refuses_a_command_when_its_toolset_is_off(ag, tmp_path):
    populate(tmp_path, {"p.toml": "extends = ['default']\n[tools]\ntoolsets = ['files']"})
    assert ag("check", "ls").exit_code == 0
    result = ag("--policy", tmp_path / "p.toml", "check", "ls")
    assert (result.exit_code, "toolsets" in result.output) == (2, True)


def test_show_says_what_becomes_of_a_program_with_no_rule(ag):
    assert 'unlisted = "deny"' in ag("policy", "show", "nope").output
    assert 'unlisted = "allow"' in ag("--policy", "dev", "policy", "show", "nope").output
