"""Sign a log's head with an SSH key, and check that. `ssh-keygen -Y` does the cryptography."""

import os
import subprocess
import tempfile
from pathlib import Path

from msgspec import Struct

from agentguard.base.display import visible_line
from agentguard.base.storage import load, save
from agentguard.core.log.chain import Head
from agentguard.core.log.verify import parse_head
from agentguard.core.policy.programs import installed
from agentguard.errors import Failed, Invalid

FILE = "signature.json"
_VERSION = 1
_NAMESPACE = "agentguard-audit"  # so that nothing the key signed for another purpose can pass
_MOST_BYTES = 1 << 20


class Signature(Struct):
    head: str  # what is signed, with a line feed after it
    signature: str

    @property
    def checkpoint(self) -> Head:
        return parse_head(self.head)


def stored(folder: str) -> Signature | None:
    path = os.path.join(folder, FILE)
    if not os.path.lexists(path):
        return None
    damaged = Failed("invalid_state", f"{path} is damaged", "move it away, and sign the log again.")
    if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
        raise damaged
    found = load(path, Signature, _VERSION)
    try:
        if str(found.checkpoint) == found.head and found.signature.isascii():
            return found
    except Invalid:
        raise damaged from None
    raise damaged


def sign(folder: str, head: Head, key: str, workspace: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        # From a file, which leaves standard input for the key's passphrase.
        message = Path(temporary, "head")
        message.write_text(f"{head}\n")
        done = _keygen(workspace, "sign", "-n", _NAMESPACE, "-f", key, str(message))
        if done.returncode:
            hint = "name a private SSH key, or the public half of one that ssh-agent holds."
            raise Invalid("invalid_arguments", f"ssh-keygen did not sign: {_last_words(done)}", hint)
        signed = Signature(str(head), Path(f"{message}.sig").read_text())
    save(os.path.join(folder, FILE), signed, _VERSION, sync=True)


class NotSigned(Exception):
    """Says why the signature does not hold."""


def signer(signed: Signature, signers: str, workspace: str) -> str:
    """The name under which `signers` lists the key that made it. Raises `NotSigned`."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(signed.signature, end="", file=file, flush=True)
        files = "-f", signers, "-s", file.name
        done = _keygen(workspace, "find-principals", *files)
        if done.returncode:
            raise NotSigned(f"it was made by no key in {visible_line(signers)} ({_last_words(done)})")
        for name in done.stdout.splitlines():
            done = _keygen(workspace, "verify", "-n", _NAMESPACE, "-I", name, *files, text=f"{signed.head}\n")
            if done.returncode == 0:
                return name
    raise NotSigned(f"it is not valid for event {signed.checkpoint.seq} ({_last_words(done)})")


def _keygen(workspace: str, *arguments: str, text: str | None = None) -> subprocess.CompletedProcess[str]:
    program = installed("ssh-keygen", workspace)
    if program is None:
        hint = "install OpenSSH's client, version 8.2 or later."
        raise Failed("not_found", "ssh-keygen is not on PATH, outside the workspace", hint)
    argv = [program, "-Y", *arguments]
    return subprocess.run(argv, input=text, capture_output=True, errors="surrogateescape", check=False)


def _last_words(done: subprocess.CompletedProcess[str]) -> str:
    return visible_line("; ".join(done.stderr.strip().splitlines()[-2:]) or "it gave no reason")
