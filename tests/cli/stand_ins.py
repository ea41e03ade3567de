"""Scripts that stand in for a client under `launch`, and the machines on which it may run."""

import shlex
import shutil

from agentguard.integrations import clients
from tests.support import populate

_UNSHARE = shutil.which("unshare") or "unshare"
# Each goes before a command. It gets a user namespace of its own, so nothing of the machine's changes.
AS_A_USER = [_UNSHARE, "--map-user=1000", "--map-group=1000"]
_FORBIDDING = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
NO_NAMESPACES = [_UNSHARE, "-Ur", "/bin/sh", "-ec", _FORBIDDING, "sh"]


def install(folder, name, script, version=None):
    """As `folder`/bin/`name`. With no `version`, it gives the one that was tested."""
    version = clients.load(name).launch.tested if version is None else version
    answer = f'[ "$1" != --version ] || exec echo {shlex.quote(version)}'
    populate(folder, {f"bin/{name}": f"#!/bin/sh\nPATH=/usr/bin:/bin\n{answer}\n{script}\n"})
    (folder / "bin" / name).chmod(0o755)


def ended(process):
    output, errors = process.communicate(timeout=60)
    assert "Traceback" not in errors, errors
    return process.returncode, output, errors
