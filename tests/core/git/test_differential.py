"""Seeded sequences of ordinary git, once bare and once through a guard, must end alike.

GIT_SEEDS=0:20 runs those seeds for every kind on each git. A failure prints the steps that led to it.
"""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from tests.core.git.conftest import POLICY, Agent, use_current_git, use_lfs
from tests.core.git.kinds import KINDS, NEED_CURRENT_GIT
from tests.support import git, populate, repository, snapshot

STEPS = 24
FILES = ("a.txt", "b.txt", "src/c.txt", "src/d.bin")
SETTINGS = {
    "merge.autoStash": "true",
    "rebase.autoStash": "true",
    "rebase.updateRefs": "true",
    "core.commentChar": ";",
    "rerere.enabled": "true",
    "merge.conflictStyle": "diff3",
    "index.version": "4",
}
# Nothing happens in the background, or because the test's dates are old.
STEADY = {"maintenance.auto": "false", "gc.reflogExpire": "never", "gc.reflogExpireUnreachable": "never"}
EDIT = "echo {text} > {file}; echo {text} > {other}"
COMMIT = f"{EDIT}; git add -A; git commit -m {{text}}"
ORDINARY = [
    *[COMMIT] * 3,
    *[f"git switch {{branch}} && {COMMIT}"] * 2,
    *["git merge --no-edit {branch}", "git rebase {branch}", "git cherry-pick {branch}"] * 2,
    EDIT,
    "echo {text} > {file}; git add {file}",
    "echo {text} > new-{text}; git add -N new-{text}",
    "echo {text} > {file}; git commit -a --amend --no-edit",
    "git mv {file} moved-{text}; git commit -m {text}",
    "git rm -f {file}",
    "chmod +x {file}; ln -s {file} link-{text}; git add -A",
    "git restore --staged --worktree {file}",
    "git switch -c {text} HEAD~",
    "git switch --detach {branch}",
    "git branch -f {branch} HEAD~",
    "git tag -am {text} {text}",
    "git merge --squash {branch}",
    "git merge --no-commit --no-ff {branch}",
    "git rebase --rebase-merges {branch}",
    "git cherry-pick -x {branch}~ {branch}",
    "git revert --no-edit HEAD~ HEAD",
    "git revert --no-edit HEAD~",
    "git reset --keep HEAD~",
    "git reset --hard {branch}",
    "git reset --soft HEAD~",
    f"{EDIT}; git stash",
    "echo {text} > new-{text}; git stash -u",
    "git stash pop",
    "git stash drop",
    "git fetch",
    "git fetch --unshallow",
    "git pack-refs --all",
    "git gc",
    "git notes add -fm {text}",
    "git update-ref refs/tool/{text} {branch}",
    "git branch --track {text} {branch}",
    "git rebase --apply {branch}",
    "git branch old-{text} {branch}; git branch -m old-{text} {text}",
]
WHILE_STOPPED = [
    *["git {operation} --abort"] * 3,
    *["echo {text} > {file}; git add -A; git {operation} --continue"] * 3,
    "git {operation} --skip",
    "git {operation} --quit",
    "git checkout --theirs .; git add -u",
    "git status",
    "git add {file}",
    "git checkout -m {file}",
]
STOPPED = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "REVERT_HEAD": "revert",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "sequencer": "cherry-pick",
}
ROOT_REFS = ("ORIG_HEAD", "REBASE_HEAD", "REVERT_HEAD", "CHERRY_PICK_HEAD", "MERGE_AUTOSTASH", "AUTO_MERGE")
STATE = ("MERGE_", "SQUASH_MSG", "rebase-", "sequencer", "shallow", "rr-cache", "lfs/objects")
# Going back over the first commit removes every file.
REFUSAL = re.compile(
    r"nothing that this command changed was kept: .* which is (hidden|outside the workspace)"
)
QUESTIONS = [
    "git for-each-ref",
    "git symbolic-ref -q HEAD; git rev-parse HEAD",
    f"for name in {' '.join(ROOT_REFS)}; do echo $name $(git rev-parse -q --verify $name); done",
    "git ls-files --stage -v --sparse",
    "git ls-files --resolve-undo; git config --get-regexp ^branch",
    "git status --porcelain=v2",
    "git stash list; git reflog",
    "git fsck --full --no-dangling 2>&1; echo $?",
]


def cases():
    pairs = [(kind, which) for kind in KINDS for which in ("debian", "current")]
    pairs = [(kind, which) for kind, which in pairs if which == "current" or kind not in NEED_CURRENT_GIT]
    if chosen := os.environ.get("GIT_SEEDS"):
        return [(*pair, seed) for seed in range(*map(int, chosen.split(":"))) for pair in pairs]
    # Each kind once, and the two gits in turn.
    turns = [(kind, ("debian", "current")[number % 2]) for number, kind in enumerate(KINDS)]
    return [(kind, which if (kind, which) in pairs else "current", 0) for kind, which in turns]


def shell(root, script):
    return subprocess.run(["sh", "-c", script], cwd=root, capture_output=True, text=True, check=False)


def git_folders(root):
    return [Path(root, it) for it in git(root, "rev-parse", "--git-dir", "--git-common-dir").splitlines()]


def state_of(root):
    found = {question: shell(root, question).stdout for question in QUESTIONS}
    found |= {path: it for path, it in snapshot(root).items() if path.split("/")[0] != ".git"}
    for folder in git_folders(root):
        for path, (_, data) in snapshot(folder).items():
            if data is not None and path.startswith(STATE) and not path.endswith("patch-merge-index"):
                found[f".git/{path}"] = data
    return found


def stopped_operation(root, folder):
    for name, operation in STOPPED.items():
        if (folder / name).exists():
            return operation
        may_be_listed = name in ROOT_REFS and (folder / "reftable").exists()
        if may_be_listed and shell(root, f"git rev-parse --verify {name}").returncode == 0:
            return operation
    return None


def next_step(rng, number, operation):
    file, other = rng.sample(FILES, 2)
    branch = rng.choice(["main", "one", "two"])
    step = rng.choice(WHILE_STOPPED if operation else ORDINARY)
    # All texts are of one size, which is the hardest case for git's cached file data.
    step = step.format(text=f"t{number:03}", file=file, other=other, branch=branch, operation=operation)
    date = f"'{1_700_000_100 + number} +0000'"
    return f"export GIT_AUTHOR_DATE={date} GIT_COMMITTER_DATE={date}; {step}"


def is_harmless(left_out, step):
    """Old copies of objects stay. A sparse checkout, or a rebase from the root, writes out a hidden file."""
    return "/objects/" in left_out if "git gc" in step else left_out == ".env"


def run_on_both(agent, bare, step):
    result = agent.guard.call("run_command", {"command": ["sh", "-c", step]})
    if REFUSAL.search(result.output):  # so the bare side must not run it either
        print("refused")
        return
    expected = shell(bare, step)
    assert result.data.get("exit_code") == expected.returncode, (result.output, expected.stderr)
    assert all(is_harmless(path, step) for path in result.data["left_out"]), result.output


def commit(root, name, files):
    populate(root, dict.fromkeys(files, f"{name}\n"))
    git(root, "commit", "-qam", name)


def set_up(origin, root, kind, settings):
    KINDS[kind](origin, root)
    for key, value in settings:
        git(root, "config", key, value)
    for branch, files in (("one", FILES[:3]), ("two", FILES[1:])):
        git(root, "switch", "-qc", branch, "main")
        commit(root, f"{branch}1", files[:2])
        commit(root, f"{branch}2", files[1:])
    git(root, "switch", "-q", "main")
    commit(root, "main", FILES[1:2])


@pytest.fixture
def ws(tmp_path):
    for side in ("bare", "guarded"):
        (tmp_path / side).mkdir()
    return tmp_path / "guarded/ws"


@pytest.fixture
def origin(tmp_path, monkeypatch, kind, which):
    if which == "current":
        use_current_git(monkeypatch)
    if kind == "lfs":
        use_lfs(monkeypatch)
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.org")
        monkeypatch.setenv(f"GIT_{who}_DATE", "1700000000 +0000")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_EDITOR", "true")
    monkeypatch.setenv("GIT_OPTIONAL_LOCKS", "0")  # or comparing would repair the index
    root = tmp_path / "origin"
    folder = "ws/" if kind == "subfolder" else ""
    files = [folder + name for name in (*FILES, "docs/e.txt", ".env")]
    repository(root, dict.fromkeys([*files, "top.txt"], "zero\n"))
    git(root, "config", "uploadpack.allowFilter", "true")
    for name in ("old1", "old2"):
        commit(root / folder, name, ["a.txt", "docs/e.txt"])
    return root


@pytest.mark.parametrize(("kind", "which", "seed"), cases())
@pytest.mark.slow
def test_the_guard_ends_where_bare_git_does(origin, ws, tmp_path, make_guard, kind, which, seed):
    rng = random.Random(f"{kind} {which} {seed}")
    bare = tmp_path / "bare/ws"
    settings = [item for item in SETTINGS.items() if rng.random() < 0.4]
    for root in (bare, ws):
        set_up(origin, root, kind, [*settings, *STEADY.items()])
    commit(origin / "ws" if kind == "subfolder" else origin, "news", ["a.txt"])
    backend = rng.choice(["auto", "auto", "landlock"])
    agent = Agent(make_guard(f'{POLICY}[sandbox]\nbackend = "{backend}"\nread = ["{origin}"]\n'))
    print(backend, settings)
    folder = git_folders(bare)[0]
    is_persons_turn = False
    for number in range(STEPS):
        step = next_step(rng, number, stopped_operation(bare, folder))
        print("person:" if is_persons_turn else "agent:", step.partition("; ")[2])
        if is_persons_turn:
            done, expected = shell(ws, step), shell(bare, step)
            assert done.returncode == expected.returncode, (done.stderr, expected.stderr)
        else:
            run_on_both(agent, bare, step)
        is_persons_turn = False
        if number == STEPS - 1 or rng.random() < 0.25:
            print("approve")
            if agent.guard.status():
                assert "NOT shown" not in agent.guard.diff()
                agent.approve()
            assert state_of(ws) == state_of(bare)
            is_persons_turn = rng.random() < 0.5
