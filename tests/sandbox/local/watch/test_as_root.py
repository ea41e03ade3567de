"""Programs that act otherwise when root runs them, beside bare bash."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support import approve, need, populate, run, snapshot

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])
OTHER = 12345


def archive(folder_mode=0o755):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, kind, mode in [
            ("pkg", tarfile.DIRTYPE, folder_mode),
            ("pkg/run", tarfile.REGTYPE, 0o750),
            ("pkg/link", tarfile.SYMTYPE, 0o777),
        ]:
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.uid, member.gid, member.linkname = (
                kind,
                mode,
                OTHER,
                OTHER,
                "run",
            )
            tar.addfile(member)
    return data.getvalue()


@pytest.fixture
def as_in_bash(under, ws, tmp_path):
    """Runs a script bare and through a guard, each after `setup`, and compares the output and the files."""

    def compare(script, files, setup="true", toml=""):
        bare = tmp_path / "bare"
        for root in (ws, bare):
            populate(root, files)
            subprocess.run(["bash", "-ec", setup], cwd=root, check=True)
        expected = subprocess.check_output(["bash", "-c", script], cwd=bare, text=True)
        guard, before = under("dev", toml), snapshot(ws)
        result = run(guard, script)
        assert [result.data[key] for key in ("exit_code", "stdout", "stderr")] == [0, expected, ""]
        assert snapshot(ws) == before
        assert approve(guard).status == "ok" and snapshot(ws) == snapshot(bare)
        return result

    return compare


@pytest.mark.parametrize(
    "script",
    [
        "tar xf a.tar",
        "python3 -c \"import tarfile; tarfile.open('a.tar', errorlevel=2).extractall()\"",
        f"install -o {OTHER} -g {OTHER} -m 640 a.tar copy",
        f"python3 -c \"import shutil; shutil.chown(shutil.copy2('a.tar', 'copy'), {OTHER})\"",
        "cp -a ../theirs a && cp -p ../theirs/file b",
        "rsync -a ../theirs/ copy",
    ],
)
def test_a_program_that_keeps_owners_succeeds(as_in_bash, tmp_path, script):
    need(script.split()[0])
    populate(tmp_path, {"theirs/file": "x"})
    subprocess.run(["chown", "-R", f"{OTHER}:{OTHER}", tmp_path / "theirs"], check=True)
    toml = f'sandbox.read = ["{tmp_path}/theirs"]\n[commands.rsync]\nany_args = true\nnetwork = false'
    as_in_bash(script.replace("..", str(tmp_path)), {"a.tar": archive()}, toml=toml)


def test_chown_succeeds_and_says_that_no_owner_is_kept(as_in_bash, ws):
    result = as_in_bash(f"touch new && chown -R {OTHER} . && chgrp -h {OTHER} new", {"old": ""})
    assert "no owners" in result.output and (ws / "old").stat().st_uid == 0


@pytest.mark.parametrize("given_away", [".", "sub", "sub/private"])
def test_files_of_another_owner_can_be_read_and_changed(as_in_bash, ws, given_away):
    setup = f"chmod 600 sub/private; chmod 700 sub; chown -R {OTHER}:{OTHER} {given_away}"
    script = "cat sub/private && echo more >> sub/private && touch sub/new && mv sub/old moved"
    as_in_bash(script, {"sub/private": "x\n", "sub/old": "y"}, setup)
    assert (ws / "sub/private").stat().st_uid == OTHER


@only_namespaces
def test_a_mode_does_not_stop_root(as_in_bash):
    files = {"fixed": "a\n", "closed/in": "b\n", "a.tar": archive(folder_mode=0o555)}
    script = "echo more >> fixed && touch closed/new && rm closed/in && tar xf a.tar"
    as_in_bash(script, files, "chmod 444 fixed; chmod 555 closed")


@pytest.mark.parametrize("local_backend", ["landlock"])
def test_where_a_mode_stops_root_the_hint_says_what_works(under, ws):
    populate(ws, {"fixed": ""})
    (ws / "fixed").chmod(0o444)
    guard = under("dev")
    assert "`chmod u+w`" in run(guard, "echo more >> fixed").output
    assert run(guard, "chmod u+w fixed; echo more >> fixed").data["exit_code"] == 0


def test_root_gains_nothing_over_a_granted_folder(under, tmp_path):
    outside = tmp_path / "outside"
    populate(outside, {"private": "decoy", "own": "decoy"})
    os.chown(outside / "private", OTHER, OTHER)
    (outside / "private").chmod(0o600)
    (outside / "own").chmod(0o444)
    guard = under("dev", f'sandbox.read = ["{outside}"]')
    assert run(guard, f"cat {outside}/own").data["stdout"] == "decoy"
    for probe in (f"cat {outside}/private", f"echo x >> {outside}/own"):
        assert subprocess.run(["bash", "-c", probe], capture_output=True).returncode == 0
        assert run(guard, probe).data["exit_code"] == 1
    run(guard, f"chown {OTHER} {outside}/own")
    assert (outside / "own").stat().st_uid == 0
