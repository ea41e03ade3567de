import pytest

from agentguard.core.policy.always import Saved
from agentguard.errors import Failed
from agentguard.sandbox import backends
from tests.cli.sessions import transcript
from tests.support import PYTHON, logged, populate, run, session_of

ASKS = f'[approvals]\ncommand = "ask"\nshell = "allow"\nunlisted = "allow"\n{PYTHON}'


def always(request):
    return "always"


def offered(guard, command):
    requests = []
    run(guard, command, approver=lambda request: requests.append(request) or False)
    return requests[0].always


def test_always_covers_the_like_and_can_be_taken_back(make_guard, ws, monkeypatch):
    populate(ws, {"tests/test_a.py": "", "tests/test_b.py": ""})
    guard = make_guard(ASKS)
    assert "exit_code" in run(guard, "wc tests/test_a.py", approver=always).data
    assert [logged(guard, "always_changed")[0][name] for name in ("added", "removed")] == [["wc"], []]
    commands = ("wc -l tests/test_b.py", "ls", "wc tests/test_b.py; ls", "wc $(ls)", "wc .env")
    assert [make_guard(ASKS).check(it).status for it in commands] == ["ok", *["pending"] * 3, "denied"]
    monkeypatch.chdir(ws)
    transcript("""
        $ agentguard policy always
        wc
        $ agentguard policy always --forget ls
        invalid: no rule is "ls"...
        [2]
        $ agentguard policy always --forget wc
        # There are none.
    """)
    assert guard.check("wc tests/test_a.py").status == "pending"


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("pytest tests/test_a.py -q", ["pytest"]),
        ("git status -s && npm run build --silent", ["git status", "npm run build"]),
        ("python3 tools/gen.py --all", ["python3 tools/gen.py"]),
        ("python3 -m http.server 80", ["python3 -m http.server"]),
        ("uv run pytest -q", ["uv run pytest"]),
        ("pdm run python x.py", ["pdm run python x.py"]),
        *((it, []) for it in ("python3", "python3 -c 1", "python3 -u x.py", "ls; python3 -c 1")),
        *((it, []) for it in ("timeout 5 ls", "bash x.sh", "ls $HOME", "export A=1; ls", "uv run -q pytest")),
    ],
)
def test_the_rule_is_narrow_and_never_a_whole_interpreter(make_guard, command, rules):
    assert list(offered(make_guard(ASKS), command)) == rules


def test_always_with_nothing_on_offer_is_a_plain_yes(make_guard):
    guard = make_guard(ASKS)
    assert run(guard, "python3 -c 'print(1)'", approver=always).data["stdout"] == "1\n"
    assert guard.check("python3 -c 'print(1)'").status == "pending"


def test_it_covers_a_program_that_a_script_starts(make_guard):
    guard = make_guard('[approvals]\nshell = "allow"\nunlisted = "ask"')
    asked = []
    result = run(guard, "x=touch; $x a.txt", approver=lambda request: asked.append(request) or "always")
    assert (result.data["exit_code"], len(asked)) == (0, 1)
    assert run(guard, "for f in b.txt; do touch $f; done").data["exit_code"] == 0
    assert run(guard, "for f in b.txt; do od $f; done").plan.actions


def test_a_secret_is_asked_about_each_time_and_so_is_the_network_after_untrusted_input(make_guard, ws):
    populate(ws, {"inbox": "x"})
    rules = '[paths]\nuntrusted = ["inbox"]\n[commands.true]\nnetwork = true\n'
    guard = make_guard(rules)
    assert offered(guard, "true") == ("true",)
    session_of(guard).change_always(Saved([("true",)]))
    assert guard.check("true").status == "ok"
    with_secret = make_guard(rules + 'secrets = ["TOKEN"]', plan="secret")
    assert with_secret.check("true").status == "pending" and offered(with_secret, "true") == ()
    guard.call("read_file", {"path": "inbox"})
    assert guard.check("true").status == "pending"


def test_shell_and_unlisted_never_give_an_unsandboxed_run(make_guard, monkeypatch, tmp_path):
    def no_sandbox(policy, workspace):
        raise Failed("sandbox_unavailable", "no sandbox can start here")

    monkeypatch.setattr(backends, "choose", no_sandbox)
    guard = make_guard('[approvals]\nshell = "allow"\nunlisted = "allow"\nunsandboxed = "allow"')
    assert run(guard, "ls").data["backend"] == "none"
    for command in ("touch a", "echo $HOME", "ls | xargs echo"):
        result = run(guard, command)
        assert result.status == "denied" and "With no sandbox" in result.error.hint
    populate(tmp_path, {"dev.toml": 'extends = ["dev"]\napprovals.unsandboxed = "allow"'})
    dev = make_guard(policy=tmp_path / "dev.toml", plan="untainted")
    assert run(dev, "ls").data["backend"] == "none"
    assert run(dev, "bash -c true").status == "denied"


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("python3 -m pip list", ("python3 -m pip list",)),
        ("python3 -m pip install x", ("python3 -m pip install",)),
        ("git fetch origin", ("git fetch origin",)),
        *(
            (it, ())
            for it in ("git -C . status", "git -C . fetch", "pip -q list", "curl --version", "git fetch .")
        ),
    ],
)
def test_the_rule_covers_no_use_of_the_network_but_the_one_asked_about(make_guard, tmp_path, command, rules):
    populate(tmp_path, {"dev.toml": 'extends = ["dev"]\napprovals.command = "ask"'})
    assert offered(make_guard(policy=tmp_path / "dev.toml"), command) == rules
