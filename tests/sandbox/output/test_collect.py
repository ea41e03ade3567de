import tracemalloc

import pytest

from agentguard.sandbox.output.excerpt import Excerpt


def test_a_flood_of_output_is_stopped_in_flat_memory(make_box):
    box = make_box("[limits]\noutput_bytes = 50_000_000\nshown_bytes = 1000")
    box.sh("true")
    tracemalloc.start()
    result = box.run(["sh", "-c", "echo first; yes | head -c 5000000000"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.data["stopped"], result.data["truncated"]) == ("output_bytes", True)
    assert result.data["stdout"].startswith("first\n")
    assert len(result.data["stdout"]) < 1100
    assert peak < 5_000_000


@pytest.mark.parametrize("size", [0, 9, 10, 11, 100])
@pytest.mark.parametrize("step", [1, 7, 1000])
def test_output_keeps_its_start_and_end(size, step):
    data, capture = bytes(range(size)), Excerpt(10)
    for start in range(0, size, step):
        capture.add(data[start : start + step])
    gap = b"\n[... %d bytes left out ...]\n" % (size - 10)
    assert capture.value() == (data if size <= 10 else data[:5] + gap + data[-5:])
