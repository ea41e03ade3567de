"""The machine's policy only narrows, and nothing loosens it."""

import os
import subprocess

import pytest

from agentguard.core.policy import machine, stricter
from agentguard.core.policy.hosts import shared
from agentguard.core.policy.model import Policy
from tests.sandbox.servers import web_server
from tests.support import PYTHON, approve, git, need, populate, run, script, write

WORD = "mauve" + "heron"


@pytest.fixture
def team(tmp_path, monkeypatch):
    """Where the machine's policy goes. It is not there yet."""
    path = tmp_path / "machine.toml"
    monkeypatch.setattr(machine, "PATH", str(path))
    return path


@pytest.fixture
def dev(make_guard):
    return lambda toml="", **options: make_guard(toml, preset="dev", **options)


def names(team, result):
    return str(team) in result.output


def test_it_is_read_from_etc_and_no_variable_moves_it(ws, tmp_path):
    need("unshare")
    populate(tmp_path, {"ws/a.txt": WORD, "etc/agentguard/policy.toml": '[paths]\nhidden = ["a.txt"]'})
    command = "ag-read a.txt; mount -t overlay -o lowerdir=$0:/etc none /etc; echo AFTER; ag-read a.txt 2>&1"
    variables = os.environ | {"AGENTGUARD_POLICY": "dev", "HOME": str(tmp_path), "XDG_CONFIG_DIRS": "/none"}
    argv = ["unshare", "-rm", "sh", "-c", command, tmp_path / "etc"]
    done = subprocess.run(argv, cwd=ws, env=variables, capture_output=True, text=True)
    before, after = done.stdout.split("AFTER")
    assert WORD in before and WORD not in after and "/etc/agentguard/policy.toml" in after


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("folder", ["", "data"])
def test_its_paths_hold_from_any_folder(ws, team, dev, folder, in_git):
    populate(ws, {"data/private.txt": WORD, "data/terms.txt": ""})
    if in_git:
        git(ws, "init", "-q")
    inner = "" if folder else "data/"
    guard = dev('[paths]\nhidden = ["!private.txt"]\nprotected = ["!terms.txt"]', folder=ws / folder)
    assert WORD in run(guard, "grep -r mauve .").data["stdout"]
    team.write_text('[paths]\nhidden = ["/data/private.txt"]\nprotected = ["/data/terms.txt"]')
    assert run(guard, "grep -r mauve .").data["stdout"] == ""
    for result in (
        guard.call("read_file", {"path": f"{inner}private.txt"}),
        write(guard, f"{inner}terms.txt", "x"),
    ):
        assert result.status == "denied" and names(team, result)


def test_a_project_can_open_a_usual_secret_unless_the_machine_starts_from_base(ws, team, dev):
    populate(ws, {".env": "a", "prod.env": "b"})
    guard = dev('[paths]\nhidden = ["!.env", "!prod.env"]')
    team.write_text('[paths]\nhidden = ["other"]')
    assert guard.hidden_files() == {}
    team.write_text('extends = ["base"]')
    assert list(guard.hidden_files()) == [".env", "prod.env"]


@pytest.mark.parametrize("loose", ['[approvals]\nwrite = "allow"', '[effects]\nauto_apply = ["*"]'])
def test_a_review_that_it_asks_for_happens(ws, team, dev, loose):
    guard = dev(loose)
    assert write(guard, "a", "a").status == "ok"
    team.write_text('[approvals]\nwrite = "plan"')
    assert write(guard, "b", "b").status == "pending" and not (ws / "b").exists()
    team.write_text('[approvals]\nwrite = "deny"')
    assert names(team, write(guard, "c", "c"))


def test_it_allows_nothing(ws, team, guard):
    before = guard.policy()
    team.write_text(
        'extends = ["dev"]\n[approvals]\nwrite = "allow"\nunsandboxed = "allow"\n[limits]\njobs = 99\n'
        '[paths]\nreadable = ["/usr"]\nhidden = ["!.env"]\nscratch = ["src/"]\n'
        '[effects]\nauto_apply = ["*"]\n'
        '[network]\nallow = ["example.org"]\nhost_ports = [5432]\nmodel_tools = true\n'
        '[tools]\nmodules = ["x"]\napprovals.x = "allow"\n[sandbox]\nenv = ["A"]\nread = ["/usr"]\n'
        'engine_args = ["--debug"]\nrun_args = ["--privileged"]\nssh.host = "example.org"'
    )
    after = guard.policy()
    assert after.machine and after.paths == before.paths
    keys = [*stricter.BY_KEY, *stricter.UNORDERED]
    assert [key for key in keys if stricter.value_of(after, key) != stricter.value_of(before, key)] == []
    assert guard.check("rm a").status == "denied"


def test_every_setting_has_its_way_of_narrowing():
    sections = {name: getattr(Policy(), name) for name in Policy.__struct_fields__}
    keys = {f"{name}.{key}" for name, it in sections.items() for key in getattr(it, "__struct_fields__", ())}
    patterns = {
        "paths.hidden",
        "paths.protected",
        "paths.untrusted",
        "paths.scratch",
        "effects.always_review",
    }
    assert keys == {*stricter.BY_KEY, *stricter.UNORDERED, *patterns}


LOOSENING = """
[commands.touch]
any_args = true
wrapper = true
[commands.git]
any_args = true
subcommands.data = { any_args = true }
[commands.env]
wrapper = false
"""


@pytest.mark.sweep
@pytest.mark.parametrize("toml", ["", LOOSENING])
@pytest.mark.parametrize(
    "command",
    [
        "touch x",
        "/usr/bin/touch x",
        ["env", "touch", "x"],
        "env touch x",
        "p=tou; ${p}ch x",
        "echo x | xargs touch",
        "git tag v1",
        "git -C data tag v1",
        "uv run ruff clean",
        "make all deploy",
    ],
)
def test_a_command_that_it_denies_does_not_run(ws, team, dev, toml, command):
    populate(ws, {"data/a": ""})
    guard = dev(toml)
    if toml == "":
        assert guard.check(command).status == "ok"
    rules = ("touch", "git.subcommands.tag", "ruff.subcommands.clean", "make.subcommands.deploy")
    team.write_text("".join(f'[commands.{name}]\ndecision = "deny"\n' for name in rules))
    result = run(guard, command)
    assert result.error.code == "command_denied" and names(team, result)
    assert "operator can add" not in result.output and "dev preset" not in result.output
    assert guard.status() is None


def test_the_rest_of_a_program_still_runs(team, dev):
    team.write_text('[commands.git.subcommands.push]\ndecision = "deny"')
    guard = dev()
    assert guard.check("git commit -m push").status == "ok"
    assert run(guard, "env echo a | xargs echo").data["stdout"] == "a\n"
    assert names(team, guard.check("git push"))


@pytest.mark.parametrize(
    "command", ["for i in 1; do echo; done", "bash -c true", ["sh", "-c", "true"], "awk 1 a"]
)
def test_it_can_take_devs_shell_away(team, dev, command):
    guard = dev('[commands.awk]\ndecision = "allow"')
    assert guard.check(command).status == "ok"
    team.write_text('[approvals]\nshell = "deny"\n[commands.awk]\ndecision = "deny"')
    result = guard.check(command)
    assert result.status == "denied" and names(team, result) and "dev preset" not in result.output
    assert guard.check("ls | wc -l").status == "ok"


@pytest.mark.parametrize("asking", ['[commands.touch]\ndecision = "ask"', '[approvals]\ncommand = "ask"'])
def test_no_always_answers_its_question(team, make_guard, asking):
    guard = make_guard(
        f"{asking}\n" + ("" if "touch" in asking else "[commands.touch]\n") + "any_args = true"
    )
    run(guard, "touch x", approver=lambda request: "always")
    assert guard.check("touch x").status == "ok"
    team.write_text(asking)
    result = guard.check("touch x")
    assert result.status == "pending" and names(team, result)


@pytest.mark.parametrize(
    ("ours", "theirs", "left"),
    [
        (["a.org", "b.org:443"], ["a.org"], ["a.org"]),
        (["a.org"], ["A.org.:443"], ["a.org:443"]),
        (["*.a.org:443"], ["x.a.org", "a.org"], ["x.a.org:443"]),
        (["x.a.org:443", "xa.org:443", "*.y.a.org:443"], ["*.a.org"], ["x.a.org:443", "*.y.a.org:443"]),
        (["[::1]:80", "[::1]:81"], ["[::1]"], ["[::1]:80"]),
        (["[0::1]:80", "127.0.0.1:80"], ["[::1]", "*.0.0.1"], ["[0::1]:80"]),
        ([], ["a.org"], []),
    ],
)
def test_hosts_are_those_that_both_list(ours, theirs, left):
    assert list(shared(tuple(ours), tuple(theirs))) == left


@pytest.mark.parametrize("by", ["the list", "a yes", "always"])
def test_no_other_host_is_reached(team, make_guard, by):
    with web_server() as server:
        place = f"127.0.0.1:{server.port}"
        listed = ["127.0.0.1:1", *([place] if by == "the list" else [])]
        guard = make_guard(f"{PYTHON}network = true\n[network]\nallow = {listed}")
        guard.ask_about_hosts(lambda command, host, ended: "always" if by == "always" else True)

        def fetch():
            script(guard, f"import urllib.request as u; u.urlopen('http://{place}/')")
            return approve(guard, actions=True)

        assert fetch().data["actions"][0]["exit_code"] == 0
        team.write_text('[network]\nallow = ["127.0.0.1:1"]')
        refused = fetch()
        assert refused.data["actions"][0]["exit_code"] == 1 and names(team, refused)


def test_its_limits_hold(team, dev):
    guard = dev("[limits]\ntimeout_seconds = 900\noutput_bytes = 1_000_000")
    assert run(guard, "seq 100000").data["exit_code"] == 0
    team.write_text("[limits]\nmax_timeout_seconds = 60\noutput_bytes = 1000")
    assert guard.policy().limits.timeout_seconds == 60
    assert names(team, run(guard, "seq 100000"))
    assert names(team, guard.call("run_command", {"command": "true", "timeout_seconds": 61}))


def test_the_ways_round_it_are_closed_unless_it_opens_them(ws, tmp_path, team, dev):
    populate(tmp_path, {"tools/__init__.py": ""})
    guard = dev(
        '[approvals]\nunsandboxed = "allow"\n[commands.cat]\nunsandboxed = true\n'
        '[tools]\nfolders = ["tools"]\n'
        "[network]\nhost_ports = [5432]\n[sandbox]\nhost_loopback = true"
    )
    team.write_text("# nothing yet")
    assert guard.check("cat a").status == "ok" and guard.policy().tools.folders
    team.write_text("[network]\nallow = []")
    policy = guard.policy()
    assert names(team, guard.check("cat a"))
    assert not (policy.tools.folders or policy.network.host_ports or policy.sandbox.host_loopback)
    team.write_text('[approvals]\nunsandboxed = "ask"')
    assert guard.check("cat a").status == "pending"
    refused = dev('[sandbox]\nrun_args = ["--network=host"]').check("true")
    assert refused.error.code == "invalid_policy" and names(team, refused)


@pytest.mark.parametrize("service", ["modal", "daytona"])
def test_a_project_is_sent_to_a_service_only_if_it_names_that_one(team, make_guard, service):
    guard = make_guard(f'[sandbox]\nbackend = "{service}"')
    assert guard.policy().sandbox.backend == service
    team.write_text('[paths]\nhidden = ["*.csv"]')
    refused = guard.check("cat a")
    assert refused.error.code == "invalid_policy" and names(team, refused)
    assert make_guard('[sandbox]\nbackend = "podman"').policy().sandbox.backend == "podman"
    team.write_text(f'[sandbox]\nbackend = "{service}"')
    assert guard.policy().sandbox.backend == service


def test_a_rules_secret_is_no_way_round_its_variables(team, make_guard, monkeypatch):
    monkeypatch.setenv("OUR_LOGIN", WORD)
    guard = make_guard(f'{PYTHON}secrets = ["OUR_LOGIN"]')
    code = "import os; print(os.environ['OUR_LOGIN'][::-1])"
    team.write_text('[sandbox]\nenv = ["OUR_LOGIN"]')
    assert WORD[::-1] in script(guard, code).output
    team.write_text("[sandbox]\nenv = []")
    assert names(team, script(guard, code))


def test_a_granted_folder_is_no_way_round_its_paths(tmp_path, team, dev):
    populate(tmp_path, {"other/customers/a": WORD})
    guard, probe = dev('[sandbox]\nread = ["other"]'), f"x={tmp_path}/other/customers; cat $x/a"
    assert WORD in run(guard, probe).output
    team.write_text('[paths]\nhidden = ["customers/"]')
    assert WORD not in run(guard, probe).output


def test_an_action_from_before_it_changed_does_not_run(team, dev):
    guard = dev()
    run(guard, "git fetch")
    team.write_text('[commands.git.subcommands.fetch]\ndecision = "deny"')
    assert approve(guard).error.code == "policy_changed"


@pytest.mark.parametrize(
    "fault", ["not TOML", "a wrong key", "a folder", "a link to nothing", "a missing file"]
)
def test_nothing_runs_while_it_is_broken(team, guard, fault):
    assert run(guard, "true").status == "ok"
    if fault == "a folder":
        team.mkdir()
    elif fault == "a link to nothing":
        team.symlink_to("gone")
    else:
        team.write_text(
            {"not TOML": "[", "a wrong key": "[paths]\nhiden = []"}.get(fault, 'extends = ["b.toml"]')
        )
    for result in (run(guard, "true"), guard.call("list_files", {}), guard.check("true")):
        assert result.error.code == "invalid_policy" and names(team, result)
