import os
import subprocess
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentguard.core.files.blobs import Blobs
from agentguard.core.files.entries import Change
from agentguard.core.files.root import Root
from agentguard.core.review.patch import patch
from tests.support import snapshot
from tests.sweeps import rounds

NAMES = [
    "a",
    "a/b",
    "a/b/c",
    "d/e",
    "two words ",
    "日本語",
    'q"\\',
    "new\nline",
    "t\tab",
    "caf\udce9",
    "-x",
    "a b/c",
]
LINES = [b"one\n", b"two\r\n", b"\n", b"end", b"-- x\n", b"\\ y\n", "é\n".encode(), b"same\n" * 8, b"cr\r"]
texts = st.lists(st.sampled_from(LINES), max_size=8).map(b"".join)
files = st.tuples(st.sampled_from([0o644, 0o755]), texts | texts | st.binary(max_size=200))
links = st.tuples(st.none(), st.sampled_from([b"d", b"nowhere", b"caf\xe9"]))
trees = st.dictionaries(st.sampled_from(NAMES), files | files | links, max_size=8)


def build(root, tree):
    root.mkdir()
    for name, (mode, content) in tree.items():
        if any(name.startswith(other + "/") for other in tree):
            continue
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if mode is None:
            path.symlink_to(os.fsdecode(content))
        else:
            path.write_bytes(content)
            path.chmod(mode)


def as_git_sees_it(root):
    return {path: (mode & 0o170100, content) for path, (mode, content) in snapshot(root).items()}


@settings(max_examples=rounds(150))
@given(trees, trees, trees)
@example({}, {"a": (0o644, b"x")}, {"a/b": (0o644, b"x")})
@example({}, {"a/b/c": (0o644, b"")}, {"a": (None, b"d")})
@example({}, {"a": (None, b"d")}, {"a/b": (0o755, b"")})
@example({}, {"a": (None, b"d")}, {"a": (0o644, b"d")})
@example({}, {"two words ": (0o644, b"\0")}, {"two words ": (0o755, b"\0")})
@example({}, {"a": (0o644, b"same\n" * 20)}, {"a": (0o755, b"same\n" * 21)})
def test_git_apply_turns_the_old_tree_into_the_new(shared, before, after):
    with tempfile.TemporaryDirectory() as folder:
        old, new, blobs = Path(folder, "old"), Path(folder, "new"), Blobs(f"{folder}/blobs")
        build(old, shared | before)
        build(new, shared | after)
        roots = Root(str(old)), Root(str(new))
        changes = [
            Change(path, *(root.entry(path, blobs) for root in roots))
            for path in snapshot(old) | snapshot(new)
        ]
        made = b"".join(patch([change for change in changes if change.old != change.new], blobs))
        assert "\x1b" not in made.decode()
        if made:
            environment = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": folder}
            done = subprocess.run(["git", "apply"], input=made, cwd=old, env=environment, capture_output=True)
            assert done.returncode == 0, done.stderr
        assert as_git_sees_it(old) == as_git_sees_it(new)
