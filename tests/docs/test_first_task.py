"""The walk-through, typed into one shell as it is written, in a new home folder and a copy of the checkout.

One thing is stood in for. pip would download the dependencies and the build backend, so here it is kept
offline by its variables, and the new venv borrows those packages from the one that runs the tests.
"""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.docs.manual import FENCE, ROOT, exchanges, page

SHIPPED = ["agentguard", "policies", "wrappers", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]
# pip reads "0" in PIP_NO_BUILD_ISOLATION as the value of build isolation.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}
OFFLINE |= {"PIP_IGNORE_INSTALLED": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
VARYING = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "TIME",
    r"untrusted-[0-9a-f]{16}": "untrusted-ID",
    r"(sandbox: |backend +)(namespaces|landlock)": r"\1BACKEND",
}


def steps():
    """Each command with its output. The commands of an `sh` block print nothing."""
    for kind, body in FENCE.findall(page("first-task.md")):
        assert kind in ("sh", "console")
        if kind == "console":
            yield from exchanges(body)
        else:
            for command in re.finditer(r"[^\n]*<<'END'\n.*?\nEND\n|[^\n]+\n", body, re.S):
                yield command[0].rstrip(), ""


def steady(text):
    for pattern, replacement in VARYING.items():
        text = re.sub(pattern, replacement, text)
    return text


def matches(shown, printed):
    lines = steady(shown).splitlines(keepends=True)
    pattern = "".join(r"(?:.*\n)*" if line == "...\n" else re.escape(line) for line in lines)
    return re.fullmatch(pattern, steady(printed))


@pytest.mark.slow
def test_the_walk_through_prints_what_it_shows(tmp_path):
    home, clone, programs = tmp_path / "home", tmp_path / "clone", tmp_path / "bin"
    for folder in (home, clone, programs):
        folder.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, clone / name)
    (programs / "python3").symlink_to(os.path.realpath(sys.executable))
    packages = sysconfig.get_path("purelib", "venv", {"base": str(home / ".venvs/agentguard")})
    borrow = f"echo {shlex.quote(sysconfig.get_path('purelib'))} > {shlex.quote(packages)}/borrowed.pth"

    script = ["exec 2>&1", "umask 022"]  # the digest covers the file's mode
    for command, _ in steps():
        script += [command, r"printf '\0%s\0' $?"]
        if command.startswith("python3 -m venv"):
            script.append(borrow)
    user = getpass.getuser()
    environment = {"HOME": str(home), "PATH": f"{programs}:/usr/bin:/bin", "USER": user, **OFFLINE}
    done = subprocess.run(
        ["sh", "-c", "\n".join(script)],
        cwd=clone,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )

    output = done.stdout.replace(str(home), "/home/dev").replace(f" by {user}", " by dev").split("\0")
    for (command, shown), printed, status in zip(steps(), output[:-1:2], output[1::2], strict=True):
        assert matches(shown, printed), f"$ {command}\n{printed}"
        expected = 2 if shown.startswith("denied") else 1 if shown.startswith("exit code 1") else 0
        assert int(status) == expected, command
    assert "chain intact" in output[-3]
