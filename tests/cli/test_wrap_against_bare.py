"""Seeded work on files and git, with turns and a kill: wrapped and approved, it ends as it does bare."""

import random
import subprocess

import pytest

from agentguard import Guard
from tests.cli.sessions import AGENTGUARD
from tests.support import approve, git

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/a", "d/n", "f", "f/b", "n", "n/a"]
STEPS = [
    "echo {n} > {p} ",
    " echo {n} >> {p} ",
    " rm -rf {p} ",
    " mkdir -p {p} ",
    " mv -T {p} {q} ",
    " cp -rT {p} {q}\n",
    " ln -s nowhere{n}/x {p} ",
    " chmod 755 {p} ",
    " chmod 700 {p} ",
    " rm -rf {p}; mkdir {p} ",
    " rm -rf {p}; echo > {p}\n",
    " git add -A . ",
    " git add -A .; git commit -m c ",
    " git commit -am d ",
    " git commit --amend -m e ",
    " git stash\n",
    " git stash -u -- . ",
    " git stash pop ",
    " git checkout -b b{n} ",
    " git checkout b{n} ",
    " git checkout trunk\n",
    " git branch -D b{n} ",
    " git branch x/y{n} ",
    " git reset --hard ",
    " git reset --hard HEAD~ ",
    " git merge b{n}\n",
    " git rebase b{n} ",
    " git tag t{n} ",
    " git pack-refs --all ",
    " git rm -r --cached {p} ",
    " git clean -fd",
]
FILL = """mkdir -p d/e f; for x in a b d/a d/e/a f/b; do echo $x > $x; done
git add -A :/; git commit -m zero; git commit -m one --allow-empty; git branch b0"""
LAYOUTS = {
    "plain": f"git init -b trunk ws; cd ws; {FILL}",
    "subfolder": f"git init -b trunk .; echo top > top; mkdir ws; cd ws; {FILL}",
    "linked": f"git init -b trunk r; cd r; {FILL}; git checkout -b other; git worktree add ../ws trunk",
}
SAME_COMMITS = """umask 022; export GIT_EDITOR=true GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=a
export GIT_{AUTHOR,COMMITTER}_DATE=2020-01-01T00:00:00Z
"""
LOOKS = ["for-each-ref", "ls-files -s :/", "status -sb", "stash list", "reflog", "fsck --no-dangling"]


def bash(script, folder):
    return subprocess.check_output(["bash", "-c", SAME_COMMITS + script], cwd=folder, text=True)


def work(chance):
    for _ in range(30):
        step = chance.choice(STEPS).format(
            p=chance.choice(NAMES), q=chance.choice(NAMES), n=chance.randrange(4)
        )
        yield f"({step}) >/dev/null 2>&1; echo -n $?,"
        if chance.random() < 0.25:
            yield "env true agentguard-end-of-turn"


def ending(folder):
    files = bash("find . -name .git -prune -o -printf '%p %M %l\\n' -type f -exec cksum {} + | sort", folder)
    return files, [git(folder, *look.split()) for look in LOOKS]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_ends_as_it_does_bare(tmp_path, layout):
    bare, wrapped, chance = tmp_path / "bare/ws", tmp_path / "wrapped/ws", random.Random(layout)
    for folder in (bare, wrapped):
        folder.parent.mkdir()
        bash(LAYOUTS[layout], folder.parent)
    for is_killed in (True, False):
        script = "\n".join([*work(chance), "echo"])
        argv = [*AGENTGUARD, "-C", wrapped, "wrap", "bash", "-c", f"{SAME_COMMITS}{script}; cat"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == bash(script, bare)
            if is_killed:
                process.kill()
    with Guard(wrapped) as guard:
        assert approve(guard).status == "ok"
    assert ending(wrapped) == ending(bare)
