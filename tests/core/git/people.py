"""What the person does beside a plan, and what git then says of the repository."""

import subprocess

from tests.support import git, populate


def numbered(**changed):
    """Forty lines, far enough apart for hunks. `l3="x"` replaces the third."""
    return "".join(f"{changed.get(f'l{number}', f'line {number}')}\n" for number in range(1, 41))


def commit(ws, message, files):
    populate(ws, files)
    git(ws, "add", *files)
    git(ws, "commit", "-qm", message)
    return git(ws, "rev-parse", "HEAD").strip()


def subjects(ws, revision="HEAD"):
    return git(ws, "log", "--topo-order", "--format=%s", revision, "--").split("\n")[:-1]


def every_object(ws):
    return subprocess.run(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=ws, capture_output=True, check=True
    ).stdout.decode(errors="replace")


def check_sound(ws, status="", *options):
    """Git finds no fault and no object that nothing names, and has this to say of the work tree."""
    done = subprocess.run(
        ["git", "fsck", "--full", "--strict", *options], cwd=ws, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert git(ws, "status", "--short") == status


def refreshed(agent):
    result = agent.guard.refresh()
    assert result.status == "ok", result.output
    return result
