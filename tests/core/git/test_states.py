"""What git keeps beside commits: stopped operations, the history's depth, promises and large files."""

import hashlib
import os
import subprocess
import time

import pytest

from tests.core.git.conftest import FILES, POLICY, Agent, use_lfs
from tests.support import git, populate, repository

pytestmark = pytest.mark.sweep(1)
both_sandboxes = pytest.mark.parametrize("backend", ["auto", "landlock"])


def commit(root, files):
    populate(root, files)
    git(root, "add", "-A")
    git(root, "commit", "-qm", " ".join(files))


@pytest.fixture
def diverged(agent, ws):
    """`topic` conflicts with `main` in a.txt, and changes two other files."""
    commit(ws, {"notes": "old\n"})
    git(ws, "switch", "-qc", "topic")
    commit(ws, {"a.txt": "theirs\n", "src/b.txt": "theirs\n"})
    git(ws, "branch", "half")
    commit(ws, {"c.txt": "theirs\n"})
    git(ws, "switch", "-q", "main")
    commit(ws, {"a.txt": "ours\n"})
    return agent


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_an_autostash_is_shown_and_comes_back_when_the_person_aborts(diverged, ws, operation):
    git(ws, "config", f"{operation}.autoStash", "true")
    populate(ws, {"notes": "draft\n"})
    diverged.script(f"! git {operation} topic")
    assert "new autostash" in diverged.guard.diff()
    assert "+draft" in diverged.guard.diff()
    diverged.approve()
    git(ws, operation, "--abort")
    assert (ws / "notes").read_text() == "draft\n"


@pytest.mark.parametrize("name", ["MERGE_AUTOSTASH", "rebase-merge/autostash"])
def test_an_autostash_is_checked_as_a_stash(agent, name):
    stash = "echo x > LICENSE; stash=$(git stash create); git checkout LICENSE"
    result = agent.script(f"{stash}; mkdir .git/rebase-merge; echo $stash > .git/{name}")
    assert "LICENSE" in result.output and f".git/{name}" not in agent.staged()


@both_sandboxes
@pytest.mark.parametrize("operation", ["merge", "cherry-pick"])
def test_the_next_command_can_abort(diverged, operation):
    diverged.script(f"! git {operation} half")
    diverged.run(f"git {operation} --abort")
    assert diverged.run("git status --porcelain").data["stdout"] == ""


@both_sandboxes
@pytest.mark.parametrize("autocrlf", ["false", "true"])
def test_the_person_can_abort(diverged, ws, autocrlf):
    git(ws, "config", "core.autocrlf", autocrlf)
    diverged.script("! git merge topic")
    diverged.approve()
    git(ws, "merge", "--abort")
    assert git(ws, "status", "--porcelain") == ""


@both_sandboxes
def test_a_resolved_conflict_can_be_brought_back(diverged, ws):
    diverged.script("! git merge topic")
    diverged.script("echo both > a.txt; git add a.txt")
    assert "remembers the resolved conflict in a.txt" in diverged.guard.diff()
    assert "<<<<<<<" in diverged.script("git checkout -m a.txt; cat a.txt").data["stdout"]
    diverged.script("echo both > a.txt; git add a.txt")
    diverged.approve()
    git(ws, "checkout", "-m", "a.txt")
    assert "UU a.txt" in git(ws, "status", "--short")


@both_sandboxes
def test_a_split_index_is_committed_from_and_undone(agent, ws):
    git(ws, "config", "core.splitIndex", "true")
    git(ws, "update-index", "--split-index")
    assert agent.run("git status --short").data["stdout"] == ""
    for text in ("two", "three"):
        assert not agent.script(f"echo {text} > a.txt; git commit -qam {text}").data["left_out"]
    os.utime(ws / "src/b.txt", (1, 1))
    git(ws, "status")
    agent.approve()
    assert (git(ws, "status", "--short"), git(ws, "show", "HEAD:a.txt")) == ("", "three\n")
    assert agent.guard.undo().status == "ok"
    assert git(ws, "status", "--short") == ""


def test_an_edit_of_the_same_size_is_not_taken_for_the_staged_version(agent, ws):
    agent.script("echo two > a.txt; git add a.txt; echo six > a.txt")
    agent.approve()
    assert git(ws, "status", "--porcelain") == "MM a.txt\n"


@both_sandboxes
def test_an_edit_in_the_second_of_its_staging_is_seen_by_the_next_command(agent, ws):
    git(ws, "config", "core.trustCtime", "false")  # so that the test can choose that second
    then = "touch -d @1700000000 a.txt"
    agent.script(f"echo two > a.txt; {then}; git commit -am x; echo six > a.txt; {then} .git/index")
    assert agent.run("git status --porcelain").data["stdout"] == " M a.txt\n"


def test_an_applied_index_is_not_dated_ahead_where_it_would_vouch_for_the_next_edit(agent, ws):
    for text in ("two", "six"):  # the second index is as large as the first
        agent.script(f"echo {text} > a.txt; git add a.txt")
        os.utime(ws / ".git/index", (int(time.time()) + 1,) * 2)
        agent.approve()
    assert (ws / ".git/index").stat().st_mtime <= time.time()


@pytest.mark.parametrize(
    ("setting", "command"),
    [
        ("a.b=c", "revert --no-edit half main"),
        ("a.b=c", "cherry-pick -x half topic"),
        ("rebase.updateRefs=true", "rebase main topic"),
        ("core.commentChar=;", "rebase main topic"),
        ("rerere.enabled=true", "rebase main topic"),
        ("a.b=c", "rebase --rebase-merges main topic"),
        ("a.b=c", "rebase -X patience main topic"),
        ("a.b=c", "cherry-pick --strategy=resolve half topic"),
    ],
)
def test_the_person_finishes_what_stopped(diverged, ws, setting, command):
    git(ws, "config", *setting.split("="))
    assert not diverged.script(f"! git {command}").data.get("left_out")
    diverged.approve()
    commit(ws, {"a.txt": "ours\n", "settled": ""})
    git(ws, "-c", "core.editor=true", command.split()[0], "--continue")
    assert git(ws, "status", "--porcelain") == ""


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("! git rebase --exec true topic", "runs a command"),
        ("! git cherry-pick -x half topic; echo '[include]' >> .git/sequencer/opts", "may choose a program"),
        ("! git rebase topic; echo refs/replace/x > .git/rebase-merge/head-name", "does not name a branch"),
        ("! git rebase topic; echo refs/heads/half > .git/rebase-merge/refs-to-delete", "list of labels"),
        ("git gc -q; for p in .git/objects/pack/*.pack; do : > ${p%pack}promisor; done", "partial clone"),
        ("d=.git/lfs/objects/00/00; mkdir -p $d; echo x > $d/$(printf %064d 1)", "forged"),
    ],
)
def test_a_state_that_cannot_be_held_is_left_out_whole(diverged, script, reason):
    assert reason in diverged.script(f"echo x > beside.txt; {script}").output
    assert diverged.staged() <= {"beside.txt"}


@pytest.fixture
def clone(ws, tmp_path, make_guard):
    def make(option):
        origin = tmp_path / "origin"
        repository(origin, FILES)
        git(origin, "config", "uploadpack.allowFilter", "true")
        commit(origin, {"a.txt": "second\n"})
        commit(origin, {"a.txt": "third\n"})
        git(tmp_path, "clone", "-q", option, origin.as_uri(), str(ws))
        commit(origin, {"a.txt": "fourth\n"})
        return Agent(make_guard(f'{POLICY}[sandbox]\nread = ["{origin}"]\n'))

    return make


@pytest.mark.parametrize(("option", "commits"), [("--unshallow", 4), ("--deepen=1", 3)])
def test_a_shallow_clone_is_deepened(clone, ws, option, commits):
    agent = clone("--depth=1")
    agent.script(f"git fetch {option}")
    assert "deepens the history" in agent.guard.diff()
    assert "NOT shown" not in agent.guard.diff()
    agent.approve()
    git(ws, "fsck")
    assert git(ws, "rev-list", "--count", "origin/main") == f"{commits}\n"


def test_a_clone_cannot_be_called_whole_while_it_lacks_history(clone):
    result = clone("--depth=1").script("rm .git/shallow")
    assert (result.data["left_out"], result.plan) == ([".git/shallow"], None)


def test_a_partial_clone_keeps_the_promise_of_what_it_fetched(clone, ws):
    agent = clone("--filter=blob:none")
    agent.script("git fetch")
    assert any(path.endswith(".promisor") for path in agent.staged())
    agent.approve()
    git(ws, "fsck")


@pytest.fixture
def scope():
    return "local"


@pytest.fixture
def lfs(agent, ws, tmp_path, monkeypatch, scope):
    use_lfs(monkeypatch)
    monkeypatch.delenv("GIT_CONFIG_NOSYSTEM", raising=False)
    for name in ("system", "global"):
        monkeypatch.setenv(f"GIT_CONFIG_{name.upper()}", str(tmp_path / name))
    git(ws, "lfs", "install", *([] if scope == "global" else [f"--{scope}"]))
    assert git(ws, "config", "--show-scope", "--get-all", "filter.lfs.required") == f"{scope}\ttrue\n"
    commit(ws, {".gitattributes": "*.psd filter=lfs -text\n"})
    return agent


@both_sandboxes
@pytest.mark.parametrize("scope", ["system", "global", "local"])
def test_a_large_file_is_committed_with_its_content(lfs, ws):
    lfs.script("echo draft > logo.psd; git add logo.psd; echo final > logo.psd; git commit -am logo")
    review = lfs.guard.diff()
    assert "1 new Git LFS object" in review
    assert "+draft" not in review
    assert review.count("+final") == 1
    lfs.approve()
    assert hashlib.sha256(b"final\n").hexdigest() in git(ws, "show", "HEAD:logo.psd")
    git(ws, "diff-files", "--quiet")
    git(ws, "lfs", "fsck")
    (ws / "logo.psd").unlink()
    git(ws, "restore", "logo.psd")
    assert (ws / "logo.psd").read_text() == "final\n"


@pytest.mark.parametrize("backend", ["auto", "landlock"])
def test_a_command_that_only_reads_can_compare_a_large_file(lfs, ws):
    git(ws, "config", "diff.lfs.textconv", "cat")
    lfs.script("echo '*.psd diff=lfs' >> .gitattributes; echo one > logo.psd; git add -A; git commit -m one")
    lfs.write("logo.psd", "two\n")
    assert lfs.run("git status --short").data["stdout"] == " M logo.psd\n"
    assert "-one\n+two\n" in lfs.run("git diff").data["stdout"]


def test_a_rejected_large_file_takes_its_object_with_it(lfs):
    lfs.script("echo final > logo.psd; git lfs clean < logo.psd; echo x > other")
    lfs.guard.reject(only=["logo.psd"])
    assert lfs.staged() == {"other"}


@pytest.mark.parametrize("attribute", ["filter=lfs -text", "text", "eol=crlf"])
def test_a_file_that_is_moved_out_of_its_conversion_is_not_taken_for_clean(lfs, ws, attribute):
    commit(ws, {"src/.gitattributes": f"*.x {attribute}\n"})
    lfs.script(r"printf 'a\r\n' | tee src/kept.x > src/moved.x")
    lfs.script("touch -d @1700000000 src/*.x; git add src; git mv src/moved.x moved.x")
    lfs.approve()
    os.utime(ws / ".git/index", (time.time() + 5,) * 2)  # or git would read the files in any case
    assert git(ws, "diff-files", "--name-only") == "moved.x\n"


def awaiting_resolution(path):
    """What rerere leaves at a conflict. The next commit copies that file into the cache."""
    cache = f".git/rr-cache/{'a' * 40}"
    return f"mkdir -p {cache}; echo x > {cache}/preimage; printf '{'a' * 40}\\t{path}\\0' > .git/MERGE_RR"


@pytest.mark.parametrize("path", [".env", "../decoy", "link", "up/decoy", ".git/config"])
def test_the_persons_git_is_not_made_to_copy_a_file_that_commands_cannot_read(agent, ws, path):
    populate(ws.parent, {"decoy": "outside\n"})
    (ws / "link").symlink_to(".env")
    (ws / "up").symlink_to("..")
    assert "MERGE_RR" in agent.script(awaiting_resolution(path)).output
    assert agent.staged() == set()

    subprocess.run(["sh", "-ec", awaiting_resolution(path)], cwd=ws, check=True)
    git(ws, "commit", "-q", "--allow-empty", "-m", "mine")
    assert (ws / ".git/rr-cache" / ("a" * 40) / "postimage").read_text() == (ws / path).read_text()


def test_the_review_says_that_a_new_cache_turns_rerere_on(agent):
    agent.script("mkdir .git/rr-cache")
    assert "turns rerere on" in agent.guard.diff()


def test_undo_hides_no_edit_that_was_made_in_the_second_of_the_index(agent, ws):
    git(ws, "config", "core.trustctime", "false")  # stands for a ctime in that same second
    second = int(time.time()) - 60
    for name in FILES:
        os.utime(ws / name, (second, second))
    git(ws, "update-index", "--refresh")
    populate(ws, {"a.txt": "uno\n"})
    for name in ("a.txt", ".git/index"):
        os.utime(ws / name, (second, second))
    agent.script("echo more >> src/b.txt; git add src/b.txt")
    agent.approve()
    assert agent.guard.undo().status == "ok"
    assert git(ws, "status", "--short") == " M a.txt\n"
