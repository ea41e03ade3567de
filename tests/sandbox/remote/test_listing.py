import pytest

from agentguard.sandbox.remote import listing


def line(path, kind="f", size="1", target="t"):
    return f"{kind} 644 {size} 7 1.0000000000 2.0000000000\0{path}\0{target}\0".encode()


TOP = line("work/p", "d")


def test_a_list_is_read_however_it_is_cut_into_chunks():
    data = TOP + line("work/p/a\nb", size="12")
    found = listing.parse((data[n : n + 1] for n in range(len(data))), ["work/p"])
    node = found["work/p/a\nb"].node
    assert (node.size, node.ctime_ns) == (12, 2 * 10**9)


@pytest.mark.parametrize(
    "data",
    [
        *(
            TOP + line(path)
            for path in ("/etc/x", "work/p/..", "work/p/../x", "work/p/.", "work/p/", "work/q")
        ),
        TOP + line("work/p//x"),
        *(TOP + line("work/p/link", "l", target=target) for target in ("", "x" * 4096)),
        TOP + line("work/p/link", "l") + line("work/p/link/x"),
        TOP + line("work/p/d", "d") + line("work/p/d/x") + line("work/p/d", "l"),
        TOP + line("work/p/x", size="-1"),
        TOP + line("work/p/" + "x" * 10_000),
        TOP + line("work/p/x")[:-1],
        TOP + b"x",
        line("work/p", "l"),
        b"Welcome!\n" + TOP,
        b"",
    ],
    ids=lambda data: repr(data[-24:]),
)
def test_a_list_that_no_real_folder_gives_is_refused(data):
    with pytest.raises(ValueError):
        listing.parse([data], ["work/p"])
