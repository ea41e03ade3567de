"""Fifty approvals among the person's edits. The test keeps the true writer of each line, and asks for all."""

import itertools
import json
import random
import shutil
from collections import Counter
from typing import NamedTuple

import pytest

from tests.support import approve, logged, populate, run

APPROVALS = 50
POLICY = "[undo]\nkeep = 2\n" + "".join(
    f'[commands.{name}]\ndecision = "allow"\nany_args = true\n' for name in ("sed", "python3")
)
REPEATED = ("", "    return None", "}")


class Line(NamedTuple):
    text: str
    writer: str  # a call's id, "review" or "no_plan"
    digest: str | None = None  # of the approval


def text_of(lines):
    return "".join(f"{line.text}\n" for line in lines)


class History:
    """`disk` and `plan` have each file's lines: in the workspace, and as the agent sees them."""

    def __init__(self, seed, guard, ws):
        self.random, self.guard, self.ws = random.Random(seed), guard, ws
        self.numbers = itertools.count()
        self.disk, self.plan, self.done = {}, {}, Counter()
        self.last_call = ""
        guard._session.log.listeners.append(self.hear)
        for _ in range(3):
            self.save(self.name(), [line for _ in range(4) for line in self.block("no_plan")])

    def hear(self, event):
        self.last_call = event.get("call", self.last_call)

    def name(self):
        return f"file_{next(self.numbers)}.txt"

    def line(self, writer):
        return Line(f"value_{next(self.numbers)} = 1", writer)

    def block(self, writer):
        return [self.line(writer), Line(self.random.choice(REPEATED), writer), self.line(writer)]

    def unique(self, lines):
        return self.random.choice([at for at, line in enumerate(lines) if line.text not in REPEATED])

    def edited(self, lines, writer):
        """A line is changed, or a block is added or removed."""
        lines, start = list(lines), 3 * self.random.randrange(len(lines) // 3)
        match self.random.choice(["change", "add", "add", "remove"]):
            case "remove" if len(lines) > 9:
                del lines[start : start + 3]
            case "add":
                lines[start:start] = self.block(writer)
            case _:
                lines[self.unique(lines)] = self.line(writer)
        return lines

    def save(self, path, lines):
        self.disk[path] = lines
        populate(self.ws, {path: text_of(lines)})

    def view(self):
        return {path: lines for path, lines in (self.disk | self.plan).items() if lines}

    def pick(self):
        return self.random.choice(sorted(self.view().items()))

    def staged(self, result, files):
        assert result.status == "pending", result.output
        for path, lines in files.items():
            self.plan[path] = [it if it.writer else it._replace(writer=self.last_call) for it in lines]

    def agent_writes(self):
        path, lines = self.pick()
        lines = self.edited(lines, "")
        self.guard.call("read_file", {"path": path})
        self.staged(self.guard.call("write_file", {"path": path, "content": text_of(lines)}), {path: lines})

    def agent_runs_sed(self):
        files, scripts = {}, []
        for path, lines in self.random.sample(sorted(self.view().items()), 2):
            at, new = self.unique(lines), self.line("")
            files[path] = [*lines[:at], new, *lines[at + 1 :]]
            scripts += ["-e", f"s/^{lines[at].text}$/{new.text}/"]
        self.staged(run(self.guard, ["sed", "-i", *scripts, *files]), files)

    def agent_generates(self):
        path, lines = self.name(), [line for _ in range(3) for line in self.block("")]
        code = f"open({path!r}, 'w').write(bytes.fromhex({text_of(lines).encode().hex()!r}).decode())"
        self.staged(run(self.guard, ["python3", "-S", "-c", code]), {path: lines})

    def agent_renames(self):
        (path, lines), name = self.pick(), self.name()
        self.staged(
            self.guard.call("move_file", {"source": path, "destination": name}), {path: [], name: lines}
        )

    def person_corrects(self):
        path, lines = self.random.choice(sorted(item for item in self.plan.items() if item[1]))
        at, new = self.unique(lines), self.line("review")
        result = self.guard.correct(path, at + 1, at + 1, new.text, digest=self.guard.status().digest)
        assert result.error is None, result.output
        self.plan[path] = [*lines[:at], new, *lines[at + 1 :]]

    def person_rewinds(self):
        self.agent_writes()
        step, plan = self.guard.steps()[-1].step, dict(self.plan)
        self.agent_writes()
        assert self.guard.rewind(step).error is None
        self.plan = plan

    def person_rejects_and_restores(self):
        assert self.guard.reject().error is None and self.guard.restore().error is None

    def person_edits_beside_the_plan(self):
        """At the end of a file, where a refresh can merge it."""
        for path in sorted(self.plan.keys() & self.disk.keys()):
            if self.plan[path][-3:] == self.disk[path][-3:]:
                added = self.block("no_plan")
                self.save(path, self.disk[path] + added)
                self.plan[path] = self.plan[path] + added
                assert self.guard.refresh().data["paths"] == [path]
                return

    def person_edits(self):
        path, lines = self.pick()
        self.save(path, self.edited(lines, "no_plan"))

    def person_moves_a_block(self):
        path, lines = self.pick()
        self.save(path, lines[3:] + lines[:3])

    def person_renames(self):
        (path, lines), name = self.pick(), self.name()
        (self.ws / path).rename(self.ws / name)
        del self.disk[path]
        self.disk[name] = lines

    def person_approves(self, only=()):
        digest, before = self.guard.status().digest, dict(self.disk)
        assert approve(self.guard, only=only).error is None
        for path in only or list(self.plan):
            lines = self.plan.pop(path)
            self.disk[path] = [
                it if it.digest or it.writer == "no_plan" else it._replace(digest=digest) for it in lines
            ]
        self.disk = {path: lines for path, lines in self.disk.items() if lines}
        self.done["approvals"] += 1
        return before

    def do(self, *acts):
        act = self.random.choice(acts)
        self.done[act.__name__] += 1
        act()

    def round(self):
        agents = (self.agent_writes, self.agent_runs_sed, self.agent_generates, self.agent_renames)
        reviewers = (self.person_corrects, self.person_rewinds, self.person_rejects_and_restores)
        self.do(self.agent_writes, self.agent_runs_sed)
        for _ in range(self.random.randrange(4)):
            self.do(*agents, *reviewers, self.person_edits_beside_the_plan)
        if self.guard.status() is None:  # the steps took each other back
            self.plan = {}
            return
        modified = [change.path for change in self.guard.status().changes if change.kind == "modify"]
        if len(modified) > 1 and self.random.random() < 0.4:
            self.person_approves(only=modified[:1])
            self.done["partial"] += 1
            self.do(self.agent_writes)
        before = self.person_approves()
        if self.random.random() < 0.25:
            assert self.guard.undo().error is None
            if self.random.random() < 0.5:
                assert self.guard.undo(redo=True).error is None
                self.done["redo"] += 1
            else:
                self.disk = before
                self.done["undo"] += 1
        for _ in range(self.random.randrange(3)):
            self.do(self.person_edits, self.person_edits, self.person_moves_a_block, self.person_renames)


def ask_for_every_line(history, audit):
    """Yields each line, with what `why` takes it for."""
    for path, lines in history.disk.items():
        assert (history.ws / path).read_text() == text_of(lines)
        for number, line in enumerate(lines, 1):
            answer = json.loads(audit("why", f"{path}:{number}", "--json").stdout)
            writer = answer["call"]["id"] if "call" in answer else answer["written_by"]
            yield line, Line(answer["text"], writer, answer.get("approval", {}).get("digest"))


@pytest.mark.parametrize("seed", [2, 3])
def test_why_names_the_true_writer_of_every_line(seed, ws, make_guard, audit, folder):
    history = History(seed, make_guard(POLICY), ws)
    while history.done["approvals"] < APPROVALS:
        history.round()
    assert len(logged(history.guard, "plan_applied")) >= APPROVALS
    assert history.guard.gc().status == "ok"
    history.guard.close()
    for name in ("blobs", "history", "plans"):  # whatever undo still keeps would go in time too
        shutil.rmtree(folder.parent / name)
    answers = list(ask_for_every_line(history, audit))
    assert {"review", "no_plan"} < {line.writer for line, _ in answers}
    missed = [(line, answer) for line, answer in answers if answer != line]
    assert {answer.writer for _, answer in missed} <= {"unknown"}
    # Between two lines that the person changed, nobody can tell a blank line from another.
    assert all(line.text in REPEATED for line, _ in missed) and len(missed) < len(answers) / 30

    shutil.rmtree(folder.parent / "authorship")  # as if an earlier release had made the approvals
    missed = [(line, answer) for line, answer in ask_for_every_line(history, audit) if answer != line]
    assert {answer.writer for _, answer in missed} <= {"unknown"}
    assert len(missed) < len(answers) / 2
