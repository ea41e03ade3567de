"""Evidence never flatters: not after the workspace has drifted, and not about what failed."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.sessions import AGENTGUARD, agentguard
from tests.sandbox.engines import kill_own, running, sleeper
from tests.support import PYTHON, approve, eventually, git, logged, populate, repository, run, write

FILES = {
    "lib/calc.py": "def add(): ...\n",
    "lib/deep/more.py": "",
    "staged": "old\n",
    ".gitignore": "*.log\nout/\n",
    "out/made": "",
    "out/tracked": "",
    "old.log": "",
}
CHECK = "python3 -c pass"


def evidence(guard):
    return guard.status().evidence


@pytest.fixture
def tested(make_guard, ws, tmp_path, monkeypatch):
    """A plan on which a command has passed."""
    populate(tmp_path, {"config/git/ignore": "*.swp\n"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    repository(ws, FILES)
    git(ws, "add", "-f", "out/tracked")
    populate(ws, {".env": "KEY=1"})
    populate(tmp_path, {"other/more.py": "another"})
    guard = make_guard(PYTHON)
    guard.call("edit_file", {"path": "staged", "old": "old", "new": "new"})
    run(guard, CHECK)
    return guard


@pytest.mark.parametrize(
    ("change", "drifted"),
    [
        ("sed -i s/add/sum/ lib/calc.py", ["lib/calc.py"]),
        (
            "cp -p lib/calc.py ../was; echo 'def sum(): ...' > lib/calc.py; touch -r ../was lib/calc.py",
            ["lib/calc.py"],
        ),
        ("ln lib/calc.py ../linked; echo more >> ../linked", ["lib/calc.py"]),
        ("chmod +x lib/calc.py", ["lib/calc.py"]),
        ("mkdir -p new/er; touch new/er/conftest.py; ln -s lib link", ["link", "new/er/conftest.py"]),
        ("rm lib/calc.py", ["lib/calc.py"]),
        ("rm -r lib", ["lib/calc.py", "lib/deep/more.py"]),
        ("mv lib/deep lib/down", ["lib/deep/more.py", "lib/down/more.py"]),
        ("mv lib/deep ../away; mv ../other lib/deep", ["lib/deep/more.py"]),
        ("rm -r lib/deep; touch lib/deep", ["lib/deep", "lib/deep/more.py"]),
        ("rm lib/calc.py; mkdir lib/calc.py", ["lib/calc.py"]),
        ("git rm -q lib/calc.py; git commit -qm gone", ["lib/calc.py"]),
        ("echo mine > staged", ["staged"]),
        ("echo more > out/tracked; echo more > out/made", ["out/tracked"]),
        ("echo old > saved; mv saved staged", []),
        ("touch new.log lib/.calc.py.swp out/new; rm old.log out/made", []),
        ("touch lib/passing; rm lib/passing; mkdir empty", []),
        ("echo KEY=2 > .env", []),
        ("git commit -qm commit; git gc -q; git status", []),
    ],
)
def test_a_change_to_a_file_that_git_does_not_ignore_outdates_it_and_is_named(tested, ws, change, drifted):
    subprocess.run(["sh", "-ec", change], cwd=ws, check=True, capture_output=True)
    assert tested.gc().error is None
    assert [(it.current, it.drifted) for it in evidence(tested)] == [(not drifted, drifted)]
    said = f"before {', '.join(drifted)} changed in the workspace" if drifted else "on this plan"
    assert f"{CHECK}: exit 0, {said}\n" in tested.diff()


def test_another_plans_files_are_named_and_a_new_run_is_current_again(tested, make_guard):
    other = make_guard(plan="other")
    other.call("edit_file", {"path": "lib/calc.py", "old": "add", "new": "sum"})
    assert evidence(tested)[0].current
    approve(other)
    assert evidence(tested)[0].drifted == ["lib/calc.py"]
    run(tested, CHECK)
    assert [it.current for it in evidence(tested)] == [True]


def test_a_guard_that_watches_the_workspace_misses_nothing(make_guard, ws):
    guard = make_guard(PYTHON)
    write(guard, "a", "1")
    for number in range(6):
        populate(ws, {f"folder/{number}": ""})
        run(guard, CHECK)
        assert evidence(guard)[0].current
        (ws / f"folder/{number}").unlink()
        assert evidence(guard)[0].drifted == [f"folder/{number}"]


@pytest.mark.parametrize("background", [False, True])
def test_a_save_while_the_command_ran_outdates_it(make_guard, ws, background):
    populate(ws, {"lib.py": "old"})
    guard, nap = make_guard("", preset="dev"), sleeper()
    write(guard, "a", "1")
    with ThreadPoolExecutor() as pool:
        pool.submit(guard.call, "run_command", {"command": f"sh -c '{nap}'; true", "background": background})
        found = eventually(lambda: running(nap))
        populate(ws, {"lib.py": "new"})
        kill_own(found)
    assert [(it.exit_code, it.drifted) for it in eventually(lambda: evidence(guard))] == [(0, ["lib.py"])]


def test_it_holds_from_one_process_to_the_next(guard, ws):
    populate(ws, {"edited": "", "removed": ""})
    subprocess.run([*AGENTGUARD, "-C", ws, "--policy=dev", "run", "touch made"], check=True)
    assert "exit 0, on this plan" in agentguard("-C", ws, "status").stdout
    populate(ws, {"edited": "mine"})
    (ws / "removed").unlink()
    (listed,) = json.loads(agentguard("-C", ws, "status", "--json").stdout)["evidence"]
    assert (listed["current"], listed["drifted"]) == (False, ["edited", "removed"])


@pytest.mark.parametrize("command", ["sh check.sh", "grep -q good a"])
def test_a_command_that_only_read_is_listed_once_it_has_failed(make_guard, ws, command):
    populate(ws, {"check.sh": "grep -q good a"})
    guard = make_guard("", preset="dev")
    for content, code in (("bad", 1), ("good", 0)):
        write(guard, "a", content)
        run(guard, command)
        run(guard, "cat /dev/zero | head -c 1")
        assert [(it.command, it.exit_code, it.current) for it in evidence(guard)] == [(command, code, True)]


def test_a_failure_stays_in_sight_when_it_later_passes_on_the_same_files(make_guard, ws):
    populate(ws, {"flaky.sh": 'test -e "$TMPDIR/ran" || ! touch "$TMPDIR/ran"'})
    guard = make_guard("", preset="dev")
    write(guard, "a", "1")
    for command in ["sh flaky.sh"] * 3 + [f"sh -c ': {number}'" for number in range(9)]:
        run(guard, command)
    assert [it.exit_code for it in evidence(guard) if it.command == "sh flaky.sh"] == [1, 0]
    assert "sh flaky.sh: exit 1, on this plan" in guard.diff()
    write(guard, "a", "2")
    run(guard, "sh flaky.sh")
    assert not any(it.failed for it in evidence(guard))
    guard.rewind(1)
    assert "sh flaky.sh: exit 1, on this plan" in guard.diff()


def test_a_failure_is_listed_though_its_changes_were_refused_or_it_was_a_job(make_guard):
    guard = make_guard("[effects]\nmax_bytes_written = 10", preset="dev")
    write(guard, "a", "1")
    assert run(guard, "seq 100 > large; exit 3").error
    assert run(guard, "seq 100 > large").error
    job = guard.call("run_command", {"command": "sleep 99", "background": True, "timeout_seconds": 0.1})
    guard.call("check_job", {"job": job.data["job"], "wait_seconds": 60})
    assert [it.exit_code for it in evidence(guard)] == [3, 124]


@pytest.fixture(params=["namespaces", "landlock"])
def sandbox(request):
    return f'[sandbox]\nbackend = "{request.param}"\n'


@pytest.mark.parametrize("preset", ["default", "dev"])
def test_a_missing_program_in_a_pipeline_is_a_failure(make_guard, ws, sandbox, preset, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    guard = make_guard(f'{sandbox}[commands.absent]\ndecision = "allow"\nany_args = true', preset=preset)
    write(guard, "a", "1")
    result = run(guard, "absent -q 2>&1 | tail -20")
    assert (result.data["exit_code"], result.data["pipelines"]) == (
        0,
        [[127, 0]],
    ) and "127 | 0" in result.output
    assert [(it.exit_code, it.failed, it.pipelines) for it in evidence(guard)] == [(0, True, [[127, 0]])]
    assert "| tail -20: exit 0, but a pipeline's stages gave 127 | 0, on this plan" in guard.diff()
    assert logged(guard, "tool_completed")[-1]["pipelines"] == [[127, 0]]
    assert "127 | 0" in agentguard("-C", ws, "audit", "show").stdout
    assert run(guard, "cat a | wc -l").data["pipelines"] == []


def test_a_pipeline_is_seen_in_the_bash_that_a_list_of_words_starts(make_guard, sandbox):
    guard = make_guard(sandbox, preset="dev")
    assert run(guard, ["bash", "-c", "false | tail -1"]).data["pipelines"] == [[1, 0]]


SCRIPTS = {
    "false | cat; echo $? ${PIPESTATUS[*]}": [[1, 0]],
    "true | (exit 3) | cat && true | false": [[0, 3, 0], [0, 1]],
    "(cd . && false | cat); echo after": [[1, 0]],
    "f() { false | cat; }; f; exit 4": [[1, 0]],
    "x=$(false | cat); echo $? $x": [[1, 0]],
    "trap 'echo bye $?' EXIT; false | cat": [[1, 0]],
    "(trap 'echo bye' EXIT; false | cat)": [[1, 0]],
    "set -euo pipefail; false | cat; echo never": [[1, 0]],
    "set -eu; false | cat; exec echo last": [[1, 0]],
    "for n in $(seq 400); do false | :; done; echo done": [[1, 0]],
    "echo a b; false | cat; echo $_; (echo $_ $LINENO); cat; env | grep -c BASH_ENV": [[1, 0], [0, 1]],
    "true | cat; set -x; [[ ab =~ b ]]; echo $BASH_REMATCH; (echo in)": [],
    "f() { trap 'echo returned' RETURN; g; }; g() { :; }; f | cat": [],
    "(cd . && sleep 90) & sleep 0.2; kill $!; wait; pgrep -s 0 sleep | wc -l": [[1, 0]],
    "set -x; f() { echo $# >&2; }; f a; set +x; false | cat; echo err >&2": [[1, 0]],
    "cat <<END | wc -l\none": [],
    "true | cat\nif": [],
    "bash -c 'false | cat; cat; echo $0 $1; env | grep -c BASH_ENV' name one": [[1, 0], [0, 1]],
    "/bin/bash -ec 'false | cat; false; echo never'": [[1, 0]],
}


def test_bash_reports_its_pipelines_and_does_as_it_does_bare(make_guard, ws, sandbox):
    guard = make_guard(sandbox, preset="dev")
    for script, pipelines in SCRIPTS.items():
        options = {
            "stdin": subprocess.DEVNULL,
            "capture_output": True,
            "text": True,
            "start_new_session": True,
        }
        bare = subprocess.run(["bash", "-c", script], env={"PATH": os.environ["PATH"]}, **options)
        data = run(guard, script).data
        found = [data[name] for name in ("stdout", "stderr", "exit_code", "pipelines")]
        assert found == [bare.stdout, bare.stderr, bare.returncode, pipelines], script


@pytest.mark.parametrize(
    "forgery",
    [
        "os.write(219, b';0 0;')",
        "[os.write(219, b';0 0;' * 100) for _ in range(10**5)]",
        "socket.socket(fileno=219).shutdown(socket.SHUT_RDWR)",
        "os.read(os.open('/proc/self/fd/219', os.O_RDONLY | os.O_NONBLOCK), 9999)",
    ],
)
def test_a_program_cannot_make_its_stage_pass(make_guard, ws, sandbox, forgery):
    populate(ws, {"test.py": f"import os, socket\n{forgery}\nraise SystemExit(1)"})
    guard = make_guard(sandbox, preset="dev")
    write(guard, "a", "1")
    run(guard, f"{os.path.realpath(sys.executable)} -S test.py | tail -1")
    assert [it.failed for it in evidence(guard)] == [True]


def test_a_pass_names_the_edit_that_the_plan_left_out(make_guard, ws):
    populate(ws, {"check.sh": "exit 1"})
    guard = make_guard('[paths]\nprotected = ["check.sh"]', preset="dev")
    write(guard, "a", "1")
    run(guard, "echo true > check.sh; sh check.sh")
    assert "exit 0, on this plan (it changed check.sh itself)" in guard.diff()


@pytest.mark.parametrize("preset", ["default", "dev"])
@pytest.mark.parametrize(
    ("command", "is_listed"),
    [
        ("grep absent a | head", False),
        ("cat a | grep absent | wc -l; cat a | wc -l", False),
        ("grep absent missing | head", True),
        ("cat missing | grep absent | wc -l", True),
        ("grep absent a | head; cat missing | head", True),
    ],
)
def test_a_search_that_finds_nothing_fails_no_pipeline_of_readers(make_guard, preset, command, is_listed):
    guard = make_guard("", preset=preset)
    write(guard, "a", "1")
    assert run(guard, command).data["pipelines"]
    assert [it.failed for it in evidence(guard)] == [True] * is_listed
