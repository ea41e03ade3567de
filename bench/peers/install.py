"""Install the peers by name. A failure is reported here, and again by the rows that need that peer."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".venv-bench-peers"
PYTHON = FOLDER / sys.implementation.cache_tag
NODE_MODULES = FOLDER / "node_modules"

DEBIAN = {"bwrap": "bubblewrap", "rg": "ripgrep", "socat": "socat"}  # srt needs all three
NPM = ("@anthropic-ai/sandbox-runtime", "@modelcontextprotocol/server-filesystem", "@openai/codex")
PYPI = ("sandlock", "nono-py")


def install() -> None:
    FOLDER.mkdir(exist_ok=True)
    if missing := [package for program, package in DEBIAN.items() if not shutil.which(program)]:
        if os.geteuid() == 0 and shutil.which("apt-get"):
            _install("apt-get", "update", "-qq")
            _install("apt-get", "install", "-qq", "-y", "--no-install-recommends", *missing)
        else:
            _say(f"Some peers need system packages. As root on Debian: apt-get install {' '.join(missing)}")
    if missing := [name for name in NPM if not (NODE_MODULES / name).exists()]:
        _install("npm", "install", "--silent", "--no-package-lock", "--prefix", str(FOLDER), *missing)
    for name in PYPI:
        if not _python_version(name):
            pip = (sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
            _install(*pip, "--target", str(PYTHON / name), name)


def versions() -> list[str]:
    found = []
    for program in ("bwrap", "rg", "git"):
        if shutil.which(program):
            found.append(subprocess.check_output([program, "--version"], text=True).splitlines()[0])
    if shutil.which("node"):
        found.append("Node.js " + subprocess.check_output(["node", "--version"], text=True).strip())
    for name in NPM:
        if (package := NODE_MODULES / name / "package.json").exists():
            found.append(f"{name} {json.loads(package.read_text())['version']}")
    return found + [f"{name} {version}" for name in PYPI if (version := _python_version(name))]


def _python_version(name: str) -> str | None:
    return next((one.version for one in metadata.distributions(name=name, path=[str(PYTHON / name)])), None)


def _install(*argv: str) -> None:
    _say(f"Setting up peers: {' '.join(argv)}")
    if not shutil.which(argv[0]):
        _say(f"{argv[0]} is not installed, so those peers will not run.")
    elif subprocess.run(argv, stdout=sys.stderr).returncode:
        _say("That failed, so those peers will not run.")


def _say(message: str) -> None:
    print(message, file=sys.stderr)
