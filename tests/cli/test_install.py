"""The package as users get it: installed far from the checkout, with the checkout out of reach."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cli.sessions import CHECKOUT
from tests.support import populate, repository

SHIPPED = ["agentguard", "policies", "wrappers", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(params=["wheel", "git URL"])
def installed(request, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, venv = tmp_path / "source", tmp_path / "my venv"
    source.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, source / name)
    repository(source, {})
    if request.param == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=source)
        (origin,) = (tmp_path / "dist").iterdir()
    else:
        origin = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # Borrow the dependencies, to need no network. Python does not read a borrowed folder's own .pth files,
    # so the editable install of the checkout stays out of sight.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(venv / "bin/python", "-m", "pip", "install", *offline, origin, cwd=tmp_path)
    shutil.rmtree(source)
    where = run(venv / "bin/python", "-c", "import agentguard; print(agentguard.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))
    return venv / "bin"


@pytest.mark.slow
def test_demo_wrappers_and_presets_work_once_installed(installed, project, tmp_path):
    # The agent writes here, so nothing may be imported from here.
    populate(project, dict.fromkeys(("agentguard.py", "click.py"), "raise SystemExit('imported')"))
    assert sorted(path.name for path in installed.glob("ag-*")) == sorted(os.listdir(CHECKOUT / "wrappers"))

    assert "The project is as it was" in run(installed / "agentguard", "demo")
    run(installed / "ag-edit", "a.txt", "one", "uno")
    assert "uno" in run(installed / "ag-run", "cat", "a.txt")
    digest = json.loads(run(installed / "agentguard", "status", "--json"))["digest"]
    run(installed / "agentguard", "approve", "--digest", digest)
    assert (project / "a.txt").read_text() == "uno\ntwo\n"

    links = tmp_path / "only wrappers"
    links.mkdir()
    (links / "ag-read").symlink_to(os.path.relpath(installed / "ag-read", links))
    assert "uno" in run("ag-read", "a.txt", env=os.environ | {"PATH": str(links)})

    readonly = os.environ | {"AGENTGUARD_POLICY": "readonly"}
    assert "bee" in run(installed / "ag-read", "b.txt", env=readonly)
    assert subprocess.run([installed / "ag-delete", "b.txt"], env=readonly).returncode == 2
