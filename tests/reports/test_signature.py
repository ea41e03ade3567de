import json
import shutil
import subprocess

import pytest

from agentguard.core.log.append import AuditLog
from tests.support import need, populate


@pytest.fixture
def make_key(tmp_path, monkeypatch):
    need("ssh-keygen")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def make(name, passphrase=""):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", passphrase, "-f", tmp_path / name], check=True)
        return tmp_path / name

    return make


@pytest.fixture
def key(make_key):
    return make_key("key")


@pytest.fixture
def signers(key, tmp_path):
    populate(tmp_path, {"signers": f"me@example.org {key.with_suffix('.pub').read_text()}"})
    return tmp_path / "signers"


@pytest.fixture
def signed(audit, call, key, folder):
    call("read_file", {"path": "a"})
    assert audit("sign", "--key", key).output == "signed up to event 3\n"
    return folder / "signature.json"


def said(result):
    return result.exit_code, result.output.splitlines()[-1]


def test_later_events_are_counted_until_the_next_signature(audit, call, signed, key, signers):
    call("read_file", {"path": "b"})
    expected = "signed by me@example.org up to event {}; {} later events unsigned"
    assert said(audit("verify", "--signers", signers)) == (0, expected.format(3, 3))
    audit("sign", "--key", key)
    assert said(audit("verify", "--signers", signers)) == (0, expected.format(6, 0))


def test_a_copy_can_be_checked_elsewhere(audit, signed, signers, folder, tmp_path):
    shutil.move(folder, tmp_path / "copy")
    for path in ("copy", "copy/audit.jsonl"):
        assert audit("verify", tmp_path / path, "--signers", signers).exit_code == 0
    assert audit("verify", "--signers", signers).output.startswith("not signed")


@pytest.mark.parametrize("events", [0, 2, 4], ids=["removed", "shorter", "longer"])
def test_a_log_that_was_written_anew_fails_and_is_not_signed_again(
    audit, signed, key, signers, folder, events
):
    (folder / "audit.jsonl").unlink()
    forged = AuditLog(folder)
    for _ in range(events):
        forged.append("tool_started")
    forged.close()
    before = signed.read_text()
    assert audit("verify").exit_code == 0
    result = audit("verify", "--signers", signers)
    assert (result.exit_code, result.output.startswith("broken")) == (1, True)
    assert (audit("sign", "--key", key).exit_code, signed.read_text()) == (1, before)


def test_a_signature_by_another_key_fails(audit, signed, signers, make_key):
    assert audit("sign", "--key", make_key("other")).exit_code == 0
    code, line = said(audit("verify", "--signers", signers))
    assert (code, "made by no key in" in line) == (1, True)


def test_a_signature_cannot_be_moved_to_a_later_head(audit, call, signed, signers):
    call("read_file", {"path": "b"})
    signed.write_text(json.dumps(json.loads(signed.read_text()) | {"head": audit("head").output.strip()}))
    code, line = said(audit("verify", "--signers", signers))
    assert (code, line.startswith("bad signature: it is not valid for event 6")) == (1, True)


@pytest.mark.parametrize(("namespace", "code"), [("agentguard-audit", 0), ("git", 1)])
def test_format_1_as_the_manual_gives_it(audit, call, key, signers, folder, namespace, code):
    call("read_file", {"path": "a"})
    head = audit("head").output
    made = subprocess.check_output(
        ["ssh-keygen", "-qY", "sign", "-n", namespace, "-f", key], input=head, text=True
    )
    populate(folder, {"signature.json": json.dumps({"v": 1, "head": head.strip(), "signature": made})})
    assert audit("verify", "--signers", signers).exit_code == code


def test_a_checkpoint_is_checked_as_well(audit, signed, signers):
    assert audit("verify", "--signers", signers, "--head", audit("head").output).exit_code == 0
    assert audit("verify", "--signers", signers, "--head", f"9:{'0' * 64}").exit_code == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"v": 2}, "upgrade agentguard"),
        ({"head": "3"}, "is damaged"),
        ({"signature": 5}, "is damaged"),
        ({"signature": "\udc80"}, "is damaged"),
        ({"signature": "words"}, "bad signature"),
    ],
)
def test_a_damaged_signature_fails_with_its_cause(audit, signed, signers, fields, words):
    signed.write_text(json.dumps(json.loads(signed.read_text()) | fields))
    result = audit("verify", "--signers", signers)
    assert (result.exit_code, words in result.output) == (1, True)


def test_nothing_is_signed_without_events_or_a_key(audit, call, key, signers, folder):
    assert "the log is empty" in audit("sign", "--key", key).output
    call("read_file", {"path": "a"})
    signers.chmod(0o600)
    assert "ssh-keygen did not sign" in audit("sign", "--key", signers).output
    assert not (folder / "signature.json").exists()


def test_a_keys_passphrase_is_asked_for(audit, call, make_key, tmp_path, monkeypatch):
    populate(tmp_path, {"ask": "#!/bin/sh\necho made up\n"})
    (tmp_path / "ask").chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(tmp_path / "ask"))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    call("read_file", {"path": "a"})
    assert audit("sign", "--key", make_key("locked", "made up")).exit_code == 0


def test_the_workspaces_ssh_keygen_is_not_run(audit, signed, key, ws, monkeypatch):
    populate(ws, {"ssh-keygen": "#!/bin/sh\n"})
    (ws / "ssh-keygen").chmod(0o755)
    monkeypatch.setenv("PATH", str(ws))
    assert "ssh-keygen is not on PATH" in audit("sign", "--key", key).output


def test_signed_events_that_are_not_there_are_not_vouched_for(audit, key, signers, folder, monkeypatch):
    monkeypatch.setattr("agentguard.core.log.append.ROTATE_AT", 1000)
    log = AuditLog(folder)
    for _ in range(20):
        log.append("tool_started")
    log.close()
    audit("sign", "--key", key)
    assert audit("verify", "--signers", signers).exit_code == 0
    min(folder.glob("audit-*.jsonl")).unlink()
    assert audit("verify").exit_code == 0
    code, line = said(audit("verify", "--signers", signers))
    assert (code, line.startswith("incomplete: me@example.org signed events 1 to")) == (1, True)


def test_signed_evidence_that_is_not_there_is_not_vouched_for(audit, call, key, signers, folder):
    call("write_file", {"path": "a", "content": "long " * 2000})
    audit("sign", "--key", key)
    assert audit("verify", folder / "audit.jsonl", "--signers", signers).exit_code == 0
    shutil.rmtree(folder / "evidence")
    assert audit("verify", folder / "audit.jsonl", "--signers", signers).exit_code == 1
