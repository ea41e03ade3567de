import shutil

import pytest

from agentguard.core.policy.programs import trusted_path
from agentguard.errors import Denied, GuardError
from tests.support import populate

ANY = "decision = 'allow'\nany_args = true\n"


def refusal(decide, command):
    with pytest.raises(GuardError) as caught:
        decide(command)
    return caught.value


def executable(root, *paths):
    populate(root, dict.fromkeys(paths, "#!/bin/sh\n"))
    for path in paths:
        (root / path).chmod(0o755)


@pytest.mark.parametrize("name", ["PATH", "LD_PRELOAD", "GIT_DIR", "PYTHONSTARTUP"])
def test_only_harmless_variables_may_lead(default, name):
    assert default("CI=1 pytest -q").stages[0].env == (("CI", "1"),)
    assert f"variable {name} may not" in refusal(default, f"{name}=x pytest -q").message


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("git branch -vD topic", '"-D"'),
        ("git branch --del topic", '"--del"'),
        ("git log --output=out.txt", '"--output"'),
        ("git -c a=b diff", '"-c"'),
        ("find . -name '*.tmp' -delete", '"-delete"'),
        ("find -- . -delete", '"--"'),
        ("sort -ro a b", '"-o"'),
        ("echo ok\ntouch marker", '"touch"'),
        ("env touch marker", "env"),
        ("git push", '"push" is not an allowed subcommand of git (policies/commands/git.toml)'),
        ("git commit -m", "needs a value"),
        ("git stash list -- --output=x", "looks like a flag"),
        ("jest --watch", '"--watch"'),
    ],
)
def test_a_refusal_names_the_word(default, command, named):
    error = refusal(default, command)
    assert error.code == "command_denied" and named in error.message


def test_an_abbreviation_runs_spelt_out(default, decider):
    assert default("git log --onel --max-c=3").stages[0].argv == ("git", "log", "--oneline", "--max-count=3")
    assert "--force" in refusal(decider("[commands.x]\nflags=['--force-with-lease']"), "x --force").message


def test_values_and_words_after_two_dashes_are_not_flags(default):
    assert default("git commit -am --amend").stages[0].argv[-1] == "--amend"
    assert default("grep -rn -- --delete .").read_only


@pytest.mark.parametrize(
    "form",
    [
        *["cat {}", "cat -- {}", "pytest --rootdir={}", "pytest -c{}", "pytest -qc={}", "pytest {}::test"],
        *[
            "grep {} -e x",
            "cat <{}",
            "echo >{}",
            "git show HEAD:{}",
            "git show :0:{}",
            "PYTHONPATH=a:{} pytest",
            "git -C {} log",
        ],
    ],
)
def test_paths_are_confined_wherever_they_stand(default, ws, form):
    populate(ws, {".env": "", "fine/a": ""})
    (ws / "out").symlink_to(ws.parent)
    (ws / "alias").symlink_to(".env")
    assert default(form.format("fine/a")).stages
    codes = [refusal(default, form.format(path)).code for path in ("../x", "out/x", ".env", "alias")]
    assert codes == ["outside_workspace"] * 2 + ["hidden_path"] * 2


def test_a_globs_expansion_is_what_is_checked(default, ws):
    populate(ws, {"a.txt": "", ".env": "", ".env.example": ""})
    assert default("cat * .env*").stages[0].argv == ("cat", "a.txt", ".env.example")
    populate(ws, {"--output=x": ""})
    assert '"--output"' in refusal(default, "git log *").message


def test_a_list_is_never_split_or_expanded(default, ws):
    populate(ws, {"a": ""})
    argv = ("echo", "*", "$(id); ls", "|", "~", "")
    assert [stage.argv for stage in default(list(argv)).stages] == [argv]


def test_only_readers_get_a_read_only_workspace(default):
    commands = [
        "grep TODO a.py | head -5",
        "git log 2>/dev/null",
        "ls > out",
        "ls && mkdir a",
        "git branch x",
    ]
    assert [default(command).read_only for command in commands] == [True, True, False, False, False]
    assert default("git mv a b").mirror


def test_a_workspace_file_is_never_git(default, ws, tmp_path, monkeypatch):
    real = shutil.which("git")
    executable(ws, "git", "bin/git", ".venv/bin/git")
    (tmp_path / "linked").symlink_to(ws / "bin")
    (tmp_path / "host").mkdir()
    (tmp_path / "host/git").symlink_to(ws / "git")
    monkeypatch.chdir(ws)
    monkeypatch.setenv("PATH", f".::bin:{ws}/bin:{tmp_path}/linked:{tmp_path}/host:{real.rpartition('/')[0]}")
    assert shutil.which("git") != real
    assert len(trusted_path(str(ws))) == 2
    assert default("git status").stages[0].program == default(f"{real} status").stages[0].program == real
    for path in ("./git", ".venv/bin/git", f"{ws}/bin/git", f"{tmp_path}/linked/git"):
        assert "not on the trusted PATH" in refusal(default, f"{path} status").message
    assert refusal(default, "uv run git status").code == "command_denied"


@pytest.mark.parametrize("venv", [".venv", "venv", ".env", ".venv-3.12", "tools/py"])
def test_project_tools_come_from_the_venv_first(default, decider, ws, monkeypatch, venv):
    executable(ws, f"{venv}/bin/pytest", f"{venv}/pyvenv.cfg", "sub/a")
    (ws / venv / "bin/python").symlink_to("/usr/bin/python3")
    if "/" in venv:
        monkeypatch.setenv("VIRTUAL_ENV", str(ws / venv))
    decide = decider()
    assert decide("pytest", "sub").stages[0].program == f"{ws}/{venv}/bin/pytest"
    assert decide(f"{venv}/bin/python -m pytest").stages[0].program == f"{ws}/{venv}/bin/python"


def test_the_nearest_node_modules_wins(default, ws):
    executable(ws, "node_modules/.bin/jest", "app/node_modules/.bin/jest")
    assert default("cd app && jest").stages[1].program == f"{ws}/app/node_modules/.bin/jest"


def test_the_decision_does_not_need_the_program(default, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    assert default("cargo test").stages[0].program is None


def test_a_script_is_allowed_by_its_path(decider, ws):
    executable(ws, "scripts/test", "other/test")
    decide = decider(f"[commands.'./scripts/test']\n{ANY}")
    assert decide("cd scripts && ./test -x").stages[1].program == f"{ws}/scripts/test"
    assert refusal(decide, "other/test").code == "command_denied"


@pytest.mark.parametrize("program", ["ssh", "sh", "rm", "python3", "git", "sed", "npm", "unheard-of"])
def test_the_shortest_rule_allows_any_program_and_says_what_it_lifts(default, decider, program):
    command = [program, "-c", "push", "--whatever", "/etc"]
    assert refusal(default, command).code == "command_denied"
    script = decider(f"[commands.{program}]\n{ANY}network = true")(command)
    assert script.network and not script.read_only
    assert ("lifts a denial in policies/" in script.rules[0]) == (program != "unheard-of")


def test_one_subcommand_or_flag_is_added_without_restating_the_rest(decider):
    toml = f"[commands.git.subcommands.push]\n{ANY}network = true\n"
    decide = decider(toml + "[commands.git.subcommands.reset]\nflags = ['--hard !--soft']")
    assert decide("git -C . push -u origin x").network and not decide("git reset --hard -q").network
    assert decide("git status").read_only
    assert "--soft" in refusal(decide, "git reset --soft").message


def test_deny_beats_ask_beats_allow(decider):
    decide = decider(
        f"[commands.pytest]\ndecision='deny'\n[commands.git]\ndecision='ask'\n[commands.x]\n{ANY}"
    )
    assert (decide("x").verdict, decide("x | git status").verdict) == ("allow", "ask")
    for command in ("git status; pytest", "python -m pytest", "uv run python -m pytest"):
        error = refusal(decide, command)
        assert error.code == "command_denied" and error.message.startswith("pytest:")


def test_a_subcommands_rule_holds_under_any_args(decider):
    toml = f"[commands.git]\n{ANY}subcommands.push.decision = 'deny'\nsubcommands.commit.decision = 'ask'"
    decide = decider(toml)
    assert (decide("git gc --auto").verdict, decide("git commit -m push").verdict) == ("allow", "ask")
    for command in ("git push", "git -C . push"):
        assert refusal(decide, command).code == "command_denied"


@pytest.mark.parametrize("grant", ["network = true", "unsandboxed = true", "secrets = ['TOKEN']"])
def test_no_stage_rides_on_anothers_grant(decider, grant):
    decide = decider(f"[commands.x]\n{ANY}{grant}")
    assert len(decide("cd . && x && x").stages) == 3
    assert "separate commands" in refusal(decide, "x && pytest").hint
    if "unsandboxed" in grant:
        with pytest.raises(Denied, match="no sandbox"):
            decide("x | tail")
    else:
        assert decide("x | tail").stages[1].secrets == ()


def test_secrets_go_to_the_subcommand_that_names_them(decider):
    decide = decider("[commands.npm.subcommands.ci]\nsecrets = ['NPM_TOKEN']", extends=["install"])
    assert (decide("npm ci").stages[0].secrets, decide("npm test").stages[0].secrets) == (("NPM_TOKEN",), ())


def test_another_spelling_of_a_trusted_folder_is_not_what_runs(default, ws, monkeypatch):
    real = shutil.which("git")
    (ws / "tools").symlink_to(real.rpartition("/")[0])  # the plan may put a folder of its own here
    monkeypatch.chdir("/")
    for spelling in (f"{ws}/tools/git", f"/proc/self/cwd{real}"):
        assert default([spelling, "status"]).stages[0].program == real


@pytest.mark.parametrize("reader", ["pip list", "python -m json.tool", "yarn --version", "rustc -V"])
def test_a_reader_that_can_run_the_projects_code_shares_no_grant(decider, reader):
    decide = decider(f"[commands.x]\n{ANY}network = true")
    assert decide(reader).stages and decide("x && git status").network
    assert "separate commands" in refusal(decide, f"x | {reader}").hint


@pytest.mark.parametrize("decision", ["ask", "deny"])
def test_a_subcommand_cannot_pass_as_an_operand(decider, decision):
    decide = decider(f"[commands.make.subcommands.deploy]\ndecision = '{decision}'")
    assert decide("make all -- test").verdict == "allow"
    for command in ("make all deploy", "make -- deploy"):
        assert "has a rule of its own" in refusal(decide, command).message


@pytest.mark.parametrize(
    "line", ["args = ['/*/']", r"args = ['/a\/']", "args = ['text', 'tool']", "flags = ['+x']"]
)
def test_a_rule_that_could_not_work_does_not_load(decider, line):
    assert decider("[commands.x]\nargs = ['/(?i)a/']")("x A").stages
    assert refusal(decider, f"[commands.x]\n{line}").code == "invalid_policy"


def test_a_denial_stays_the_presets_until_it_is_lifted(decider, tmp_path):
    populate(tmp_path, {"team.toml": "extends = ['default']\n[commands.rm]\nany_args = true"})
    assert "policies/commands/rm.toml" in refusal(decider("", ["team.toml"]), "rm a").message
    lifted = decider("[commands.rm]\ndecision = 'allow'", ["team.toml"])("rm a")
    assert "lifts a denial in policies/commands/rm.toml" in lifted.rules[0]
