"""Whatever was done before, a build gives what a clean one does, and a second compiles nothing."""

import itertools
import os
import random
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from tests.sandbox.effects.projects import NAMES, PROJECTS, TSC
from tests.support import all_bytes, git, need, populate, repository, run

CLEAN = {}  # what a clean build prints, by the build and the sources


def bash(script, folder):
    return subprocess.run(
        ["sh", "-ec", script], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


class Work:
    """An agent and a person in one project."""

    def __init__(self, make_box, ws, name, seed=0):
        self.project = project = PROJECTS[name]
        need(project.needs)
        self.ws, self.random, self.words, self.done = ws, random.Random(seed), itertools.count(1), []
        self.sources = [project.source.format(it) for it in NAMES]
        populate(ws, project.files | dict.fromkeys(self.sources, project.text.format("first")))
        if project.ignored is not None:
            populate(ws, {".gitignore": project.ignored})
            if not project.ignored or seed % 2:
                bash(project.build, ws)
            git(ws, "init", "-q")
            git(ws, "add", "-A")
        self.open = lambda: make_box(project.policy, sandbox=f'read = ["{TSC}"]')
        self.box = self.open()
        self.guard = self.box.guard

    def do(self, *steps):
        for step in steps:
            self.done.append(step)
            name, *arguments = step.split()
            getattr(self, name)(*arguments)

    def note(self, detail):
        self.done[-1] += f" [{detail}]"
        return detail

    def source(self, name):
        return self.project.source.format(name) if name else self.note(self.random.choice(self.sources))

    def any_path(self, name):
        changed = [it for it in (*self.sources, *self.project.products) if it in self.box.changes()]
        return self.source(name) if name or not changed else self.note(self.random.choice(changed))

    def new_text(self):
        return self.project.text.format(f"w{next(self.words):04}")

    def check(self, texts, shell):
        project = self.project
        key = project.build, *texts
        if key not in CLEAN:
            with tempfile.TemporaryDirectory() as folder:
                populate(Path(folder), project.files | dict(zip(self.sources, texts, strict=True)))
                CLEAN[key] = bash(f"({project.build}) >/dev/null; {project.show}", folder)
        assert shell(f"({project.build}) >/dev/null; {project.show}") == CLEAN[key], ", ".join(self.done)

    def texts(self):
        self.settle()
        return [self.box.out(["cat", path]) for path in self.sources]

    def settle(self):
        self.guard.refresh()
        while (plan := self.guard.status()) and plan.conflicts:
            side = self.note(self.random.choice(["mine", "plan"]))
            assert self.guard.resolve(plan.conflicts[0], side).status == "ok", ", ".join(self.done)

    def reopen(self):
        self.box = self.open()
        self.guard = self.box.guard

    def edit(self, name=""):
        self.settle()
        self.box.write(self.source(name), self.new_text())

    def edit_back(self, name=""):
        self.settle()
        self.box.write(path := self.source(name), (self.ws / path).read_text())

    def edit_by_command(self, name="", then="true"):
        self.settle()
        self.box.sh(f"echo '{self.new_text().strip()}' >{self.source(name)}; {then}")

    def edit_and_build(self, name=""):
        self.edit_by_command(name, self.project.build)

    def build(self):
        self.check(self.texts(), self.box.sh)
        assert "compiled" not in self.box.sh(self.project.build), ", ".join(self.done)

    def try_(self):
        self.check(
            self.texts(), lambda script: self.guard.try_out(["sh", "-ec", script], None).stdout.decode()
        )

    def discard(self, name=""):
        self.guard.call("discard_changes", {"path": self.any_path(name)})

    def save(self, name=""):
        time.sleep(0.01)  # no person saves in the very tick in which a build ends
        (self.ws / self.source(name)).write_text(self.new_text())

    def own_build(self):
        self.check([(self.ws / path).read_text() for path in self.sources], lambda it: bash(it, self.ws))
        assert "compiled" not in bash(self.project.build, self.ws), ", ".join(self.done)

    def reject(self, name=""):
        self.guard.reject(only=[self.any_path(name)])

    def reject_all(self):
        self.guard.reject()

    def restore(self):
        self.note(self.guard.restore().status)

    def rewind(self, step=None):
        self.guard.rewind(int(step or self.note(self.random.randint(0, len(self.guard.steps())))))

    def approve(self, only=()):
        self.settle()
        if plan := self.guard.status():
            assert self.guard.approve(plan.digest, only=only).status == "ok" or only, ", ".join(self.done)

    def approve_part(self, name=""):
        self.approve([self.any_path(name)])

    def approve_only_products(self):
        self.approve(["*", "!src/*.c", "!src/*.rs", "!src/*.ts"])

    def undo(self):
        self.note(self.guard.undo().status)

    def redo(self):
        self.note(self.guard.undo(redo=True).status)


STEPS = [
    "edit",
    "edit",
    "edit_back",
    "edit_by_command",
    "edit_and_build",
    "build",
    "build",
    "build",
    "build",
    "try_",
    "discard",
    "discard",
    "reopen",
    "save",
    "save",
    "own_build",
    "own_build",
    "own_build",
    "reject",
    "reject_all",
    "restore",
    "rewind",
    "approve",
    "approve_part",
    "undo",
    "redo",
]
STORIES = {
    "the person builds after an edit": ["edit a", "own_build", "build"],
    "an edit is discarded after a build": ["edit a", "build", "discard a", "build"],
    "a discarded edit's products land": ["own_build", "edit a", "build", "discard a", "approve", "own_build"],
    "an edit follows the build": ["own_build", "edit b", "build", "edit a", "approve", "own_build"],
    "the person saves after the build": ["edit a", "build", "save b", "approve", "own_build"],
    "an edit is taken back by hand": ["own_build", "edit a", "build", "edit_back a", "build"],
    "an apply is undone after a save": [
        "own_build",
        "edit a",
        "build",
        "approve",
        "save b",
        "undo",
        "own_build",
    ],
    "a product lands alone": [
        "edit a",
        "build",
        "approve_only_products",
        "build",
        "reject_all",
        "build",
        "own_build",
    ],
    "both build": ["edit a", "build", "save b", "own_build", "build", "approve", "own_build"],
}
ALL = [it if it.startswith("make") else pytest.param(it, marks=pytest.mark.slow) for it in PROJECTS]


@pytest.mark.sweep
@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("project", [it for it in PROJECTS if it.startswith("make")])
def test_a_build_is_right_after_each_story(make_box, ws, project, story):
    Work(make_box, ws, project).do(*STORIES[story])


@pytest.mark.slow
@pytest.mark.parametrize("local_backend", ["namespaces"])
@pytest.mark.parametrize("story", STORIES)
def test_tsc_which_trusts_its_own_record_is_right_after_each_story(make_box, ws, story):
    Work(make_box, ws, "tsc").do(*STORIES[story])


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("project", ALL)
def test_a_build_is_right_after_any_steps(make_box, ws, project, seed):
    work = Work(make_box, ws, project, seed)
    for _ in range(60 if project.startswith("make") else 25):
        work.do(work.random.choice(STEPS))
    work.do("build", "approve", "own_build")


def test_what_was_built_from_a_rejected_edit_never_lands(make_box, ws):
    work = Work(make_box, ws, "make into an ignored folder")
    work.do("edit a", "edit b", "build")
    work.box.sh("echo measured >out/results")
    before = work.guard.status().digest
    assert "out/deep/down/here/a.o" in work.guard.reject(only=["src/a.c"]).output
    assert work.guard.restore().plan.digest == before
    work.do("reject a", "approve")
    assert b"w0001" not in all_bytes(ws).lower()
    assert (ws / "out/results").read_text() == "measured\n"
    work.do("own_build")


@pytest.mark.parametrize("project", ["make into an ignored folder", "make beside the sources, with no git"])
def test_a_plan_that_was_built_lands_up_to_date(make_box, ws, project):
    work = Work(make_box, ws, project)
    work.do("own_build", "edit a", "build", "approve")
    assert bash(work.project.build, ws) == ""


def test_a_product_that_comes_out_the_same_is_not_built_again(make_box, ws):
    work = Work(make_box, ws, "make into an ignored folder")
    work.do("own_build")
    work.box.write("src/a.c", "FIRST\n")
    assert "compiled" in work.box.sh("make -s")
    work.do("reopen")
    assert work.box.sh("make -s") == ""
    assert work.box.changes() == {"src/a.c": "modify"}


def test_a_save_during_a_build_is_built_next_time(make_box, ws):
    work = Work(make_box, ws, "make into an ignored folder")
    work.do("edit a")
    saving = threading.Timer(0.3, work.save, ["b"])
    saving.start()
    work.box.sh("make -s; sleep 1; touch out/deep/down/here/*")  # as a slow compiler would have
    saving.join()
    work.do("build", "approve", "own_build")


def test_generated_code_that_git_ignores_is_a_source_too(make_box, ws):
    work = Work(make_box, ws, "make into an ignored folder")
    git(ws, "rm", "-q", "--cached", "src/c.c")
    populate(ws, {".gitignore": "out/\nsrc/c.c\n"})
    work.do("edit_by_command c", "own_build", "build", "approve", "own_build")


@pytest.mark.parametrize(
    "steps",
    [
        ["build", "discard a", "build", "approve", "own_build"],
        ["approve", "own_build", "undo", "own_build"],
        ["save b", "own_build", "build", "approve", "own_build"],
    ],
)
def test_a_source_that_make_rewrites_is_still_a_source(make_box, ws, steps):
    work = Work(make_box, ws, "make into an ignored folder")
    work.do("own_build")
    work.box.sh("echo 'fix:; sed -i s/first/fixed/ src/a.c' | make -f-")
    os.utime(ws / "src/a.c")
    work.do(*steps)


def test_code_that_says_it_was_generated_is_a_product(make_box, ws):
    rule = "parser.c: grammar\n\t@echo '/* Generated from grammar */' | cat - $< >$@\n"
    repository(ws, {"Makefile": rule, "parser.c": "", "grammar": "first\n"})
    box = make_box()
    box.sh("make -B")
    (ws / "grammar").write_text("second\n")
    assert box.sh("make -s; tail -1 parser.c") == "second\n"


@pytest.mark.parametrize("project", ["make into an ignored folder", "make into scratch"])
def test_what_a_killed_build_had_half_written_is_built_again(make_box, ws, project):
    work = Work(make_box, ws, project)
    work.do("edit a", "build", "edit a")
    half = work.project.show.split()[1].replace("prog", "a.o")
    killed = work.box.run(["sh", "-c", f"echo 'half:; @echo half >{half}; yes' | make -f-"])
    assert killed.data["stopped"] == "output_bytes"
    work.do("try_", "build", "approve", "own_build")


@pytest.mark.parametrize("ending", ["seq 9999 >large", "git push origin main", "true"])
def test_scratch_that_was_built_from_changes_which_the_plan_did_not_take_is_built_again(
    make_guard, ws, local_backend, ending
):
    populate(ws, {"Makefile": "target/prog: a.lock a.c\n\t@mkdir -p target; cat $^ >$@\n"})
    populate(ws, {"a.c": "old\n", "a.lock": "1\n"})
    limits = '[effects]\nmax_bytes_written = 999\n[paths]\nprotected = ["a.lock"]'
    guard = make_guard(f'[sandbox]\nbackend = "{local_backend}"\n{limits}', "dev")
    populate(ws, {"steps.sh": f"echo new >a.c; echo 3 >a.lock; make -s; {ending}"})
    run(guard, "sh steps.sh")
    assert run(guard, "make -s; cat a.lock a.c | cmp - target/prog").data["exit_code"] == 0


@pytest.mark.parametrize("since", [["save b", "own_build"], ["clean"]])
@pytest.mark.parametrize("before", [[], ["own_build"]])
def test_undo_leaves_the_products_that_the_person_has_built_again(make_box, ws, before, since):
    work = Work(make_box, ws, "make into an ignored folder")
    work.clean = lambda: bash("rm -r out", ws)
    work.do(*before, "edit a", "build", "approve", *since)
    assert work.guard.undo().status == "ok"
    assert (ws / "src/a.c").read_text() == "first\n"
    work.do("own_build")
    assert work.guard.undo(redo=True).status == "ok"
    work.do("own_build")


def test_a_product_at_the_top_goes_with_its_rejected_source(box, ws):
    repository(ws, {".gitignore": "*.o\n", "Makefile": "a.o: a.c\n\tcp $< $@\n", "a.c": "old", "b": "old"})
    box.sh("echo new >a.c; echo new >b; make")
    assert box.guard.reject(only=["a.c"]).error is None
    assert box.changes() == {"b": "modify"}
