"""The file tools, commands and `export` agree on what the plan's view holds, whatever the person moves."""

import json
import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import populate, snapshot

FILES = {"a/x": "ax\n", "a/b/x": "abx\n", "a/b/y": "aby\n", "b/x": "bx\n", "b/a/y": "bay\n", "x": "x\n"}
PATHS = ["a", "b", "c", "x", "a/b", "a/x", "a/c", "b/a", "b/x", "c/x", "a/b/x", "a/b/c", "b/a/y", "a/c/x"]
LISTING = """
import json, os
found = {}
for folder, folders, files in os.walk("."):
    for path in (os.path.join(folder, name)[2:] for name in folders + files):
        is_link, is_folder = os.path.islink(path), os.path.isdir(path)
        found[path] = "-> " + os.readlink(path) if is_link else "/" if is_folder else open(path).read()
print(json.dumps(found))
"""


def by_command(box):
    return json.loads(box.python(LISTING).data["stdout"])


def by_export(box, target):
    assert box.guard.export(target).error is None
    spelt = {bytes: bytes.decode, str: "-> {}".format, type(None): lambda _: "/"}
    found = {path: spelt[type(content)](content) for path, (_, content) in snapshot(target).items()}
    shutil.rmtree(target)
    return found


def by_tools(box):
    """Of a link, they tell only that it is one."""
    found = {}
    for entry in box.call("list_files", depth=20).data["entries"]:
        path, kind = entry["path"], entry["type"]
        found[path] = {"dir": "/", "link": "->"}.get(kind) or box.call("read_file", path=path).data["text"]
    for path in PATHS:  # what is not listed cannot be read either, but through a link
        is_linked = any(found.get(str(above)) == "->" for above in (Path(path), *Path(path).parents))
        if path not in found and not is_linked:
            assert box.guard.call("read_file", {"path": path}).error, path
    return found


def agent_acts(box, chance):
    path, other, text = *chance.sample(PATHS, 2), f"agent {chance.random()}\n"
    box.guard.call("read_file", {"path": path})
    tool, arguments = chance.choice(
        [
            *[("write_file", {"path": path, "content": text})] * 4,
            ("delete_file", {"path": path, "recursive": True}),
            ("move_file", {"source": path, "destination": other}),
            ("discard_changes", {"path": path}),
            (
                "run_command",
                {"command": ["sh", "-c", f"rm -rf {path}; mkdir -p {path}/c; echo 1 > {path}/x"]},
            ),
            ("run_command", {"command": ["sh", "-c", f"rm -rf {path}; echo 2 > {path}"]}),
            ("run_command", {"command": ["sh", "-c", f"rm -rf {path}; ln -s b {path}"]}),
            ("run_command", {"command": ["sh", "-c", f"chmod 750 {path}"]}),
        ]
    )
    result = box.guard.call(tool, arguments)
    assert result.error is None or result.error.code not in ("io_error", "invalid_state"), result.output
    return tool, arguments


def person_acts(ws, chance):
    name, other = chance.sample(PATHS[:8], 2)
    act, path = chance.choice(["rename", "remove", "file", "link", "folder", "add"]), ws / name
    with suppress(OSError):
        if act == "rename":
            path.rename(ws / other)
        elif act != "add" and os.path.lexists(path):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        if act == "file":
            path.write_text(f"person {chance.random()}\n")
        elif act == "link":
            path.symlink_to(os.path.relpath(ws / other, path.parent))
        elif act in ("folder", "add"):
            populate(path, {"x": "person\n"})
    return act, name, other


@pytest.mark.sweep(4)
@pytest.mark.parametrize("seed", range(36))
def test_they_agree_whichever_looks_first(box, ws, tmp_path, seed):
    populate(ws, FILES | {"a/b/.env": "KEY=1"} if seed % 2 else FILES)
    chance, story = random.Random(seed), []
    looks = [
        lambda: by_tools(box),
        lambda: by_command(box),
        lambda: by_export(box, tmp_path / "export"),
        lambda: json.loads(box.guard.try_out([sys.executable, "-ISc", LISTING], None).stdout),
    ]
    for _ in range(8):
        story += [agent_acts(box, chance) for _ in range(2)]
        story += [person_acts(ws, chance) for _ in range(chance.randint(1, 2))]
        seen = {number: looks[number]() for number in chance.sample(range(len(looks)), len(looks))}
        assert seen[1] == seen[2] == seen[3], (story, list(seen))
        assert seen[0] == {path: "->" if it[:2] == "->" else it for path, it in seen[1].items()}, story
    # What they agree on is what lands.
    while (plan := box.guard.status()) and plan.conflicts:
        assert box.guard.resolve(plan.conflicts[0], chance.choice(["mine", "plan"])).error is None, story
        assert box.guard.status() != plan, story
    last = by_command(box)
    if plan:
        box.approve()
    assert by_command(box) == last and box.guard.status() is None, story
