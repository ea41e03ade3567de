"""Source is never taken for scratch."""

import subprocess

import pytest

from tests.support import populate, repository, snapshot

ARM = "".join(f"int line{number};\n" for number in range(8))
FILES = {"arm.c": ARM, "boards/uno.c": "int uno;\n", "boards/empty.h": "", "README.md": "mine\n"}


def as_in_bash(box, ws, tmp_path, *scripts):
    bare = tmp_path / "bare"
    subprocess.run(["cp", "-a", ws, bare], check=True)
    for script in scripts:
        subprocess.run(["sh", "-ec", script], cwd=bare, check=True)
        box.sh(script)
    box.approve()
    ours, theirs = ({k: v for k, v in snapshot(it).items() if not k.startswith(".git")} for it in (ws, bare))
    assert ours == theirs


def test_a_folder_in_which_git_tracks_something_is_no_scratch(box, ws, tmp_path):
    repository(ws, FILES | {"target/x86.c": "int x86;\n"})
    as_in_bash(box, ws, tmp_path, "mv arm.c target/arm.c", "mkdir target/mips; echo new >target/mips/mips.c")
    box.write("target/riscv.c", "")
    box.sh("mkdir target/debug; echo built >target/debug/program")
    assert box.changes() == {"target/riscv.c": "add"}
    assert box.sh("cat target/debug/program") == "built\n"


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize(
    "move",
    [
        "mv arm.c target/arm.c",
        "mv arm.c target/renamed.c",
        "cp arm.c target/; rm arm.c",
        "mv arm.c target/; echo 'int more;' >>target/arm.c",
        "mv boards target/",
        "mv boards target/other",
        "rmdir target; mv boards target",
    ],
)
def test_a_move_into_scratch_lands_as_a_move(box, ws, tmp_path, move, has_git):
    (repository if has_git else populate)(ws, FILES)
    (ws / "target").mkdir()
    as_in_bash(box, ws, tmp_path, move, "find target -name '*.c' -exec sed -i s/int/long/ {} +")


def test_what_only_looks_like_a_removed_file_stays_scratch(box, ws):
    repository(ws, FILES)
    box.sh("mkdir target; cp arm.c target/")
    box.sh("rm arm.c README.md; mv boards lib; cp lib/* target/; echo 'a cache' >target/README.md")
    assert [path for path in box.changes() if path.startswith("target")] == []
    assert box.sh("ls target") == "README.md\narm.c\nempty.h\nuno.c\n"


@pytest.mark.parametrize("target", [".env", "agentguard.toml"])
def test_a_file_that_is_moved_where_it_cannot_land_stays(box, ws, target):
    populate(ws, FILES)
    result = box.run(["sh", "-c", f"mv arm.c {target}; echo more >>README.md"])
    assert set(result.data["left_out"]) == {"arm.c", target}
    assert box.changes() == {"README.md": "modify"}
