"""An agent and a person both commit, in seeded turns. Bare git, with a branch for the agent, must end alike.

Each edit puts a word of its own on one of a few lines, which are far enough apart to be hunks.
"""

import random

import pytest

from tests.core.git.conftest import POLICY, Agent
from tests.core.git.kinds import KINDS
from tests.core.git.people import check_sound, every_object, numbered, refreshed
from tests.core.git.test_differential import cases, origin, shell, ws  # noqa: F401
from tests.support import approve, git, populate, repository

STEPS = 30
FOLDER = "src/shared"
SLOTS = [(f"{FOLDER}/{name}", line) for name in "xy" for line in (1, 14, 27, 40)]


def putting(slot, word):
    return f"sed -i '{slot[1]}s/.*/{word}/' {slot[0]}"


def bare_shell(root, script):
    done = shell(root, f"set -e; export FILTER_BRANCH_SQUELCH_WARNING=1; {script}")
    assert done.returncode == 0, done.stdout + done.stderr


def history(root, revision):
    """Of each commit since the shared files came: its author, its message and its tree of those."""
    rows = (
        git(root, "log", "--format=%H %an %s", revision, "--").partition(" Test shared\n")[0].split("\n")[:-1]
    )
    return [(row.partition(" ")[2], git(root, "rev-parse", f"{row.split()[0]}:./{FOLDER}")) for row in rows]


class Team:
    """Each method is one move: through the guard, then with bare git, where `agent` is checked out."""

    def __init__(self, rng, agent, guarded, bare):
        self.rng, self.agent, self.guard, self.guarded, self.bare = rng, agent, agent.guard, guarded, bare
        self.word, self.rejected, self.branches = "", [], []

    def text_at(self, revision, slot):
        return git(self.bare, "show", f"{revision}:{slot[0]}").split("\n")[slot[1] - 1]

    def changed(self):
        return [slot for slot in SLOTS if self.text_at("main", slot) != self.text_at("agent", slot)]

    def agent_commits(self):
        edits = "; ".join(
            putting(slot, f"{self.word}-{slot[0][-1]}{slot[1]}.") for slot in self.rng.sample(SLOTS, 2)
        )
        script = f"{edits}; git commit -qm {self.word} --author 'Bot <bot@example.org>' {FOLDER}"
        self.agent.script(script)
        bare_shell(self.bare, script)

    def person_commits(self):
        slot, way = self.rng.choice(SLOTS), self.rng.choice(["mine", "plan", "edit"])
        clashes = slot in self.changed()
        script = f"{putting(slot, self.word)}; git commit -qm {self.word} {FOLDER}"
        bare_shell(self.guarded, script)
        bare_shell(self.bare, f"git switch -q main; {script}; git switch -q agent")
        drafts = {self.text_at(commit, slot) for commit in git(self.bare, "rev-list", "main..agent").split()}
        if (
            way == "edit" and len(drafts - {self.text_at("main~", slot)}) > 1
        ):  # git would drop what ends up empty
            way = "plan"
        bare_shell(self.bare, f"git rebase -q -X {'ours' if way == 'mine' else 'theirs'} main")
        plan = self.catch_up()
        assert (plan.conflicts if plan else []) == [slot[0]] * clashes
        if clashes and way == "edit":
            self.agent.script(f"sed -i '/^<<<<<<</,/^>>>>>>>/c both{self.word}' {slot[0]}")
            self.filter(f"sed -i '{slot[1]}{{/^{self.word}$/!s/.*/both{self.word}/}}' {slot[0]}")
        elif clashes:
            assert self.guard.resolve(slot[0], way).status == "ok"

    def catch_up(self):
        if self.guard.status() and self.rng.random() < 0.5:
            return refreshed(self.agent).plan
        return self.agent.run("git status --short").plan

    def person_switches(self):
        git(self.guarded, "switch", "-qc", self.word)
        self.catch_up()

    def filter(self, command):
        bare_shell(self.bare, f'git filter-branch -f --prune-empty --tree-filter "{command}" main..agent')

    def hunk_is_rejected(self):
        if changed := self.changed():
            slot = self.rng.choice(changed)
            number = [it for it in changed if it[0] == slot[0]].index(slot) + 1
            result = self.guard.reject(hunks=f"{slot[0]}:{number}", digest=self.guard.status().digest)
            assert result.status == "ok", result.output
            self.rejected.append(self.text_at("agent", slot))
            self.filter(putting(slot, self.text_at("main", slot)))

    def file_is_rejected(self):
        if changed := self.changed():
            path = self.rng.choice(changed)[0]
            assert self.guard.reject(only=path).status == "ok"
            self.rejected += [self.text_at("agent", slot) for slot in changed if slot[0] == path]
            self.filter(f"git show main:{path} > {path}")

    def plan_lands(self):
        if self.guard.status():
            assert "NOT shown" not in self.guard.diff()
            self.agent.approve()
        git(self.bare, "branch", "-f", "main", "agent")

    def branch_lands(self):
        last = putting(self.rng.choice(SLOTS), self.word)
        self.agent.script(last)
        self.guard.call("submit_plan", {"summary": self.word})
        assert (result := approve(self.guard, branch=self.word)).status == "ok", result.output
        bare_shell(
            self.bare,
            f"{last}; git commit -qam {self.word}; git branch {self.word}; git reset -q --hard main",
        )
        self.branches.append(self.word)


MOVES = [
    *[Team.agent_commits] * 6,
    *[Team.person_commits] * 4,
    *[Team.hunk_is_rejected] * 2,
    *(Team.person_switches, Team.file_is_rejected, Team.plan_lands, Team.branch_lands),
]


@pytest.mark.parametrize(("kind", "which", "seed"), cases())
@pytest.mark.slow
def test_the_guard_ends_with_the_commits_that_bare_git_does(origin, ws, make_guard, kind, which, seed):  # noqa: F811
    rng, bare = random.Random(f"{kind} {which} {seed}"), ws.parent.with_name("bare")
    KINDS[kind](origin, ws)
    git(ws, "config", "maintenance.auto", "false")
    repository(bare, {"a.txt": ""})
    for root in (bare, ws):
        populate(root, {path: numbered() for path, _ in SLOTS})
        bare_shell(root, f"git add {FOLDER}; git commit -qm shared")
    git(bare, "switch", "-qc", "agent")
    populate(ws, {"a.txt": "the person's own, and never committed\n"})
    status, backend = git(ws, "status", "--short"), rng.choice(["auto", "auto", "landlock"])
    guard = make_guard(f'{POLICY}[sandbox]\nbackend = "{backend}"\nread = ["{origin}"]\n')
    team = Team(rng, Agent(guard), ws, bare)
    for number, move in enumerate([*rng.choices(MOVES, k=STEPS), Team.plan_lands]):
        team.word = f"w{number:02}"
        print(backend, team.word, move.__name__)
        move(team)
    for revision in ("HEAD", *team.branches):
        assert history(ws, revision) == history(bare, revision)
    assert all((ws / path).read_text() == (bare / path).read_text() for path, _ in SLOTS)
    stored = every_object(ws)
    assert [word for word in team.rejected if f"{word}\n" in stored] == []
    check_sound(ws, status, *["--no-dangling"] * (kind == "lfs"))
