"""No build passes for up to date when it is not."""

import shutil
import subprocess
import time

from tests.support import need, populate

BUILD = '[paths]\nscratch = ["build/"]'


def test_python_sees_every_edit_of_the_same_size_within_one_second(box, ws):
    populate(ws, {"mod.py": "print(0)"})
    show = "import sys; sys.path.append('.'); import mod"
    subprocess.run([shutil.which("python"), "-I", "-c", show], cwd=ws, check=True, capture_output=True)
    assert list(ws.glob("__pycache__/mod.*.pyc"))
    for number in range(1, 6):
        box.write("mod.py", f"print({number})")
        assert box.python(show).data["stdout"] == f"{number}\n"
    box.call("discard_changes", path="mod.py")
    assert box.python(show).data["stdout"] == "0\n"


def test_a_build_is_incremental_and_never_stale(make_box, ws):
    need("make")
    populate(ws, {"Makefile": "build/out: in\n\t@mkdir -p build; cp in $@; echo built\n", "in": "old\n"})
    box = make_box(BUILD)
    make = "make -s && cat build/out"
    assert box.out(make) == "built\nold\n"
    assert box.out(make) == "old\n"
    box.write("in", "new\n")
    assert box.out(make) == "built\nnew\n"
    box.write("unrelated", "")
    assert box.out(make) == "new\n"
    box.call("discard_changes", path="in")
    assert box.out(make) == "built\nold\n"
    box.write("in", "new\n")
    box.approve()
    assert box.out(make) == "built\nnew\n"
    box.guard.undo()
    assert box.out(make) == "built\nold\n"


def test_what_the_person_builds_meanwhile_does_not_pass_for_a_build_of_the_plan(make_box, ws):
    need("make")
    rule = "build/out: src/in\n\t@mkdir -p build; cp $< $@; echo built\n"
    populate(ws, {"Makefile": rule, "src/in": "old\n"})
    box = make_box(BUILD)
    box.write("src/in", "new\n")
    for _ in range(6):  # until it is warm
        box.sh("true")
    time.sleep(0.02)
    subprocess.run(["make", "-s"], cwd=ws, check=True)
    make = "make -s && cat build/out"
    assert box.out(make) == "built\nnew\n"
    assert box.out(make) == make_box(BUILD).out(make) == "new\n"


def test_an_edit_that_comes_back_is_newer_than_what_the_person_built_beside_it(make_box, ws):
    need("make")
    populate(ws, {"sub/Makefile": "build/out: in\n\t@mkdir -p build; cp in $@\n", "sub/in": "old\n"})
    box = make_box(BUILD)
    box.write("elsewhere", "")
    box.write("sub/in", "new\n")
    box.call("discard_changes", path="sub/in")
    subprocess.run(["make", "-s"], cwd=ws / "sub", check=True)
    for _ in range(6):  # until it is warm
        box.sh("true")
    box.guard.rewind(2)
    assert box.sh("cd sub; make -s; cat build/out") == "new\n"
