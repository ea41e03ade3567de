"""What is left of a build that takes longer than its timeout."""

import pytest

from tests.support import populate

BUILD = '[paths]\nscratch = ["build/"]'


def timed_out(box, script):
    result = box.run(["sh", "-ec", f"{script}; echo reached; sleep 100"], timeout_seconds=1)
    assert (result.data["timed_out"], result.data["stdout"], result.plan) == (True, "reached\n", None)
    return result


@pytest.mark.sweep(1)
@pytest.mark.slow
def test_a_build_advances_from_one_timeout_to_the_next(make_box):
    box = make_box(BUILD)
    for _ in range(2):
        timed_out(box, "mkdir -p build new/build; echo part >> build/parts; touch stray new/build/x")
    assert box.sh("cat build/parts; ls") == "part\npart\nbuild\n"


@pytest.mark.slow
def test_what_was_built_from_a_dropped_change_does_not_look_up_to_date(make_box, ws):
    populate(ws, {"source": "old"})
    box = make_box(BUILD)
    result = timed_out(box, "echo new > source; sleep 0.02; mkdir build; cp source build/made")
    assert ("scratch was dropped" in result.output) == (box.backend == "namespaces")
    assert (
        box.sh("mkdir -p build; [ build/made -nt source ] || cp source build/made; cat build/made") == "old"
    )
