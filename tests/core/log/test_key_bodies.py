"""A key's body is masked, whichever of its marks a command has cut off."""

import subprocess

import pytest

from agentguard import Guard
from agentguard.core.log.mask import Masker
from tests.keys import FORMS, private_key
from tests.support import all_bytes, repository, run

CUTS = ["tail -n +2 key.pem", "tail -n 2 key.pem", "sed '1d;$d' key.pem", "nl key.pem | tail -n +2"]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("form", FORMS)
def test_in_output_and_in_the_log(ws, state_dir, form):
    key = private_key(form)
    repository(ws, {"key.pem": key})  # tracked, so it can be read and its lines are no known values
    body = [line for line in key.splitlines()[1:-1] if len(line) >= 16]
    with Guard(ws, "dev") as guard:
        for command in CUTS:
            bare = subprocess.run(command, shell=True, cwd=ws, capture_output=True, text=True).stdout
            assert key.splitlines()[-2] in bare
            shown = run(guard, command).data["stdout"]
            assert [line for line in body if line in shown] == [], command
            assert shown.count("\n") == bare.count("\n")
    logged = all_bytes(state_dir / next(it.name for it in state_dir.iterdir()) / "audit").decode()
    assert "key.pem" in logged and [line for line in body if line in logged] == []


@pytest.mark.sweep(2)
@pytest.mark.parametrize("form", FORMS)
def test_on_one_line_with_escaped_line_feeds(form):
    lines = private_key(form).splitlines()
    masked = Masker().mask("\\n".join(lines[1:]))
    assert [line for line in lines[1:-1] if len(line) >= 16 and line in masked] == []


def test_certificates_public_keys_and_code_about_keys_are_left_alone(tmp_path):
    (tmp_path / "key").write_text(private_key("pkcs8-rsa"))
    made = "for kind in x509 new; do openssl req -$kind -key key -subj /CN=a; done"
    made += "; openssl pkey -in key -pubout"
    public = subprocess.run(made, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    code = 'pem = body + "-----END PRIVATE KEY-----"\nkeyText.replace("-----END PRIVATE KEY-----", "")\n'
    for text in (public, code, "\n".join(line for line in public.splitlines() if "-----" not in line)):
        assert Masker().mask(text) == text
