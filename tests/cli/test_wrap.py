"""`wrap` with a shell in the client's place. tests/clients has the real ones."""

# ruff: noqa: F811

import fcntl
import os
import select
import shlex
import shutil
import signal
import struct
import subprocess
import termios
from pathlib import Path

import psutil
import pytest

from tests.cli.sessions import AGENTGUARD, agentguard, wrapper
from tests.cli.wrapped import TURN, no_keys, policy, running  # noqa: F401
from tests.support import approve, eventually, git, logged, populate, repository, session_of, snapshot


def wrap(script, *, input="", **options):
    argv = [*AGENTGUARD, "wrap", "bash", "--", "-c", script]
    done = subprocess.run(argv, input=input, capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def changes(guard):
    plan = guard.status()
    return {it.path: it.kind for it in plan.changes} if plan else {}


def test_changes_join_the_plan_and_the_workspace_is_unchanged(project, guard):
    agentguard("edit", "a.txt", "one", "uno")
    before = snapshot(project)
    done = wrap("head -1 a.txt; cat > new.txt; rm b.txt; echo oops >&2; exit 7", input="piped\n")
    assert (done.returncode, done.stdout) == (7, "uno\n") and "oops\n" in done.stderr
    assert snapshot(project) == before
    assert changes(guard) == {"a.txt": "modify", "b.txt": "delete", "new.txt": "add"}
    assert f"approve --digest {guard.status().digest[:12]}" in done.stderr
    assert approve(guard).status == "ok" and (project / "new.txt").read_text() == "piped\n"
    assert agentguard("audit", "verify").exit_code == 0


def test_it_sees_no_hidden_file_no_state_and_no_other_folder(project, guard, tmp_path, state_dir):
    (tmp_path / "decoy").write_text("outside\n")
    agentguard("edit", "a.txt", "one", "uno")
    probe = f"for f in .env {tmp_path}/decoy {state_dir}/*/plans/*/plan.jsonl; do test -e $f && echo $f; done"
    assert len(subprocess.run(["bash", "-c", probe], capture_output=True).stdout.splitlines()) == 3
    assert wrap(f"{probe}; echo ran").stdout == "ran\n"


def test_each_turn_is_a_step_that_can_be_read_at_once_and_rewound_to(project, guard, running):
    client = running()
    client.do(f"echo 1 > first; mkdir -p d/e; echo x > d/e/x; echo 1 >> a.txt; {TURN}")
    assert changes(guard) == {"first": "add", "d/e/x": "add", "a.txt": "modify"}
    assert "+x" in agentguard("diff").stdout
    client.do(TURN)
    client.do(f"rm -r first d docs; printf 'one\\ntwo\\n' > a.txt; echo 2 > second; {TURN}")
    assert changes(guard) == {"second": "add", "docs/c.md": "delete"}
    client.do("mkdir docs; echo sea > docs/c.md; echo 3 > second")
    client.end()
    assert changes(guard) == {"second": "add"} and [it.tool for it in guard.steps()] == ["wrap"] * 3
    assert guard.rewind(1).status == "ok"
    assert changes(guard) == {"first": "add", "d/e/x": "add", "a.txt": "modify"}


def test_a_second_client_gets_a_plan_of_its_own(project, guard, running):
    client = running()
    client.do(f"echo 1 > first; {TURN}")
    assert "the plan default-2" in wrap("echo 2 > other").stderr
    client.end()
    assert approve(guard).status == "ok" and not (project / "other").exists()


@pytest.mark.sweep(1)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_work_outlives_a_kill_of_the_guard(project, guard, running, number):
    client = running()
    client.do(f"echo 1 > first; echo 1 > passing; {TURN}; rm passing b.txt; echo 2 > second")
    family = psutil.Process(client.process.pid).children(recursive=True)
    client.process.send_signal(number)
    assert client.process.wait() == (-number if number == signal.SIGKILL else 128 + number)
    eventually(lambda: all(map(has_ended, family)))
    shown = agentguard("status").stdout
    assert ("recovered" in shown) == (number == signal.SIGKILL)
    assert changes(guard) == {"first": "add", "second": "add", "b.txt": "delete"}
    assert approve(guard).status == "ok"
    assert not list(Path(session_of(guard).plan.folder).glob("wrap*"))


@pytest.mark.slow
def test_a_killed_first_turn_is_found_in_any_plan(project, running, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_PLAN", "other")
    client = running()
    client.do("echo 1 > first")
    client.process.kill()
    client.process.wait()
    monkeypatch.delenv("AGENTGUARD_PLAN")
    assert "first" in agentguard("status").stdout


@pytest.mark.slow
def test_work_outlives_a_crash_of_the_client(project, guard):
    assert wrap("echo 1 > first; kill -KILL $$").returncode == 137 and changes(guard) == {"first": "add"}


def test_work_outlives_a_limit(project, guard, policy):
    policy("limits.processes = 8\nlimits.timeout_seconds = 0.01\nlimits.output_bytes = 10")
    done = wrap("echo 1 > first; seq 1000; sleep 0.2; for i in {1..12}; do sleep 60 & done; wait")
    assert "limit processes" in done.stderr and len(done.stdout.split()) == 1000
    assert changes(guard) == {"first": "add"}


@pytest.mark.slow
def test_work_outlives_a_reader_that_has_gone(project, guard):
    argv = shlex.join([*AGENTGUARD, "wrap", "bash", "--", "-c", "echo 1 > first; yes"])
    subprocess.run(f"{argv} </dev/null | head -1", shell=True, timeout=60, capture_output=True)
    assert changes(guard) == {"first": "add"}


@pytest.mark.slow
def test_streams_that_do_not_block_lose_nothing(project):
    (source, feed), (output, sink) = os.pipe2(os.O_NONBLOCK), os.pipe()
    os.set_blocking(sink, False)
    argv = [*AGENTGUARD, "wrap", "bash", "-c", "seq 100000; cat"]
    with subprocess.Popen(argv, stdin=source, stdout=sink) as process, open(output, "rb") as lines:
        wait_until_full(sink, process)
        os.write(feed, b"late\n")
        for fd in (source, feed, sink):
            os.close(fd)
        assert lines.read().split()[99_999:] == [b"100000", b"late"]
    assert process.returncode == 0


@pytest.mark.slow
def test_a_signal_ends_it_while_nobody_reads(project, guard):
    output, sink = os.pipe()
    argv = [*AGENTGUARD, "wrap", "bash", "-c", "echo 1 > first; yes"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=sink) as process, open(output), open(sink):
        wait_until_full(sink, process)
        process.terminate()
        assert process.wait(60) == 143 and changes(guard) == {"first": "add"}


def wait_until_full(pipe, process):
    eventually(lambda: not select.select([], [pipe], [], 0)[1] or process.poll() is not None)


@pytest.mark.slow
def test_a_program_named_by_its_whole_path_is_the_plans(project, guard):
    (project / "tool").write_text("#!/bin/sh\necho old\n")
    (project / "tool").chmod(0o755)
    agentguard("edit", "tool", "old", "new")
    for path, said in ((project / "tool", "new"), ("/", "Is a directory")):
        done = subprocess.run([*AGENTGUARD, "wrap", path], input="", capture_output=True, text=True)
        assert said in (done.stderr if done.returncode else done.stdout)


def test_a_refused_path_costs_nothing_else(project, guard, policy):
    policy('paths.protected = ["b.txt"]\neffects.max_bytes_written = 5000\neffects.max_files_deleted = 0')
    script = "echo x > b.txt; echo x > id_rsa; mkfifo pipe; rm docs/c.md; head -c 9000 /dev/zero > big"
    done = wrap(f"{script}; echo '[REDACTED]' > kept")
    assert changes(guard) == {"kept": "add"}
    for told in (done.stderr, guard.diff()):
        assert all(f"): {name}" in told for name in ("b.txt", "id_rsa", "pipe", "docs/c.md", "big"))
    [kept] = Path(session_of(guard).plan.folder).glob("left-out-*")
    assert str(kept) in done.stderr and (kept / "work/big").stat().st_size == 9000


@pytest.mark.slow
def test_an_edit_of_a_protected_file_can_be_found_afterwards(project, guard, policy):
    policy('paths.protected = ["b.txt"]')
    done = wrap("echo hours > b.txt")
    [kept] = Path(session_of(guard).plan.folder).glob("left-out-*")
    assert str(kept) in done.stderr and (kept / "work/b.txt").read_text() == "hours\n"
    assert guard.gc().data["kept"]["agents"] > 0 and kept.exists()


@pytest.mark.slow
def test_a_path_that_cannot_be_read_does_not_cost_the_turn_its_step(project, guard, running):
    client = running()
    client.do(f"mkdir d; echo 1 > d/x; echo 1 > y; {TURN}")
    client.do(f"echo 2 | tee d/x y > z; chmod 0 d y; {TURN}")
    assert changes(guard) == dict.fromkeys(["d/x", "y", "z"], "add") and len(guard.steps()) == 2
    client.do("chmod 700 d y")
    client.end()
    assert approve(guard).status == "ok"
    assert [(project / it).read_text() for it in ("d/x", "y", "z")] == ["2\n"] * 3


@pytest.mark.slow
def test_content_that_no_step_names_is_freed_while_the_client_runs(project, guard, running):
    blobs = Path(session_of(guard).state, "blobs")
    client = running()
    unused = blobs / session_of(guard).workspace.blobs.put(b"unused")
    client.do(f"head -c 2000000 /dev/urandom > big; {TURN}")
    assert not unused.exists() and changes(guard) == {"big": "add"}


@pytest.mark.slow
def test_work_waits_for_a_policy_that_has_gone(project, guard, policy, running, monkeypatch, tmp_path):
    policy("")
    folder, client = session_of(guard).plan.wrap_folder, running()
    client.do("echo 1 > first")
    client.process.kill()
    client.process.wait()
    monkeypatch.delenv("AGENTGUARD_POLICY")
    (tmp_path / "wrap.toml").rename(tmp_path / "away")
    said = agentguard("status").stderr
    assert "wrap.toml" in said and f"they are safe in {folder}" in said
    (tmp_path / "away").rename(tmp_path / "wrap.toml")
    assert changes(guard) == {"first": "add"}


@pytest.mark.slow
def test_a_remark_goes_when_a_later_turn_mends_its_cause(project, guard):
    wrap(f"echo 1 > first; mkfifo pipe; {TURN}; rm pipe")
    assert changes(guard) == {"first": "add"} and "pipe" not in guard.diff().partition("Changes:")[0]


def test_commits_of_several_turns_land(project, guard):
    repository(project, {".gitignore": ".env\n"})
    script = f"""echo 1 >> a.txt; git commit -qam first; {TURN}; git config own.key 1; echo x > .git/unknown
        git checkout -qb side; echo 2 > new; git add new; git commit -qm second; {TURN}
        echo 3 >> new; git stash -q; {TURN}; git stash pop -q; git commit -qam third"""
    done = wrap(script)
    assert ".git/unknown" in done.stderr and ".git/config" in done.stderr
    assert approve(guard).status == "ok"
    assert git(project, "log", "--format=%s").split() == ["third", "second", "first", "start"]
    assert git(project, "status", "--porcelain", "--branch") == "## side\n"
    assert git(project, "stash", "list") == "" and git(project, "fsck", "--no-dangling") == ""


@pytest.mark.slow
def test_a_worktree_that_is_left_behind_does_not_cost_the_commits(project, guard):
    repository(project, {".gitignore": ".env\n"})
    done = wrap("echo 1 >> a.txt; git commit -qam first; git worktree add -q /tmp/other")
    assert ".git/worktrees" in done.stderr and approve(guard).status == "ok"
    assert git(project, "log", "--format=%s").split() == ["first", "start"]
    assert git(project, "status", "--porcelain") == "" and not (project / ".git/worktrees").exists()


@pytest.mark.slow
@pytest.mark.parametrize("tidying", ["git worktree prune", "git reflog expire --expire=now --all"])
def test_tidying_another_worktree_does_not_cost_the_commits(project, guard, tmp_path, tidying):
    repository(project, {".gitignore": ".env\n"})
    git(project, "worktree", "add", "-q", str(tmp_path / "other"))
    before = snapshot(project / ".git/worktrees")
    done = wrap(f"{tidying}; echo 1 >> a.txt; git commit -qam first")
    assert ".git/worktrees" in done.stderr and approve(guard).status == "ok"
    assert git(project, "log", "--format=%s").split() == ["first", "start"]
    assert snapshot(project / ".git/worktrees") == before


@pytest.mark.slow
@pytest.mark.parametrize("ignored", [".env\n", ""])  # a hidden file that is tracked gets a stand-in index
def test_the_person_can_commit_beside_a_client_that_only_looked(project, guard, running, ignored):
    repository(project, {".gitignore": ignored})
    client = running()
    client.do("echo 1 >> a.txt; git update-index -q --refresh --force-write-index; git status")
    populate(project, {"b.txt": "mine\n"})
    git(project, "commit", "-qam", "mine")
    client.end()
    assert approve(guard).status == "ok" and git(project, "status", "--porcelain") == " M a.txt\n"


@pytest.mark.slow
def test_an_index_that_a_later_turn_puts_back_leaves_the_plan(project, guard):
    repository(project, {".gitignore": ".env\n"})
    wrap(f"echo 1 >> a.txt; git add a.txt; {TURN}; git restore --staged a.txt")
    assert approve(guard).status == "ok" and git(project, "status", "--porcelain") == " M a.txt\n"


@pytest.mark.slow
def test_an_upstream_lands_beside_what_the_person_set_meanwhile(project, guard, running):
    repository(project, {".gitignore": ".env\n"})
    client = running()
    client.do("git branch -q --track theirs main; git config alias.x status")
    git(project, "branch", "-q", "--track", "mine", "main")
    client.do(TURN)
    client.do("git branch -q --track later main")
    client.end()
    assert "run: git config alias.x status" in guard.diff() and approve(guard).status == "ok"
    listed = git(project, "config", "--name-only", "--get-regexp", "^branch.*merge").split()
    assert sorted(listed) == ["branch.later.merge", "branch.mine.merge", "branch.theirs.merge"]


@pytest.mark.parametrize("is_packed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_its_commit_does_not_take_back_one_that_the_person_made_meanwhile(project, guard, running, is_packed):
    repository(project, {".gitignore": ".env\n"})
    git(project, "switch", "-qc", "topic/one")
    if is_packed:
        git(project, "gc", "-q")
    client = running()
    client.do("true")
    populate(project, {"mine": "x\n"})
    git(project, "add", "mine")
    git(project, "commit", "-qm", "mine")
    client.do("echo x > new; git add new; git commit -qm client")
    client.end()
    assert approve(guard).status == "ok" and git(project, "status", "--porcelain") == ""
    assert git(project, "log", "-2", "--format=%s", "--name-only").split() == [
        "client",
        "new",
        "mine",
        "mine",
    ]


def test_files_stay_when_gits_data_is_refused(project, guard, policy):
    repository(project, {".gitignore": ".env\n"})
    policy('paths.protected = ["b.txt"]')
    done = wrap("echo 1 >> a.txt; echo 1 >> b.txt; git commit -qam both")
    assert changes(guard) == {"a.txt": "modify"} and "which is protected" in done.stderr
    assert "left-out-" in done.stderr


def test_a_hidden_file_that_comes_meanwhile_is_taken_out_of_its_view(project, guard, running):
    client = running()
    client.do("true")
    populate(project, {".env.local": "late\n", "docs/.aws/credentials": "late\n", "docs/plain": "late\n"})
    before = snapshot(project)
    eventually(lambda: client.do("grep -rls late .; true") == "./docs/plain\n")
    assert client.end().startswith("docs/.aws came while")
    assert guard.status() is None and snapshot(project) == before


@pytest.mark.slow
def test_a_hidden_file_that_is_stashed_and_packed_meanwhile_is_withheld(project, guard, running):
    repository(project, {"c.txt": "c\n"})
    client = running()
    client.do("true")
    populate(project, {".env.local": "late-word\n", "plain": "plain-word\n"})
    git(project, "stash", "-qu")
    git(project, "gc", "-q")
    look = "git cat-file --batch-all-objects --batch 2>/dev/null | grep -a -e -word; true"
    eventually(lambda: client.do(look) == "plain-word\n")
    client.end()
    assert guard.status() is None


def test_programs_are_judged_and_logged_at_any_depth(project, guard, policy):
    script = """python3 -c 'import os; os.system("p=r; ${p}m a.txt")'; echo b.txt | xargs rm; touch made"""
    wrap(script)
    assert changes(guard) == {"a.txt": "delete", "b.txt": "delete", "made": "add"}
    guard.reject()
    policy('[commands.rm]\ndecision = "deny"\n[commands.cut]\ndecision = "ask"\nany_args = true')
    done = wrap(f"{script}; cut -c1 a.txt")
    assert changes(guard) == {"made": "add"}
    assert "agentguard: denied: rm" in done.stderr and "nobody to ask" in done.stderr
    starts = [
        (Path(it["argv"][0]).name, *it["argv"][1:], it["allowed"]) for it in logged(guard, "program_started")
    ]
    assert {("rm", "a.txt", True), ("rm", "a.txt", False), ("touch", "made", True)} <= set(starts)
    assert "touch made" in agentguard("audit", "show").stdout


def test_only_the_bare_sign_goes_unlogged(project, guard):
    wrap(f"echo 1 > first; {TURN} more; echo 2 > second")
    assert len(guard.steps()) == 1 and any("more" in it["argv"] for it in logged(guard, "program_started"))


def test_a_strict_policy_binds_what_the_named_program_starts(project, guard, policy):
    policy("", extends="default")
    done = wrap(f"ls docs; rm a.txt; echo 1 > first; {TURN}; echo 2 > second")
    assert done.stdout == "c.md\n" and "--policy dev" in done.stderr and len(guard.steps()) == 2
    assert changes(guard) == {"first": "add", "second": "add"}


def test_the_home_is_private_and_lasts_until_a_rejection(project, guard, tmp_path, monkeypatch):
    populate(tmp_path / "home", {".gitconfig": "[user]\nname = Own Name\n", "decoy": ""})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert wrap("mkdir -p ~/.config; echo login > ~/.config/token; ls ~").stdout == ""
    assert wrap("cat ~/.config/token; git config user.name").stdout == "login\nOwn Name\n"
    assert guard.status() is None and sorted(os.listdir(tmp_path / "home")) == [".gitconfig", "decoy"]
    wrap("touch new")
    agentguard("reject")
    assert wrap("cat ~/.config/token; git config user.name").stdout == "Own Name\n"


def test_a_link_in_the_home_leads_the_guard_nowhere(project, tmp_path, monkeypatch):
    populate(tmp_path / "home", {".config/git/ignore": "*.o\n"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "decoy").mkdir()
    assert (
        wrap(f"cat ~/.config/git/ignore; rm -r ~/.config; ln -s {tmp_path}/decoy ~/.config").stdout == "*.o\n"
    )
    assert wrap("true").returncode == 0 and not os.listdir(tmp_path / "decoy")


@pytest.mark.slow
def test_scratch_is_kept_and_not_staged(project, guard):
    wrap("mkdir __pycache__; echo built > __pycache__/x")
    assert guard.status() is None and wrap("cat __pycache__/x").stdout == "built\n"


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ('sandbox.backend = "landlock"', "agentguard doctor"),
        ('approvals.command = "ask"', "nobody to ask"),
        ('approvals.write = "deny"', "allows no changes"),
    ],
)
def test_it_refuses_where_it_cannot_keep_its_word(project, guard, policy, toml, said):
    policy(toml)
    done = wrap("echo ran")
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr


@pytest.mark.slow
def test_a_missing_client_or_program_is_named(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project))
    done = agentguard("wrap", "codex")
    assert done.exit_code == 1 and "npm install -g @openai/codex" in done.stderr
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    done = subprocess.run([*AGENTGUARD, "wrap", "no-such"], input="", capture_output=True, text=True)
    assert done.returncode == 127 and "no-such" in done.stderr


def test_no_wrapper_reaches_it(project):
    assert subprocess.run(wrapper("wrap"), capture_output=True).returncode == 2


KEYS = """
import os, select, signal, sys
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"size %d %d " % tuple(os.get_terminal_size())))
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted ready "))
open("made", "w").close()
os.write(1, b"ready ")
while True:
    if select.select([0], [], [], 0.05)[0]:
        if (line := os.read(0, 100)).startswith(b"quit"):
            sys.exit(5)
        os.write(1, b"got %s ready " % line)
"""


def test_at_a_terminal_it_resizes_interrupts_and_suspends(project, guard, terminal):
    populate(project, {"keys.py": KEYS})
    shell = terminal(["bash", "--norc", "-i"], rows=33, PS1="outer$ ", HISTFILE="")
    shell.answer("outer$ ", shlex.join([*AGENTGUARD, "wrap", "python3", "keys.py"]))
    shell.wait_for("ready")
    fcntl.ioctl(shell.master, termios.TIOCSWINSZ, struct.pack("HHHH", 44, 90, 0, 0))
    shell.wait_for("size 90 44")
    shell.type("\x03")
    shell.wait_for("interrupted")
    for word in ("once", "twice"):
        shell.wait_for("ready")
        shell.type("\x1a")
        shell.wait_for("Stopped")
        shell.answer("outer$ ", "fg")
        eventually(lambda: not termios.tcgetattr(shell.master)[3] & termios.ISIG)
        shell.type(f"{word}\r")
        shell.wait_for(f"got {word}")
    shell.type("quit\r")
    shell.answer("Apply", "y")
    shell.answer("outer$ ", "exit $?")
    assert shell.finish() == 5 and (project / "made").exists()


def test_an_undumpable_client_starts_programs_and_they_are_judged(project, policy, guard):
    policy('[commands.rm]\ndecision = "deny"')
    source = """import ctypes, os, subprocess
libc = ctypes.CDLL(None)
assert libc.prctl(4, 0, 0, 0, 0) == 0 and libc.prctl(3, 0, 0, 0, 0) == 0
subprocess.run(["cat", "b.txt"])
if os.fork() == 0:
    os.execve(os.open("/bin/echo", os.O_RDONLY), ["echo", "by descriptor"], {})
os.wait()
try:
    subprocess.run(["rm", "b.txt"])
except PermissionError:
    pass"""
    populate(project, {"client.py": source})
    done = wrap("python3 client.py")
    assert done.stdout == "bee\nby descriptor\n", done.stderr
    assert "agentguard: denied: rm" in done.stderr and changes(guard) == {}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_start_that_cannot_be_judged_is_refused_with_the_cause(project, policy, tmp_path):
    (tmp_path / "tools").mkdir()
    unreadable = shutil.copy("/usr/bin/env", tmp_path / "tools/starter")
    os.chown(unreadable, 12345, 12345)
    os.chmod(unreadable, 0o711)
    policy(f'sandbox.read = ["{tmp_path}/tools"]')
    argv = [*AGENTGUARD, "wrap", "bash", "--", "-c", f"{unreadable} /bin/echo ran"]
    assert subprocess.run(argv, input="", capture_output=True, text=True).stdout == "ran\n"
    as_anyone = ["setpriv", "--bounding-set=-sys_ptrace"]
    done = subprocess.run([*as_anyone, *argv], input="", capture_output=True, text=True)
    assert done.stdout == "" and "could not be judged" in done.stderr


def test_a_client_finds_the_project_by_the_link_that_the_person_came_through(project, tmp_path):
    link = tmp_path / "code"
    link.symlink_to(project)
    populate(project, {"show": f"cat {link}/b.txt && echo new > {link}/b.txt && cat b.txt"})
    done = wrap("sh show", cwd=link, env=os.environ | {"PWD": str(link)})
    assert (done.stdout, (project / "b.txt").read_text()) == ("bee\nnew\n", "bee\n")
