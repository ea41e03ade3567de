"""Our readers beside dulwich's, on repositories that real git builds."""

import io
import os
import random
import shutil
import struct
import subprocess

import pytest
from dulwich.config import ConfigFile
from dulwich.diff_tree import tree_changes
from dulwich.index import Index, read_index
from dulwich.object_store import peel_sha
from dulwich.pack import OFS_DELTA, REF_DELTA
from dulwich.repo import Repo

from agentguard.core.files.view import View
from agentguard.core.files.workspace import Workspace
from agentguard.core.git.formats import disk
from agentguard.core.git.formats.index import ASSUME_VALID, INTENT_TO_ADD, SKIP_WORKTREE, parse, serialise
from agentguard.core.git.objects import LINK, SUBMODULE, TREE, Objects
from agentguard.core.git.repository import Refs, Repository, algorithm_of
from agentguard.core.policy.model import Policy
from tests.support import git, populate, repository

both_algorithms = pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
NAMES = ["a", "a.b", "a-", "b c", "caf\u00e9", 'q"uote', "line\nfeed", "x" * 60]


def random_files(chance, count):
    files = {}
    for number in range(count):
        folders = chance.choices(NAMES, k=chance.randrange(3))
        path = "/".join([*folders, f"{chance.choice(NAMES)}{number}"])
        files[path] = chance.randbytes(chance.randrange(200))
    return files


def build(ws, algorithm):
    """Two lines of history and their merge, with each kind of tree entry, of tag and of ref."""
    chance = random.Random(1)
    git(ws, "init", "-q", "-b", "main", f"--object-format={algorithm}")
    repository(ws, {**random_files(chance, 30), "shared": "base\n", "tool": ""})
    git(ws, "branch", "topic/x")
    lines = [f"{chance.random()}\n" for _ in range(5000)]  # over 64 KiB, the longest copy in a delta
    for step in range(5):
        lines[chance.randrange(len(lines))] = f"step {step}\n"
        populate(ws, {**random_files(chance, 3), "big": "".join(lines)})
        git(ws, "add", "-A")
        git(ws, "commit", "-qm", f"step {step} \u00e9\n\nbody", f"--date={10**9 + step} +0200")
    git(ws, "switch", "-q", "topic/x")
    (ws / "link").symlink_to("shared")
    (ws / "tool").chmod(0o755)
    git(ws, "add", "-A")
    git(ws, "update-index", "--add", "--cacheinfo", f"160000,{git(ws, 'rev-parse', 'HEAD').strip()},module")
    git(ws, "commit", "-qm", "other kinds")
    git(ws, "switch", "-q", "main")
    git(ws, "merge", "-q", "--no-edit", "topic/x")
    git(ws, "tag", "light", "HEAD~2")
    git(ws, "tag", "-am", "note", "annotated")
    git(ws, "tag", "-am", "of a tag", "nested", "annotated")
    git(ws, "tag", "-am", "of a blob", "blob", "HEAD:big")
    git(ws, "update-ref", "refs/remotes/origin/main", "HEAD~")
    git(ws, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    for algorithm in ("sha1", "sha256"):
        (folder / algorithm).mkdir()
        build(folder / algorithm, algorithm)
    return folder


@pytest.fixture
def readers(ws, state_dir, built, algorithm):
    """Puts a repository in `ws`. Each call gives our objects and refs, and dulwich's view, as of then."""
    shutil.copytree(built / algorithm, ws, symlinks=True, dirs_exist_ok=True)
    workspace = Workspace(str(ws), Policy(), str(state_dir))
    where = Repository(".git", ".git", "", algorithm_of(f"{ws}/.git"))
    opened = [workspace]

    def make():
        opened.append(Repo(str(ws)))
        return Objects(View(workspace), where), Refs(View(workspace), where), opened[-1]

    yield make
    for each in opened:
        each.close()


def our_entries(index):
    return [(it.path, it.stage, it.mode, it.oid.hex(), it.flags, it.stat) for it in index.items]


def their_entries(data, object_format):
    found = []
    for it in read_index(io.BytesIO(data), object_format):
        flags = (it.flags & 0x8000) << 16 | it.extended_flags
        stat = struct.pack(">10I", *it.ctime, *it.mtime, it.dev, it.ino, it.mode, it.uid, it.gid, it.size)
        found.append((it.name, it.stage().value, it.mode, it.sha.decode(), flags, stat))
    return found


@pytest.mark.sweep(2)
@both_algorithms
@pytest.mark.parametrize("version", [2, 3, 4])
def test_an_index_reads_alike_and_so_does_the_one_we_write(ws, tmp_path, readers, algorithm, version):
    for branch in ("topic/x", "main"):
        git(ws, "switch", "-q", branch)
        populate(ws, {"shared": f"{branch}\n"})
        git(ws, "commit", "-qm", "diverge", "shared")
    assert subprocess.run(["git", "merge", "topic/x"], cwd=ws, capture_output=True).returncode == 1
    git(ws, "update-index", "--assume-unchanged", "tool")
    flags = {0, ASSUME_VALID}
    if version > 2:
        populate(ws, {"later": ""})
        git(ws, "add", "--intent-to-add", "later")
        git(ws, "update-index", "--skip-worktree", "big")
        flags |= {INTENT_TO_ADD, SKIP_WORKTREE}
    git(ws, "update-index", f"--index-version={version}")
    *_, repo = readers()

    data = (ws / ".git/index").read_bytes()
    index = parse(data, algorithm)
    assert index.version == version
    assert {item.stage for item in index.items} == {0, 1, 2, 3}
    assert {item.flags for item in index.items} == flags
    assert our_entries(index) == their_entries(data, repo.object_format)

    written = serialise(index)
    assert their_entries(written, repo.object_format) == our_entries(index)
    (tmp_path / "index").write_bytes(written)
    assert Index(tmp_path / "index", object_format=repo.object_format).has_conflicts()  # checks the checksum


@pytest.mark.sweep(2)
@both_algorithms
@pytest.mark.parametrize("delta", [None, OFS_DELTA, REF_DELTA], ids=["loose", "offset deltas", "id deltas"])
def test_every_object_reads_alike(ws, readers, delta):
    if delta:
        git(ws, "-c", f"repack.useDeltaBaseOffset={delta == OFS_DELTA}", "repack", "-adq")
    objects, _, repo = readers()
    stored_as = {it.pack_type_num for pack in repo.object_store.packs for it in pack.data.iter_unpacked()}
    assert stored_as & {OFS_DELTA, REF_DELTA} == {delta} - {None}

    theirs = {oid.decode(): repo[oid] for oid in repo.object_store}
    assert {it.type_name for it in theirs.values()} == {b"blob", b"tree", b"commit", b"tag"}
    for oid, it in theirs.items():
        assert objects.read(oid) == (it.type_name.decode(), it.as_raw_string())
    for pack in repo.object_store.packs:
        index = f".git/objects/pack/pack-{pack.get_stored_checksum().hex()}.idx"
        objects.verify([index])
        assert objects.ids_in(index) == sorted(oid.decode() for oid in pack)


def leaf(entry):
    return (entry.mode, entry.sha.decode()) if entry else None


@both_algorithms
def test_trees_commits_and_tags_mean_the_same(readers):
    objects, _, repo = readers()
    modes, parent_counts = set(), set()
    for raw_id in repo.object_store:
        oid, theirs = raw_id.decode(), repo[raw_id]
        if theirs.type_name == b"tree":
            assert objects.tree(oid) == {os.fsdecode(entry.path): leaf(entry) for entry in theirs.items()}
            modes.update(entry.mode for entry in theirs.items())
        elif theirs.type_name == b"tag":
            _, target = peel_sha(repo.object_store, raw_id)
            target_id = target.get_id(repo.object_format).decode()
            assert objects.peel(oid) == (target.type_name.decode(), target_id)
        elif theirs.type_name == b"commit":
            ours = objects.commit(oid)
            assert (ours.tree, ours.time) == (theirs.tree.decode(), theirs.commit_time)
            assert ours.parents == [parent.decode() for parent in theirs.parents]
            assert ours.subject == theirs.message.decode().splitlines()[0]
            parent_counts.add(len(ours.parents))
            for parent in theirs.parents:
                changes = tree_changes(repo.object_store, repo[parent].tree, theirs.tree)
                expected = {os.fsdecode((c.new or c.old).path): (leaf(c.old), leaf(c.new)) for c in changes}
                assert objects.differences(repo[parent].tree.decode(), ours.tree) == expected
    assert modes == {0o100644, 0o100755, LINK, SUBMODULE, TREE}
    assert parent_counts == {0, 1, 2}


@both_algorithms
@pytest.mark.parametrize("packed", [False, True], ids=["loose", "packed"])
def test_refs_read_alike(ws, readers, packed):
    if packed:
        git(ws, "pack-refs", "--all")
    git(ws, "branch", "-f", "topic/x", "main~3")  # a loose ref overrides a packed one
    _, refs, repo = readers()
    names = repo.refs.allkeys()
    assert len(names) == 9
    for name in names:
        assert refs.value(name.decode()) == repo.refs.read_ref(name).decode()
        assert refs.resolve(name.decode()) == repo.refs[name].decode()

    theirs = {name.decode(): oid.decode() for name, oid in repo.refs.get_packed_refs().items()}
    assert {name: oid for name, (oid, _) in refs.listed.items()} == theirs
    assert bool(theirs) == packed
    for name, (oid, peeled) in refs.listed.items():
        if name != "refs/heads/topic/x":
            assert (peeled or oid) == repo.get_peeled(name.encode()).decode()


def test_configuration_values_read_alike(tmp_path):
    chance, file = random.Random(1), tmp_path / "config"
    pieces = ["a", "B/c", "\u00e9", " ", "\t", "\n", '"', "\\", "#", ";", "=", "[core]"]
    for number in range(80):
        section = chance.choice(["core", "Diff", "filter.x", 'includeIf.gitdir:~/a "b"/'])
        value = "".join(chance.choices(pieces, k=chance.randrange(6)))
        git(tmp_path, "config", "-f", str(file), "--add", f"{section}.Key{number % 30}", value)

    config, theirs = ConfigFile.from_path(file), []
    for section in config.sections():
        prefix = section[0].decode() + (".*" if len(section) > 1 else "")
        theirs += [
            (f"{prefix}.{key.decode()}".lower(), value.decode()) for key, value in config.items(section)
        ]
    assert len(theirs) == 80
    assert disk.settings(str(file)) == theirs
