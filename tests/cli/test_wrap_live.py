"""The person, the reviewer and a wrapped client all work at once."""

# ruff: noqa: F811

import itertools
import random
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.cli.sessions import AGENTGUARD, agentguard
from tests.cli.wrapped import TURN, no_keys, running  # noqa: F401
from tests.support import approve, eventually, git, need, populate, repository, run, session_of, write

LINES = "".join(f"{number}\n" for number in range(1, 21))


@pytest.fixture(autouse=True)
def lines(project):
    populate(project, {"f": LINES})


def changes(guard):
    plan = guard.status()
    return {it.path: it.kind for it in plan.changes} if plan else {}


def bash(script, folder):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, capture_output=True)


def with_lines(**words):
    lines = LINES.split()
    for word, number in words.items():
        lines[number - 1] = word
    return "\n".join([*lines, ""])


def ok(result):
    assert result.status == "ok", result.output
    return result


def test_a_review_is_right_with_no_hook_and_makes_no_step(guard, running):
    client = running()
    client.do("echo 1 > first; rm b.txt")
    assert changes(guard) == {"first": "add", "b.txt": "delete"} and guard.status().client_running
    for command in ("status", "diff"):
        assert "a client is running" in agentguard(command).stdout
    assert "+1" in agentguard("diff", "--patch").stdout
    client.do(f"echo 2 > first; {TURN}")
    assert len(guard.steps()) == 1 and "+2" in guard.diff()


def test_what_it_wrote_after_the_review_is_neither_applied_nor_lost(project, guard, running):
    client = running()
    client.do("echo 1 > first; echo 1 > gone")
    reviewed = guard.status().digest
    client.do("echo 2 >> first; echo 2 > second; rm gone")
    assert guard.status().digest != reviewed
    assert agentguard("approve", "--digest", reviewed[:12]).exit_code == 0
    assert (project / "first").read_text() == "1\n" and not (project / "second").exists()
    assert changes(guard) == {"first": "modify", "second": "add", "gone": "delete"}
    client.end()
    assert ok(approve(guard)) and (project / "first").read_text() == "1\n2\n"


def test_the_end_of_a_turn_outdates_a_review(guard, running):
    client = running()
    client.do("echo 1 > first")
    reviewed = guard.status().digest
    client.do(f"echo 2 > first; {TURN}")
    assert guard.approve(reviewed).error.code == "stale_digest"


def test_a_rejected_hunk_leaves_its_view_and_a_later_edit_stays(project, guard, running):
    client = running()
    client.do("sed -i '1s/.*/good/; 10s/.*/bad/' f")
    reviewed = guard.status().digest
    client.do("sed -i '20s/.*/later/' f")
    left = ok(guard.reject(hunks=["f:2"], digest=reviewed)).plan.digest
    assert client.do("cat f") == with_lines(good=1, later=20)
    ok(guard.approve(left))
    assert (project / "f").read_text() == with_lines(good=1)
    assert client.do("cat f") == with_lines(good=1, later=20) and changes(guard) == {"f": "modify"}


@pytest.mark.parametrize("command", ["review", "approve"])
def test_an_answer_at_a_terminal_covers_what_was_shown(project, guard, running, terminal, command):
    client = running()
    client.do("sed -i '1s/.*/good/; 10s/.*/bad/' f")
    person = terminal([*AGENTGUARD, command])
    person.wait_for("a client is running")
    client.do("sed -i '20s/.*/later/' f; while :; do echo more >> log; read -t 0.01 <> <(:); done &")
    eventually(lambda: "log" in changes(guard))
    answers = {"hunk 1 of 2": "y", "hunk 2 of 2": "r", "Why": ""} if command == "review" else {"[y/N]": "y"}
    for question, reply in answers.items():
        person.answer(question, reply)
    assert person.finish() == 0
    kept = {"good": 1} if command == "review" else {"good": 1, "bad": 10}
    assert (project / "f").read_text() == with_lines(**kept) and not (project / "log").exists()
    assert client.do("cat f") == with_lines(**kept, later=20)


def test_each_decision_reaches_it(project, guard, running):
    client, look = running(), "cat a.txt; ls"
    client.do(":")
    start = client.do(look)
    client.do(f"echo 1 > a.txt; {TURN}; mkdir d; echo 2 > d/x; rm b.txt")
    both = client.do(look)
    ok(guard.rewind(1))
    assert client.do(look) == start.replace("one\ntwo", "1")
    ok(guard.rewind(2))
    ok(guard.reject())
    assert client.do(look) == start and guard.status() is None
    ok(guard.restore())
    ok(approve(guard, only=["d"]))
    assert client.do(look) == both and changes(guard) == {"a.txt": "modify", "b.txt": "delete"}
    ok(approve(guard))
    ok(guard.undo())
    ok(guard.undo())
    assert client.do(look) == start and guard.status() is None
    write(guard, "tool", "x\n")
    run(guard, "cp tool command")
    assert client.do("cat tool command") == "x\nx\n"


@pytest.mark.parametrize("is_staged", [True, False])
def test_a_save_is_merged_with_its_edit_and_a_clash_shows_as_markers(project, guard, running, is_staged):
    client = running()
    client.do(f"sed -i '1s/.*/theirs/' f; {TURN if is_staged else 'env true'}")
    bash("sed -i '20s/.*/mine/' f", project)
    assert client.do("cat f") == with_lines(theirs=1, mine=20)
    assert len(guard.steps()) == is_staged and guard.status().conflicts == []
    bash("sed -i '1s/.*/also/' f", project)
    assert client.do("head -5 f") == "<<<<<<< mine\nalso\n=======\ntheirs\n>>>>>>> plan\n"
    assert approve(guard).error.code == "changed_on_disk"
    ok(guard.resolve("f", "plan"))
    assert client.do("cat f") == with_lines(theirs=1, mine=20)
    ok(approve(guard))
    assert (project / "f").read_text() == with_lines(theirs=1, mine=20)


def test_a_save_that_reaches_it_after_the_review_can_be_built_on(project, guard, running):
    """A file that it has open for writing is given the save only once it is closed."""
    client = running()
    client.do("sed -i '1s/.*/theirs/' f; exec 3>> f")
    guard.status()  # which notes what it wrote over
    bash("sed -i '10s/.*/mine/' f", project)
    reviewed = guard.status().digest
    client.do("exec 3>&-; sed -i s/mine/later/ f")
    ok(guard.approve(reviewed))
    assert (project / "f").read_text() == with_lines(theirs=1, mine=10)
    assert client.do("cat f") == with_lines(theirs=1, later=10)
    assert guard.status().conflicts == []


@pytest.mark.parametrize("away", ["mv f ../f", "cp f ../f; : > f"])
def test_a_save_in_two_steps_is_merged_as_one(project, guard, running, away):
    client = running()
    client.do("sed -i '1s/.*/theirs/' f; env true")
    bash(f"{away}; sleep 0.1; sed '20s/.*/mine/' ../f > f", project)
    assert client.do("cat f") == with_lines(theirs=1, mine=20) and guard.status().conflicts == []


def test_the_persons_mode_for_a_folder_stays(project, guard, running):
    client = running()
    client.do("echo theirs >> docs/c.md; env true")
    bash("chmod 700 docs", project)
    ok(approve(guard))
    assert (project / "docs").stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_what_was_saved_over_does_not_stay_stored(project, guard, running):
    client = running()
    for _ in range(12):
        bash("head -c 10M /dev/urandom > ../data; mv ../data .", project)
        client.do("env true")
    assert sum(it.stat().st_size for it in Path(session_of(guard).state, "blobs").iterdir()) < 100 << 20


@pytest.mark.parametrize(
    ("later", "top"), [("1", "mine\n"), ("later", "<<<<<<< mine\nmine\n=======\nlater\n>>>>>>> plan\n")]
)
def test_a_save_is_merged_with_its_latest_edit_and_not_the_last_turns(project, running, later, top):
    client = running()
    client.do(f"sed -i '1s/.*/earlier/' f; {TURN}; sed -i '1s/.*/{later}/' f")
    bash("sed -i '1s/.*/mine/' f", project)
    assert client.do("cat f") == top + LINES[2:]


def test_it_can_edit_the_markers_away(project, guard, running):
    client = running()
    client.do("echo theirs > b.txt; env true")
    bash("echo mine > b.txt", project)
    assert "<<<<<<<" in client.do("cat b.txt")
    client.do("echo both > b.txt")
    ok(approve(guard))
    assert (project / "b.txt").read_text() == "both\n"


@pytest.mark.parametrize("commits", [0, 1, 2])
def test_the_persons_commit_and_switch_reach_it(project, guard, running, commits):
    repository(project, {".gitignore": ".env\n"})
    client = running()
    for number in range(commits):
        client.do(f"{TURN}; echo x > new{number}; git add .; git commit -qm theirs")
    client.do("echo 3 >> a.txt; git status")
    bash("echo x > mine; git add mine; git commit -qm mine", project)
    look, theirs = "git log --format=%s; git status -sb", "theirs\n" * commits
    eventually(lambda: client.do(look) == f"{theirs}mine\nstart\n## main\n M a.txt\n")
    bash("git switch -qc side HEAD~", project)
    eventually(lambda: client.do(look) == f"{theirs}start\n## side\n M a.txt\n")
    client.do("git commit -qam last")
    ok(approve(guard))
    assert git(project, "log", "--format=%s") == f"last\n{theirs}start\n" == client.do("git log --format=%s")
    assert git(project, "status", "-s") == "" == client.do("git status -s") and guard.status() is None


def test_a_branch_lands_while_it_runs(project, guard, running):
    repository(project, {".gitignore": ".env\n"})
    client = running()
    client.do("echo x > new; git add new; git commit -qm theirs")
    ok(approve(guard, branch="landed"))
    assert git(project, "log", "--format=%s", "landed") == "theirs\nstart\n"
    assert client.do("git log --format=%s; git status -s; git branch --list landed") == "start\n  landed\n"
    assert guard.status() is None


def test_a_commit_after_the_review_stays_and_holds_up_only_a_rejection(project, guard, running):
    repository(project, {".gitignore": ".env\n"})
    client = running()
    client.do("echo 1 | tee one > two; git add .; git commit -qm first")
    reviewed = guard.status().digest
    client.do("echo 2 > three; git add .; git commit -qm second")
    ok(guard.approve(reviewed))
    assert git(project, "log", "--format=%s") == "first\nstart\n"
    reviewed = guard.status().digest
    client.do("echo 3 > four; git add .; git commit -qm third")
    assert guard.reject(only=["three"], digest=reviewed).error.code == "stale_digest"
    ok(guard.reject(only=["three"]))
    assert client.do("git log --format=%s; git status -s") == "third\nfirst\nstart\n"
    ok(approve(guard))
    assert git(project, "log", "--format=%s") == "third\nfirst\nstart\n"


@pytest.mark.parametrize("path", [".env.local", "prod/.env", ".envrc", ".aws/credentials"])
def test_a_hidden_file_of_a_usual_name_is_never_readable(project, guard, running, path):
    populate(project, {"prod/package.json": "{}"})
    client = running()
    client.do("env true")
    # With its guard stopped nothing can take the file out afterwards, and these builtins need no guard.
    reader = f"until test -e plain; do :; done; read word < plain; echo $word; read word < {path}; echo $word"
    client.do(f"{{ read -t 0.5 <> <(:); {reader}; }} 2>/dev/null > got &")
    client.process.send_signal(signal.SIGSTOP)
    populate(project, {path: "secret\n"})
    populate(project, {"plain": "plain\n"})
    threading.Timer(1.5, client.process.send_signal, [signal.SIGCONT]).start()
    assert client.do("wait; cat got") == "plain\nplain\n"


SECRETS = {
    "it looked before": ("test ! -e docs/.env.x", "echo decoy > docs/.env.x"),
    "it had that name": ("touch .env.x; env true; rm .env.x", "echo decoy > .env.x"),
    "it made the folder": ("mkdir d; cd d", "mkdir d; echo decoy > d/.env.x"),
    "it made a hidden folder": ("mkdir docs/.ssh", "mkdir docs/.ssh; echo decoy > docs/.ssh/id"),
}


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("theirs", "mine"), SECRETS.values(), ids=SECRETS)
def test_a_hidden_file_of_any_name_is_taken_out_for_good(project, running, theirs, mine):
    populate(project, {"gone/x": ""})
    client = running()
    client.do(theirs)
    bash(mine, project)
    client.do(f"env true; cd {project}")
    bash("rm -r gone", project)  # which makes the mounts forget what they know
    assert client.do("grep -rs decoy . | cat") == ""


def test_it_can_change_what_the_person_installed_meanwhile(project, guard, running):
    populate(project, {"node_modules/a/index.js": "old\n"})
    client = running()
    client.do(":")
    bash("cd node_modules; echo mine > a/index.js; cp -r a b", project)
    client.do("env true; echo theirs >> node_modules/a/index.js; rm -r node_modules/b")
    assert guard.status().conflicts == []
    bash("echo again >> node_modules/a/index.js", project)
    assert guard.status().conflicts == ["node_modules/a/index.js"]


def test_the_persons_build_does_not_pass_for_its_own(project, guard, running):
    need("make")
    populate(project, {"Makefile": "out: f\n\t@head -1 f >out\n", ".gitignore": "out\n"})
    client = running()
    client.do("sed -i 1s/.*/theirs/ f; sleep 0.02")
    bash("make", project)
    assert client.do("make -s; cat out") == "theirs\n"
    ok(guard.reject(only=["f"]))
    assert client.do("make -s; cat out") == "1\n"


def test_what_it_was_shown_is_not_its_own_change_after_a_kill(project, guard, running):
    client = running()
    bash("echo 1 > b.txt; sed -i '20s/.*/mine/' f", project)
    client.do("cat b.txt; sed -i '1s/.*/theirs/' f; env true")
    client.process.kill()
    client.process.wait()
    bash("echo 2 > b.txt; sed -i '10s/.*/again/' f", project)
    ok(approve(guard))
    assert [(project / it).read_text() for it in ("b.txt", "f")] == [
        "2\n",
        with_lines(theirs=1, again=10, mine=20),
    ]


def test_a_stopped_guard_holds_nobody_up(guard, running):
    client = running()
    client.do(f"echo 1 > first; {TURN}")
    client.process.send_signal(signal.SIGSTOP)
    ok(guard.reject())
    client.process.send_signal(signal.SIGCONT)
    client.do("env true; test ! -e first")


WRITER = """n=0; until test -e /tmp/stop; do n=$((n+1))
  echo c$n >> log$((n % 3)); echo c$n >> shared; echo c$n > new$((n % 40)); ((n % 7)) || sleep 0.003
done; echo $n > /tmp/count"""


@pytest.mark.sweep(1)
@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_lost_and_nothing_lands_unapproved(project, guard, running, seed):
    """The client appends without pause, also to a file at whose top the person adds lines."""
    populate(project, {"shared": "middle\n", "log0": "", "log1": "", "log2": ""})
    choose, client, saves = random.Random(seed), running(), itertools.count(1)
    client.do(": >> shared")
    guard.status()  # until the guard has seen that first write, a save would have no base to be merged on
    client.do(f"({WRITER}) & writer=$!")
    mine, rejected = [], set()

    def words(text):
        return {
            line.lstrip("+")
            for line in text.split("\n")
            if line.lstrip("+")[:1] == "c" and line[-1].isdigit()
        }

    def on_disk():
        return {(path, word) for path, it in contents(project).items() for word in words(it)}

    def proposed(review, only):
        read = review.view.blobs.read
        found = (it for it in review.changes if not only or it.path in only)
        sides = (
            (it.path, *(words(read(side.hash).decode()) if side else set() for side in it[1:3]))
            for it in found
        )
        return {(path, word) for path, old, new in sides for word in new - old}

    for _ in range(30):
        act, before = choose.choice(["save", "save", "approve", "part", "reject", "turn"]), on_disk()
        only = [choose.choice(["log0", "log1", "shared"])] if act in ("part", "reject") else ()
        if act == "save":
            mine.insert(0, f"p{next(saves)}")
            bash(f"sed -i '1i {mine[0]}' shared; echo {mine[0]} > mine", project)
        elif act == "turn":
            client.do(TURN)
        with guard.reading():
            review = guard.review()
            shown = proposed(review, only)
        if act == "reject" and shown:
            ok(guard.reject(only=only, digest=review.digest))
            rejected |= shown
        elif act in ("approve", "part") and shown:
            ok(guard.approve(review.digest, only=only))
        assert on_disk() - before == (shown if act in ("approve", "part") else set())
    count = int(client.do("touch /tmp/stop; wait $writer; cat /tmp/count"))
    client.end()
    ok(approve(guard))
    written = {(path, f"c{n}") for n in range(1, count + 1) for path in (f"log{n % 3}", "shared")}
    assert {it for it in on_disk() if not it[0].startswith("new")} == written - rejected
    assert (project / "shared").read_text().split()[: len(mine) + 1] == [*mine, "middle"]


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}
