"""What is granted under a home folder made here, and what is not."""

import os
import shutil
import sys

import pytest

from agentguard.base.storage import is_within
from agentguard.sandbox.hostenv.toolchains import find_grants, without
from tests.support import populate


def readable(home, ws, path=(), extra=()):
    grants = find_grants(str(ws), map(str, path), [f"{ws}/.venv/bin/python"], extra)
    granted = list(without(grants.read, grants.secret))
    files = (file for file in home.rglob("*") if file.is_file() and not file.is_symlink())
    return {str(file.relative_to(home)) for file in files if any(is_within(str(file), up) for up in granted)}


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def test_toolchains_are_granted_without_their_credentials(home, ws):
    tools = [
        *(".pyenv/shims/python", ".pyenv/versions/3/lib/x", ".rustup/toolchains/stable/bin/rustc"),
        *(".cargo/bin/cargo", ".cargo/registry/src/x", ".nvm/versions/node/v1/bin/node", "go/pkg/mod/x"),
        *("conda/bin/python", "conda/conda-meta/x", "conda/share/x", "sdk/go/bin/go", "sdk/go/pkg/tool/x"),
        *(".local/share/uv/python/3/bin/python", ".local/share/uv/tools/ruff/bin/ruff", "bin/own"),
    ]
    others = [
        ".cargo/credentials.toml",
        ".local/share/uv/credentials/x",
        ".local/share/keyrings/x",
        "conda/.condarc",
    ]
    populate(home, dict.fromkeys([*tools, *others, ".npmrc", "lib/x"], ""))
    (home / ".local/share/uv/tools/ruff/bin/ruff").chmod(0o755)
    link(home / ".local/bin/ruff", "../share/uv/tools/ruff/bin/ruff")
    path = [home / name for name in (".cargo/bin", "conda/bin", "sdk/go/bin", ".local/bin", "bin", "", "..")]
    assert readable(home, ws, path) == set(tools)


def test_a_node_program_gets_the_packages_beside_its_own(home, ws):
    packages = {"js/node_modules/tool/bin/cli.js", "js/node_modules/tool/dist/x", "js/node_modules/dep/x"}
    populate(home, dict.fromkeys([*packages, "js/.npmrc"], ""))
    (home / "js/node_modules/tool/bin/cli.js").chmod(0o755)
    link(home / "js/node_modules/.bin/tool", "../tool/bin/cli.js")
    assert readable(home, ws, [home / "js/node_modules/.bin"]) == packages


@pytest.mark.parametrize("target", [".ssh/key", ".ssh", "notes/bin/python3", ""])
def test_a_venv_cannot_get_a_folder_granted_that_is_no_python(home, ws, target):
    link(ws / ".venv/bin/python", home / target)
    assert readable(home, ws) == set()
    (ws / ".venv/bin/python").unlink()
    populate(ws, {".venv/bin/python": "", ".venv/pyvenv.cfg": f"home = {(home / target).parent}\n"})
    assert readable(home, ws) == set()


def test_a_venv_gets_a_real_installation_granted_by_either_way(home, ws):
    populate(home, {"notes/lib/python3/os.py": ""})
    installation = {"notes/bin/python3", "notes/lib/diary", "notes/lib/python3/os.py"}
    link(ws / ".venv/bin/python", home / "notes/bin/python3")
    assert readable(home, ws) == installation
    (ws / ".venv/bin/python").unlink()
    populate(ws, {".venv/bin/python": "", ".venv/pyvenv.cfg": f"home = {home}/notes/bin\n"})
    assert readable(home, ws) == installation


def test_a_link_in_the_workspace_cannot_redirect_what_the_operator_granted(home, ws, tmp_path):
    link(ws / "data", home / ".ssh")
    link(ws / "tool", home / "notes/bin/python3")
    (home / "notes/bin/python3").chmod(0o755)
    link(tmp_path / "bin/tool", ws / "tool")
    assert readable(home, ws, [tmp_path / "bin", ws / "data"], [f"{ws}/data", "data"]) == set()
    assert readable(home, ws, extra=["~/.ssh"]) == {".ssh/key"}


def test_a_venvs_interpreter_under_home_runs_through_each_link(box, home, ws):
    real = home / "pythons/3.11.9"
    populate(real, {"lib/python3.11/os.py": "library", "bin/other": "", "private": "decoy"})
    shutil.copy(shutil.which("cat"), real / "bin/python3.11")
    link(home / "pythons/3.11", "3.11.9")
    link(ws / ".venv/bin/python", home / "pythons/3.11/bin/python3.11")
    populate(ws, {".venv/pyvenv.cfg": ""})
    script = f"python {real}/lib/python3.11/os.py; cat {real}/private {home}/.ssh/key; touch {real}/bin/new"
    result = box.run(["sh", "-c", script])
    assert result.data["stdout"] == "library"
    assert [line.split(":")[0] for line in result.data["stderr"].splitlines()] == ["cat", "cat", "touch"]
    assert not (real / "bin/new").exists()


def test_a_venv_cannot_borrow_the_links_of_a_make_believe_python(home, ws):
    """Such as the same repository can hold, in its main checkout or above the workspace."""
    own = ["clone/bin/python3", "clone/lib/python3/os.py"]
    populate(home, dict.fromkeys(own, ""))
    link(home / "clone/include", home / ".ssh")
    link(ws / ".venv/bin/python", home / own[0])
    assert readable(home, ws) == set(own)


@pytest.mark.parametrize("local_backend", ["namespaces"])
def test_a_venv_cannot_have_links_made_in_the_state_folder_or_proc(make_box, ws, state_dir, tmp_path):
    link(tmp_path / "elsewhere", os.path.realpath(sys.executable))
    link(ws / ".venv/bin/python", tmp_path / "elsewhere")
    assert make_box().sh(f"readlink {tmp_path}/elsewhere") == f"{os.path.realpath(sys.executable)}\n"
    (ws / ".venv/bin/python").unlink()
    link(state_dir / "left", os.path.realpath(sys.executable))
    for target in (state_dir / "left", f"/proc/self/root{os.path.realpath(sys.executable)}"):
        link(ws / ".venv/bin/python", target)
        assert make_box().sh(f"readlink {state_dir}/left || true") == ""
        (ws / ".venv/bin/python").unlink()
