import contextlib
import hashlib
import os
import random
from functools import partial
from types import SimpleNamespace

import pytest

from agentguard.core.git import same_index
from agentguard.core.git.formats import disk
from agentguard.core.git.formats.index import BadData, parse, serialise
from tests.support import git, populate

FILES = {
    "a": "1",
    "src/deep/b.py": "2",
    "src/deep/c.py": "3",
    "src/\u00e9 x": "4",
    "z" * 200: "5",
    "zz/y": "6",
}


def indexed(ws, algorithm="sha1", version=2):
    populate(ws, FILES)
    git(ws, "init", "-q", f"--object-format={algorithm}")
    git(ws, "add", "-A")
    oid = git(ws, "rev-parse", ":a").strip()
    git(ws, "update-index", "--add", "--cacheinfo", f"100755,{oid},long/{'x' * 4200}")
    if version > 2:
        git(ws, "update-index", "--skip-worktree", "a")
    git(ws, "update-index", "--assume-unchanged", "zz/y")
    git(ws, "update-index", f"--index-version={version}")
    git(ws, "write-tree")
    return ws / ".git/index"


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_an_index_is_read_and_written_as_git_does(ws, algorithm, version):
    file = indexed(ws, algorithm, version)
    listing, debug = git(ws, "ls-files", "-sz"), git(ws, "ls-files", "-v", "--debug")
    index = parse(file.read_bytes(), algorithm)
    assert index.version == version
    assert "".join(f"{i.mode:o} {i.oid.hex()} {i.stage}\t{i.path.decode()}\0" for i in index.items) == listing
    assert b"TREE" in file.read_bytes()
    file.write_bytes(serialise(index))
    assert b"TREE" not in file.read_bytes()
    assert (git(ws, "ls-files", "-sz"), git(ws, "ls-files", "-v", "--debug")) == (listing, debug)


@pytest.mark.parametrize("form", ["--no-split-index", "--split-index"])
@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_refresh_is_the_same_index_and_a_flag_is_not(ws, algorithm, form):
    file = indexed(ws, algorithm)
    git(ws, "update-index", form)
    is_same = partial(same_index, SimpleNamespace(path=str(ws)), ".git/index", file.read_bytes())
    before = file.read_bytes()
    os.utime(ws / "a", (1, 1))
    git(ws, "status")
    assert file.read_bytes() != before
    assert is_same(file.read_bytes())
    git(ws, "update-index", "--assume-unchanged", "a")
    assert not is_same(file.read_bytes())
    assert not is_same(b"junk")


@pytest.mark.parametrize("version", [2, 4])
def test_a_split_index_is_joined_as_git_joins_it(ws, version):
    populate(ws, {f"{folder}/{number:03}": "old" for folder in "dkr" for number in range(150)})
    file = indexed(ws, version=version)
    git(ws, "config", "splitIndex.maxPercentChange", "100")
    git(ws, "update-index", "--split-index")
    git(ws, "rm", "-qrf", "d", "k/007")
    populate(ws, {f"r/{number:03}": "new" for number in range(160)})
    git(ws, "add", "r")
    with pytest.raises(BadData, match="shared part"):
        parse(file.read_bytes(), "sha1")
    listing = git(ws, "ls-files", "-sv")
    file.write_bytes(serialise(parse(file.read_bytes(), "sha1", partial(disk.index_file, str(ws / ".git")))))
    assert (git(ws, "ls-files", "-sv"), git(ws, "rev-parse", "--shared-index-path")) == (listing, "")


def test_entries_out_of_order_are_refused(ws):
    index = parse(indexed(ws).read_bytes(), "sha1")
    with pytest.raises(BadData, match="order"):
        parse(serialise(index._replace(items=index.items[:1] * 2)), "sha1")


@pytest.mark.parametrize("version", [3, 4])
def test_damage_under_a_good_checksum_is_refused_or_read_consistently(ws, version):
    body, chance, read = indexed(ws, version=version).read_bytes()[:-20], random.Random(1), 0
    for _ in range(3000):
        data = bytearray(body[: chance.choice([len(body), chance.randrange(1, len(body))])])
        data[chance.randrange(min(len(data), 200))] = chance.choice([0, 0x80, 0xFF, chance.randrange(256)])
        with contextlib.suppress(BadData):
            index = parse(bytes(data) + hashlib.sha1(data).digest(), "sha1")
            assert parse(serialise(index), "sha1").items == index.items
            read += 1
    assert 0 < read < 3000
