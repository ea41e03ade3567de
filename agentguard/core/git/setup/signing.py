"""Sign as the person's git would. This runs on the host, so no repository may choose the program."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agentguard.base.display import visible, visible_line
from agentguard.core.git.setup.honoured import is_inside
from agentguard.core.git.setup.settings import as_path, is_true, settings_for
from agentguard.core.policy.programs import installed, trusted_path
from agentguard.errors import Failed

_PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
_FOR_COMMITS, _FOR_TAGS = "commit.gpgsign", ("tag.gpgsign", "tag.forcesignannotated")
_HINT = "check that `git commit` can sign here, and approve again. Nothing was written."


class Signer(NamedTuple):
    signs_commits: bool
    signs_tags: bool
    format: str
    program: str
    key: str
    key_command: str
    workspace: str

    def sign(self, payload: bytes, identity: str) -> bytes:
        """`identity` is `Name <email>`, by which gpg finds a key if none is set."""
        if self.format == "ssh":
            return self._sign_with_ssh(payload)
        if self.format not in _PROGRAMS:
            raise _failed(f"gpg.format is {visible_line(self.format)}, which git does not know")
        signature, said = self._run([self.program, "--status-fd=2", "-bsau", self.key or identity], payload)
        if b"[GNUPG:] SIG_CREATED " not in said or not signature:
            raise _failed(f"{visible_line(self.program)} made no signature")
        return signature.replace(b"\r", b"")

    def _sign_with_ssh(self, payload: bytes) -> bytes:
        import tempfile

        key = self.key
        with suppress(ValueError):  # a quotation that is not closed
            if not key and (command := shlex.split(self.key_command)):
                key = os.fsdecode(self._run(command, b"")[0]).partition("\n")[0]
        if not key:
            raise _failed("neither user.signingKey nor gpg.ssh.defaultKeyCommand names a key")
        with tempfile.TemporaryDirectory() as folder:
            options = ["-f", os.path.join(self.workspace, as_path(key))]
            if key.startswith(("key::", "ssh-")):  # the public key itself; an agent has the other half
                options = ["-f", f"{folder}/key", "-U"]
                with open(f"{folder}/key", "wb") as file:
                    file.write(os.fsencode(key.removeprefix("key::")))
            with open(f"{folder}/payload", "wb") as file:
                file.write(payload)
            self._run([self.program, "-Y", "sign", "-n", "git", *options, f"{folder}/payload"], b"")
            if not os.path.exists(f"{folder}/payload.sig"):
                raise _failed(f"{visible_line(self.program)} made no signature")
            with open(f"{folder}/payload.sig", "rb") as signature:
                return signature.read().replace(b"\r", b"")

    def _run(self, argv: Sequence[str], given: bytes) -> tuple[bytes, bytes]:
        import subprocess

        name = as_path(argv[0])
        program = installed(name, self.workspace) if os.path.isabs(name) or "/" not in name else None
        if program is None:
            raise _failed(f"{visible_line(name)} is not installed outside the workspace")
        variables = os.environ | {"PATH": ":".join(trusted_path(self.workspace))}
        done = subprocess.run(
            [program, *argv[1:]], input=given, capture_output=True, cwd="/", env=variables, check=False
        )
        if done.returncode:
            lines = visible(os.fsdecode(done.stderr)).strip().split("\n")
            said = "".join(f"\n| {line}" for line in lines if line and not line.startswith("[GNUPG:]"))
            raise _failed(f"{visible_line(name)} exited with {done.returncode}{said}")
        return done.stdout, done.stderr


def _failed(why: str) -> Failed:
    return Failed("signing_failed", f"your git settings ask for signatures, and {why}", _HINT)


def may_sign(tree: str) -> bool:
    """On any branch."""
    entries = settings_for(tree).entries
    return any(setting.key in (_FOR_COMMITS, *_FOR_TAGS) and is_true(setting.value) for setting in entries)


def signer_for(tree: str, branch: str, workspace: str) -> Signer:
    """Of the work tree whose top is `tree`."""
    entries = settings_for(tree).on(branch)
    values = {setting.key: setting.value for setting in entries}
    own = [
        it for it in entries if it.scope != "repository" and not (it.file and is_inside(it.file, workspace))
    ]
    format = values.get("gpg.format", "openpgp")
    keys = [f"gpg.{format}.program", *(["gpg.program"] if format == "openpgp" else [])]
    programs = [_PROGRAMS.get(format, ""), *(setting.value for setting in own if setting.key in keys)]
    return Signer(
        signs_commits=is_true(values.get(_FOR_COMMITS, "")),
        signs_tags=any(is_true(values.get(key, "")) for key in _FOR_TAGS),
        format=format,
        program=programs[-1],
        key=values.get("user.signingkey", ""),
        key_command={setting.key: setting.value for setting in own}.get("gpg.ssh.defaultkeycommand", ""),
        workspace=workspace,
    )
