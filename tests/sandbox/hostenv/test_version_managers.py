"""A version manager's shim starts the version that it would start outside."""

import os
import subprocess

import pytest

from tests.support import need, populate, snapshot


def program(path, text):
    populate(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)


def outside(ws, *argv):
    return subprocess.run(argv, cwd=ws, capture_output=True, text=True, check=False).stdout


@pytest.fixture
def mise(make_box, home, ws, monkeypatch):
    """With Nodes 97 to 99, of which the user chose 97. After `make_box`, so the shims lead PATH."""
    need("mise")
    data = home / "data/mise"
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("MISE_OFFLINE", "1")
    monkeypatch.delenv("CI", raising=False)  # where mise trusts every file
    for version in ("97.0.0", "98.0.0"):
        program(data / f"installs/node/{version}/bin/node", f"echo v{version}; echo $API_KEY >&2")
    program(home / "elsewhere/bin/node", "echo v99.0.0")
    populate(home, {".config/mise/config.toml": '[tools]\nnode = "97"\n[env]\nAPI_KEY = "decoy"\n'})
    outside(home, "mise", "link", "node@99.0.0", home / "elsewhere")
    outside(home, "mise", "reshim")
    monkeypatch.setenv("PATH", f"{data}/shims:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({}, 97),
        ({"mise.toml": '[tools]\nnode = "98"\n[env]\nA = "b"\n'}, 98),
        ({".tool-versions": "node 99.0.0\n"}, 99),
        ({"../.tool-versions": "node 98\n"}, 98),
        ({"../mise.toml": '[tools]\nnode = "98"\n[env]\nAPI_KEY = "decoy"\n'}, 98),
    ],
)
def test_mises_shim_starts_the_pinned_version(mise, make_box, home, ws, files, version):
    populate(ws, files)
    outside(ws, "mise", "trust", "--all")
    assert outside(ws, "node", "--version") == f"v{version}.0.0\n"
    before = snapshot(home)
    result = make_box().run("node --version").data
    assert (result["stdout"], result["stderr"].strip()) == (f"v{version}.0.0\n", "")
    assert snapshot(home) == before


def test_mises_variables_stay_out_of_reach(mise, make_box, home, ws):
    script = f"mise env; cat {home}/.config/mise/config.toml ~/.config/mise/config.toml"
    assert outside(ws, "sh", "-c", script).count("decoy") == 3
    output = make_box().run(["sh", "-c", script]).output
    assert "97.0.0" in output
    assert "decoy" not in output


def test_a_file_that_mise_does_not_trust_outside_is_not_trusted_inside(mise, make_box, ws):
    populate(ws, {"mise.toml": "[env]\nAPI_KEY = \"{{exec(command='echo ran')}}\"\n"})
    box = make_box()
    assert "not trusted" in box.run("node --version").data["stderr"]
    outside(ws, "mise", "trust")
    assert box.run("node --version").data["stderr"] == "ran\n"


def test_version_files_above_the_workspace_are_found(box, home, ws, monkeypatch):
    populate(ws.parent, {".python-version": "3.99\n", ".tool-versions": "ruby 9\n", "notes": "decoy"})
    (ws.parent / ".nvmrc").symlink_to(home / ".ssh/key")
    result = box.run(["sh", "-c", "cat ../.python-version ../.tool-versions ../notes ../.nvmrc"])
    assert result.data["stdout"] == "3.99\nruby 9\n"
    (ws.parent / ".python-version").unlink()
    assert box.run(["sh", "-c", "cat ../.python-version"]).data["stdout"] == ""


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("variable", "prefix"),
    [
        ("ASDF_DATA_DIR", "installs/nodejs/1"),
        ("FNM_DIR", "node-versions/v1/installation"),
        ("NODENV_ROOT", "versions/1"),
        ("NVM_DIR", "versions/node/v1"),
        ("RBENV_ROOT", "versions/1"),
        ("SDKMAN_DIR", "candidates/java/1"),
        ("VOLTA_HOME", "tools/image/node/1"),
    ],
)
def test_a_managers_versions_run_and_keep_their_logins(box, home, monkeypatch, variable, prefix):
    monkeypatch.setenv(variable, str(home / "manager"))
    program(home / f"manager/{prefix}/bin/tool", "echo ran")
    populate(home / "manager", {f"{prefix}/etc/npmrc": "decoy", "vars": "decoy"})
    script = f"cd ${variable}; {prefix}/bin/tool; cat {prefix}/etc/npmrc vars"
    assert outside(home, "sh", "-c", script) == "ran\ndecoydecoy"
    assert box.run(["sh", "-c", script]).data["stdout"] == "ran\n"
