import random

from agentguard.core.review.content import OnDisk

DATA = random.Random(0).randbytes(300_000)


def on_disk(reads):
    def read(size, offset):
        reads.append(size)
        assert offset >= 0 and offset + size <= len(DATA)
        return DATA[offset : offset + size]

    return OnDisk(read, len(DATA))


def test_any_slice_is_that_of_the_bytes():
    content, chance, start = on_disk([]), random.Random(1), 0
    for _ in range(3000):
        start = (start + chance.choice([-3000, -1, 0, 1, 2000, 65_535, 65_536])) % (len(DATA) + 10)
        span = slice(start, start + chance.choice([-1, 0, 1, 1024, 65_536, 65_537]))
        assert content[span] == DATA[span]


def test_short_slices_that_lie_close_share_a_read():
    content = on_disk(reads := [])
    assert b"".join(content[at : at + 100] for at in range(0, len(DATA), 100)) == DATA
    assert len(reads) == 5
