import hashlib
import random
import subprocess
import zlib
from itertools import combinations

import pytest

from agentguard.core.files.view import View
from agentguard.core.files.workspace import Workspace
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.objects import Objects
from agentguard.core.git.repository import Repository
from agentguard.core.policy.model import Policy
from tests.support import git, populate


@pytest.fixture
def objects(ws, state_dir):
    workspace = Workspace(str(ws), Policy(), str(state_dir))
    yield lambda algorithm="sha1": Objects(View(workspace), Repository(".git", ".git", "", algorithm))
    workspace.close()


def history(ws, algorithm="sha1"):
    git(ws, "init", "-q", f"--object-format={algorithm}")
    lines = [f"line {number} {'x' * 40}\n" for number in range(3000)]
    for step in range(6):
        lines[step * 500] = f"changed {step}\n"
        populate(ws, {"big.txt": "".join(lines), f"d/{step}": str(step)})
        git(ws, "add", "-A")
        git(ws, "-c", "user.name=T", "-c", "user.email=t@example.org", "commit", "-qm", f"step {step}")


def pack_files(ws):
    return [
        str(path.relative_to(ws)) for end in ("idx", "pack") for path in ws.glob(f".git/objects/pack/*.{end}")
    ]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("offsets", [None, "true", "false"], ids=["loose", "offset deltas", "id deltas"])
@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_every_object_reads_as_git_reads_it(ws, objects, algorithm, offsets):
    history(ws, algorithm)
    if offsets:
        git(ws, "-c", f"repack.useDeltaBaseOffset={offsets}", "repack", "-adq")
        assert "chain length" in git(ws, "verify-pack", "-s", pack_files(ws)[0])
    store = objects(algorithm)
    store.verify(pack_files(ws))
    for line in git(ws, "cat-file", "--batch-all-objects", "--batch-check").splitlines():
        oid, kind, _ = line.split()
        assert store.read(oid) == (kind, subprocess.check_output(["git", "cat-file", kind, oid], cwd=ws))
    old, new = git(ws, "rev-parse", "HEAD~3^{tree}", "HEAD^{tree}").split()
    assert list(store.differences(old, new)) == git(ws, "diff", "--name-only", old, new).split()


def test_any_altered_byte_of_a_pack_is_found_even_under_good_checksums(ws, objects):
    history(ws)
    git(ws, "repack", "-adq")
    paths, chance = pack_files(ws), random.Random(1)
    originals = [(ws / path).read_bytes() for path in paths]
    for _ in range(300):
        index, pack = bytearray(originals[0][:-40]), bytearray(originals[1][:-20])
        target = chance.choice([index, pack])
        target[chance.randrange(len(target))] ^= 1 << chance.randrange(8)
        pack += hashlib.sha1(pack).digest()
        index += pack[-20:]
        index += hashlib.sha1(index).digest()
        for path, data in zip(paths, (index, pack), strict=True):
            (ws / path).unlink()
            (ws / path).write_bytes(data)
        with pytest.raises(BadData):
            objects().verify(paths)


def store(ws, kind, data):
    raw = b"%s %d\0%s" % (kind, len(data), data)
    oid = hashlib.sha1(raw).hexdigest()
    populate(ws, {f".git/objects/{oid[:2]}/{oid[2:]}": zlib.compress(raw)})
    return oid


def test_a_tree_that_names_a_file_twice_is_refused(ws, objects):
    entry = b"100644 a\0" + bytes.fromhex(store(ws, b"blob", b"x"))
    assert list(objects().tree(store(ws, b"tree", entry))) == ["a"]
    with pytest.raises(BadData, match="malformed"):
        objects().tree(store(ws, b"tree", entry * 2))


def test_small_trees_that_name_a_billion_paths_are_refused(ws, objects, monkeypatch):
    monkeypatch.setattr("agentguard.core.git.objects._MOST_PATHS", 10_000)
    mode, oid = b"100644", store(ws, b"blob", b"x")
    for _ in range(9):
        entries = b"".join(b"%s %d\0%s" % (mode, name, bytes.fromhex(oid)) for name in range(10))
        mode, oid = b"40000", store(ws, b"tree", entries)
    with pytest.raises(BadData, match="too many"):
        objects().differences(None, oid)


def test_commits_of_one_second_are_counted_in_their_order(ws, objects, monkeypatch):
    git(ws, "init", "-q")
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_DATE", "1000000000 +0000")
    for step in range(12):
        git(
            ws,
            "-c",
            "user.name=T",
            "-c",
            "user.email=t@example.org",
            "commit",
            "--allow-empty",
            "-qm",
            str(step),
        )
    line = git(ws, "rev-list", "--reverse", "HEAD").split()
    for (low, older), (high, newer) in combinations(enumerate(line), 2):
        assert objects().apart(older, newer) == (0, high - low)
