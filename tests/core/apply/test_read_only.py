"""Folder modes, for a user whom they bind. Root runs these without the capabilities that override modes."""

import json
import os
import subprocess

import pytest

from tests.cli.sessions import AGENTGUARD
from tests.support import populate, snapshot

AS_ANYONE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []


class User:
    def __init__(self, ws, policy):
        self.start = [*AS_ANYONE, *AGENTGUARD, "-C", ws, "--policy", policy]

    def __call__(self, *words, status=0):
        done = subprocess.run([*self.start, *words], capture_output=True, text=True, input="text\n")
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def approve(self, status=0):
        return self("approve", "--digest", json.loads(self("status", "--json"))["digest"], status=status)


@pytest.fixture
def user(ws, tmp_path):
    populate(ws, {"opened/a": "a", "fixed/b": "b", "gone/inner/c": "c"})
    for name in ("opened", "fixed", "gone/inner"):
        (ws / name).chmod(0o555)
    assert subprocess.run([*AS_ANYONE, "touch", ws / "fixed/probe"], capture_output=True).returncode

    def make(toml=""):
        (tmp_path / "policy.toml").write_text(f'extends = ["dev"]\n{toml}')
        return User(ws, tmp_path / "policy.toml")

    return make


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_a_plan_gives_the_tree_that_its_commands_would_and_undo_takes_it_back(user, ws, tmp_path, backend):
    ws.chmod(0o2755)
    agentguard, before, bare = user(f'[sandbox]\nbackend = "{backend}"'), snapshot(ws), tmp_path / "bare"
    subprocess.run(["cp", "-a", ws, bare], check=True)
    for script in (
        "chmod u+w opened fixed gone/inner; echo x > opened/x; rm -r fixed/b gone; chmod u-w fixed;"
        " mkdir -p new/in; echo y > new/in/y; chmod 555 new/in new",
        "if touch fixed/no new/in/no; then exit 9; fi; chmod u+w new; mv new/in/y z || mkdir new/more",
    ):
        agentguard("run", script)
        subprocess.run([*AS_ANYONE, "sh", "-c", script], cwd=bare, check=True, capture_output=True)
    assert "in a read-only folder (applying opens it for a moment): fixed/b" in agentguard("status")
    agentguard("export", tmp_path / "export")
    agentguard.approve()
    assert snapshot(ws) == snapshot(bare) == snapshot(tmp_path / "export")
    agentguard("undo")
    assert snapshot(ws) == before


def test_the_policy_alone_opens_no_read_only_folder(user, ws):
    agentguard = user('[approvals]\nwrite = "allow"')
    assert "Applied" in agentguard("write", "free")
    assert "Pending" in agentguard("write", "fixed/new") and not (ws / "fixed/new").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.slow
def test_anothers_folder_is_named_before_approval_and_stays_as_it_is(user, ws):
    os.chown(ws / "fixed", 12345, 12345)
    agentguard, before = user(), snapshot(ws)
    assert "may not write in fixed" in agentguard("write", "fixed/new")
    assert "(applying will fail): fixed/new" in agentguard("status")
    assert "Permission denied" in agentguard.approve(status=1)
    assert snapshot(ws) == before
    agentguard("reject")
