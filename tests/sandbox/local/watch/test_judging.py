"""A real shell, whose programs are judged as they start."""

import errno
import json
import os
import subprocess
import sys

import pytest

from agentguard.sandbox.local.watch import caller, watcher
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.support import logged, populate, run

SHELL = 'approvals.shell = "allow"\n'
NO_RM = '[commands.rm]\ndecision = "deny"\n'
WAYS_TO_RM = [
    "p=r; ${p}m file",
    "echo file | xargs rm",
    "env rm file",
    "timeout 5 nice env X=1 rm file",
    "x=$(rm file)",
    "eval 'r''m file'",
    "sh -c 'r=rm; $r file'",
    "f() { /bin/rm file; }; f",
    "(exec -a ls rm file)",
    "( (sleep 0.05; rm file) & ); while [ -e file ]; do :; done",
    "PATH=/nowhere:$PATH command rm file",
]


@pytest.fixture(autouse=True)
def project(ws):
    populate(ws, {"file": "hello\n", "docs/a.md": "a\n"})


def test_default_with_a_shell_has_loops_and_substitutions(under):
    loop = 'for name in $(ls docs); do echo "$name" | xargs -I@ timeout 5 cat docs/@; done > all'
    command = f"{loop}; diff <(cat all) docs/a.md"
    assert run(under("default"), command).error.code == "unsupported_syntax"
    result = run(under("default", SHELL), command)
    assert (result.data["exit_code"], [it.path for it in result.plan.changes]) == (0, ["all"]), result.output


@pytest.mark.sweep
@pytest.mark.parametrize(("preset", "toml"), [("default", SHELL), ("dev", NO_RM)])
def test_a_denied_program_is_stopped_however_it_is_reached(under, preset, toml):
    free, guard = under("dev", plan="free"), under(preset, toml)
    for way in WAYS_TO_RM:
        command = f"echo $(echo early) > made; {way}; echo late"
        assert "file" in [it.path for it in run(free, command).plan.changes], way
        free.reject()
        result = run(guard, command)
        assert (result.status, result.error.code, result.plan) == ("denied", "command_denied", None), way
        if "X=1" not in way or preset == "dev":
            assert result.error.message.startswith("rm: the policy denies it (") and ".toml)" in result.output
        assert result.data["stopped"] == "refused" and "late" not in result.data["stdout"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("x=push; git ${x}", 'git: "push" is not an allowed subcommand'),
        ("x=-i; sed $x 1d file", 'sed: "-i" is not an allowed flag'),
        ("x=/etc/hosts; cat $x", "cat: /etc/hosts is outside the workspace"),
        ("cd /etc && cat $(echo hosts)", "cat: hosts is outside the workspace"),
        ("x=.env; cat $x", "cat: .env is hidden"),
        ("export LD_PRELOAD=./x.so; cat $PWD/file", "the variable LD_PRELOAD may not be set"),
        ("x=--onel; git log $x", "write --oneline"),
        ("x=touch; $x a", '"touch" is not an allowed program'),
    ],
)
def test_a_program_is_judged_with_what_it_really_has(under, command, named):
    result = run(under("default", SHELL), command)
    assert result.status == "denied" and named in result.output and result.plan is None


def test_a_workspace_file_does_not_pass_for_an_allowed_program(under, ws):
    populate(ws, {"bin/cat": "#!/bin/sh\necho mine\n"})
    (ws / "bin/cat").chmod(0o755)
    assert run(under("dev"), "x=bin; $x/cat").data["stdout"] == "mine\n"
    assert run(under("default", SHELL), "x=bin; $x/cat").error.code == "command_denied"


def test_what_an_allowed_program_starts_is_recorded_and_not_judged(under, ws):
    populate(ws, {"Makefile": "SHELL = /bin/bash\nall:\n\tfor f in file; do rm $$f; done\n"})
    guard = under("default", SHELL)
    result = run(guard, "x=make; $x")
    recipe = ["/bin/bash", "-c", "for f in file; do rm $f; done"]
    expected = [["bash", "-c", "x=make; $x"], ["make"], recipe, ["rm", "file"]]
    assert result.data["processes"] == expected
    assert logged(guard, "tool_completed")[-1]["processes"] == expected
    shown = agentguard("-C", ws, "audit", "show", logged(guard, "tool_requested")[-1]["seq"]).output
    assert shown.index(" rm file\n") < shown.index("-hello")


def test_programs_are_recorded_without_a_shell_too(under):
    assert run(under("default"), "cat file | wc -l").data["processes"] == [["cat", "file"], ["wc", "-l"]]


def test_they_are_recorded_without_the_right_to_read_any_process(ws):
    as_anyone = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    argv = [*as_anyone, *AGENTGUARD, "-C", ws, "call", "run_command", '{"command": "cat file"}']
    assert json.loads(subprocess.check_output(argv))["data"]["processes"] == [["cat", "file"]]


@pytest.mark.sweep(1)
@pytest.mark.slow
def test_the_record_is_capped_and_masked(under, ws):
    secret = "s" + os.urandom(12).hex()
    populate(ws, {".env": f"TOKEN={secret}\n"})
    guard = under("dev")
    words = f"{secret[:9]}''{secret[9:]} $(printf %2000s | tr ' ' x) $(seq 200)"
    data = run(guard, f"/bin/true {words}; seq 1100 | xargs -n1 true").data
    (long,) = [argv for argv in data["processes"] if argv[0] == "/bin/true"]
    assert (long[2], long[-1], len(long)) == ("[2,000 characters]", "[more arguments]", 101)
    assert (len(data["processes"]), data["processes_started"]) == (1000, 1106)
    assert secret not in json.dumps([data, logged(guard)])


def test_a_missing_program_is_not_found_as_in_bash(under):
    result = run(under("default", SHELL), "x=nope; $x; echo $?; ./$x; echo $?; x=file; ./$x; echo $?")
    assert result.data["stdout"] == "127\n127\n126\n"


def test_a_list_is_judged_behind_its_wrapper_too(under):
    guard = under("dev", NO_RM)
    assert run(guard, ["env", "echo", "$HOME"]).data["stdout"] == "$HOME\n"
    assert run(guard, ["bash", "-c", "rm file"]).status == "denied"
    assert run(guard, ["find", "file", "-exec", "rm", "{}", ";"]).status == "denied"


def test_an_operators_denial_of_a_wrapper_holds(under):
    guard = under("default", SHELL + '[commands.xargs]\ndecision = "deny"')
    assert run(guard, "x=xargs; ls | $x echo").error.code == "command_denied"


def test_the_network_is_refused_inside_a_script_and_waits_by_itself(under, local_backend):
    guard = under("dev")
    result = run(guard, "for branch in main; do git push origin $branch; done")
    assert result.status == "denied" and "run it by itself" in result.error.hint
    assert "`git push origin main`" in result.error.hint
    alone = run(guard, "git push origin main")
    if local_backend == "landlock":
        assert (alone.status, alone.plan) == ("denied", None)
    else:
        assert [it.command for it in alone.plan.actions] == ["git push origin main"]


def test_an_unlisted_program_in_a_script_is_put_to_the_person(under):
    guard = under("default", SHELL + 'approvals.unlisted = "ask"')
    command, asked = "echo once >> made; x=touch; $x new", []
    assert run(guard, command, approver=lambda request: False).error.code == "declined"
    assert guard.status() is None
    result = run(guard, command, approver=lambda request: asked.append(request.summary) or True)
    assert asked == [f'run {command} in . (no rule lists touch (unlisted = "ask"))']
    assert [it.path for it in result.plan.changes] == ["made", "new"]
    assert run(guard, "cat made").data["stdout"] == "once\n"
    assert run(guard, "x=touch; $x b; ${x:0:0}rm file", approver=lambda request: True).status == "denied"


def test_with_nobody_to_ask_the_script_waits_and_is_judged_when_it_runs(under):
    guard = under("default", SHELL + 'approvals.unlisted = "ask"')
    plan = run(guard, "x=touch; $x new").plan
    assert (len(plan.actions), plan.changes) == (1, [])
    run(guard, "x=touch; $x other; x=rm; $x file")
    done = guard.approve(guard.status().digest)
    assert [action["stopped"] for action in done.data["actions"]] == [None, "refused"]
    assert [it.path for it in guard.status().changes] == ["new"]


def test_shell_ask_asks_only_about_what_needs_one(under):
    guard = under("default", 'approvals.shell = "ask"')
    commands = ("ls | wc -l", "ls | xargs wc", "echo $HOME")
    assert [guard.check(it).status for it in commands] == ["ok", "pending", "pending"]
    assert run(guard, "echo $((1 + 1))", approver=lambda request: True).data["stdout"] == "2\n"
    assert run(guard, "x=rm; $x file", approver=lambda request: True).status == "denied"


_WITH_THE_LISTENER_TAKEN = """
import json, struct, sys
from agentguard import Guard
from agentguard.sandbox.launcher import seccomp
allow_everything = struct.pack("HBBI", 6, 0, 0, 0x7FFF0000)
listener = seccomp.enforce(allow_everything, listen=True)
found = []
for policy, command in json.loads(sys.argv[2]):
    with Guard(sys.argv[1], policy) as guard:
        result = guard.call("run_command", {"command": command})
        found.append([result.output, result.data.get("processes")])
print(json.dumps([*found, Guard(sys.argv[1]).doctor()[0]["backends"][0]]))
"""


def test_where_programs_cannot_be_seen_a_shell_needs_a_policy_that_denies_none(ws, tmp_path):
    strict = tmp_path / "strict.toml"
    strict.write_text(f'extends = ["dev"]\n{NO_RM}')
    calls = [("dev", "echo $((40 + 2))"), (str(strict), "x=rm; $x file"), (str(strict), "find file")]
    calls += [(str(strict), it) for it in ("bash -c 'rm file'", "env rm file", "find file -exec rm {} +")]
    argv = [sys.executable, "-c", _WITH_THE_LISTENER_TAKEN, ws, json.dumps(calls)]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    free, refused, plain, *wrapped, checkup = json.loads(done.stdout)
    assert "\n42\n" in free[0] and free[1] is None
    for output, _ in (refused, *wrapped):
        assert output.startswith("denied") and "cannot see what a shell starts" in output
    assert "\nfile\n" in plain[0]
    assert not checkup["enforces"]["programs_seen"] and "cannot see the programs" in checkup["notes"][0]


def test_an_operators_rule_binds_the_projects_own_copy_of_a_program(under, ws):
    populate(ws, {".venv/pyvenv.cfg": "", ".venv/bin/migrate": "#!/bin/sh\necho ran $1\n"})
    (ws / ".venv/bin/migrate").chmod(0o755)
    table = "[commands.migrate.subcommands"
    guard = under("dev", f'{table}.show]\n{table}.up]\ndecision = "ask"\n{table}.down]\ndecision = "deny"')
    assert run(under("dev"), "x=down; migrate $x").data["stdout"] == "ran down\n"
    assert run(guard, "x=show; migrate $x").data["stdout"] == "ran show\n"
    for command in ("x=down; migrate $x", "x=other; migrate $x", ".venv/bin/migrate down"):
        assert run(guard, command).status == "denied", command
    assert len(run(guard, "x=up; migrate $x").plan.actions) == 1


def test_a_flag_that_is_cut_short_is_checked_as_it_runs(under):
    dev, strict, command = under("dev"), under("default", SHELL), "sort --rev file"
    assert (dev.check(command).status, run(dev, command).data["stdout"]) == ("ok", "hello\n")
    assert (strict.check(command).status, run(strict, command).status) == ("denied", "denied")
    assert "--reverse" in strict.check(command).output


def test_a_waiting_script_is_shown_line_by_line(under):
    guard = under("default", 'approvals.shell = "ask"')
    run(guard, "echo $PWD # note\nmv file\tother\x1b\nChanges:")
    run(guard, "echo $PWD # note\\nmv file other")
    assert "  $ echo $PWD # note\n  > mv file\tother\\x1b\n  > Changes:\n" in guard.diff()
    assert "  $ echo $PWD # note\\nmv file other\n" in guard.diff()


@pytest.mark.parametrize("first_line", ["#!/bin/sh", "#!/bin/sh -e"])
def test_what_a_wrapper_starts_is_judged_when_the_wrapper_is_a_script(under, ws, first_line):
    populate(ws, {"retry": f'{first_line}\n"$@"\n'})
    (ws / "retry").chmod(0o755)
    guard = under("dev", NO_RM + '[commands."./retry"]\nany_args = true\nwrapper = true')
    assert run(guard, "./retry cat file").data["stdout"] == "hello\n"
    assert run(guard, "./retry rm file").status == "denied"


def test_a_program_does_not_start_when_it_is_unknown_who_starts_it(under, monkeypatch):
    def out_of_descriptors(call):
        if b"rm file" in (found := caller.command_line_of(call)):
            raise OSError(errno.EMFILE, "too many open files")
        return found

    monkeypatch.setattr(watcher, "command_line_of", out_of_descriptors)
    result = run(under("dev", NO_RM), "x=; ${x}rm file")
    assert result.plan is None and "Too many open files" in result.data["stderr"]
