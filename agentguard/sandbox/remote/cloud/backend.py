"""The `modal` and `daytona` backends: one rented sandbox serves a guard, for as long as it is sound."""

import logging
import math
import os
import site
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from agentguard.base.storage import is_within
from agentguard.errors import Failed, GuardError
from agentguard.sandbox import shell
from agentguard.sandbox.protocol import Job, Outcome, Policy
from agentguard.sandbox.remote import far_side
from agentguard.sandbox.remote.cloud import session
from agentguard.sandbox.remote.connection import Connection, Route

_NO_IMAGE = "sandbox.image is not set"
_LEFT = (
    "the %s sandbox %s, and may cost money for up to %d more minutes. "
    "If the service's dashboard still lists it, stop it there."
)
_FOLDER = "/var/tmp/agentguard"
_SERVING_SECONDS = 3600  # a sandbox's lifetime is this, and then room for the longest command
_MOST_SECONDS = 24 * 3600  # Modal allows no longer one
_TRANSFER_SECONDS = 600  # what a command needs of that lifetime, beyond its timeout
_PARTING_SECONDS = 15
# The far side ends by killing its process group, which in a service's sandbox may hold the sandbox's own
# processes. The outer shell stays to give the status, and must not report that death.
_IN_OWN_GROUP = "exec 3>&2 2>/dev/null; ( exec setsid sh -c {} 2>&3 3>&- ); exit $?"
_PYTHON = (os.path.realpath(sys.executable), "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}")
_KEEPER = (
    "import sys; sys.path[:] = sys.argv[4:];"
    "from agentguard.sandbox.remote.cloud.keeper import main; main(*sys.argv[1:4])"
)


class CloudBackend:
    is_offline = True

    def __init__(self, name: str, policy: Policy, *, settings_file: tuple[str, str] | None = None) -> None:
        """`settings_file` is the variable that names the SDK's, and where that is otherwise."""
        self.name = name
        self._policy, self._settings_file = policy, settings_file
        self._rental: _Rental | None = None
        longest = max(policy.limits.timeout_seconds, policy.limits.max_timeout_seconds)
        self._longest_command = min(longest, _MOST_SECONDS - _SERVING_SECONDS)

    def unavailable(self, workspace: str) -> str | None:
        """The sandbox that proves it stays for the first command."""
        try:
            failure = self._rent(workspace).probe(workspace)
        except GuardError as error:
            failure = f"{error.message}; {error.hint}".rstrip(".")
        if failure:
            self.close()
        return failure

    def run(self, job: Job) -> Outcome:
        shell.refuse_network(job, self.name)
        return far_side.run(job, self._connect)

    def close(self) -> None:
        rental, self._rental = self._rental, None
        if rental:
            rental.end()

    @contextmanager
    def _connect(self, job: Job) -> Iterator[Connection]:
        try:
            seconds = min(job.timeout_seconds, self._longest_command)  # `try` asks for a week
            if not (self._rental and self._rental.can_serve(job, seconds)):
                self._rent(job.view.workspace.path)
            assert self._rental
            yield Connection(job, self._rental.route)
        except BaseException:
            self.close()  # something may still be running in it
            raise

    def _rent(self, workspace: str) -> "_Rental":
        self.close()
        if not self._policy.sandbox.image:
            raise Failed("sandbox_unavailable", _NO_IMAGE, "name an image that has your project's tools.")
        self._refuse_settings_in(workspace)
        lifetime = int(_SERVING_SECONDS + self._longest_command)
        self._rental = _Rental(self.name, self._policy.sandbox.image, lifetime, workspace)
        return self._rental

    def _refuse_settings_in(self, workspace: str) -> None:
        """They say where the files and the token go, and an agent could have proposed them."""
        if not self._settings_file:
            return
        variable, usual = self._settings_file
        path = os.path.join("/", os.environ.get(variable) or os.path.expanduser(usual))
        if is_within(os.path.normpath(path), workspace) or is_within(os.path.realpath(path), workspace):
            message = f"the settings of {self.name}'s SDK ({path}) are in the workspace"
            raise Failed("sandbox_unavailable", message, f"set {variable} to a file outside it.")


class _Rental:
    """A keeper, and so one sandbox."""

    def __init__(self, name: str, image: str, lifetime: int, workspace: str) -> None:
        self._name = name
        self._expiry = time.time() + lifetime  # by this clock, which goes on while the machine sleeps
        # It starts in /, so no SDK finds a .env of the workspace's.
        argv = [*_PYTHON, "-c", _KEEPER, name, image, str(lifetime), *_import_path(workspace)]
        self._keeper = shell.start(argv, workspace, stdin=subprocess.PIPE)
        assert self._keeper.stdout and self._keeper.stderr
        self._folder = os.fsdecode(self._keeper.stdout.read())
        if not self._folder:
            cause = shell.last_words(self._keeper.stderr.read())
            self.end()
            raise Failed(
                "backend_error", f"the process for {name}'s SDK did not start: {cause}", "report this."
            )
        self.route = Route(
            argv=self._argv,
            label=name,
            hint="try again: the next command gets a new sandbox. `agentguard doctor` tries the service.",
            machine=os.urandom(8).hex(),
            folder=_FOLDER,
        )

    def _argv(self, line: str) -> list[str]:
        return [*_PYTHON, session.__file__, self._folder, _IN_OWN_GROUP.format(shell.quote(line))]

    def probe(self, workspace: str) -> str | None:
        """Why the sandbox was not made, or cannot be used."""
        process = shell.start(self.route.argv(far_side.PROBE), workspace, stdin=subprocess.DEVNULL)
        try:
            _, stderr = process.communicate(timeout=session.CREATION_SECONDS + 60)
        except subprocess.TimeoutExpired:
            return "the service did not answer"
        finally:
            shell.end(process, 0)
        if process.returncode == session.BROKEN:
            return shell.last_words(stderr)
        if process.returncode:
            return f"the image needs sh, setsid, and GNU find and tar: {shell.last_words(stderr)}"
        return None

    def can_serve(self, job: Job, seconds: float) -> bool:
        """Not if it would expire under the job, or if the service has ended it early."""
        if time.time() + seconds + _TRANSFER_SECONDS > self._expiry:
            return False
        try:
            list(Connection(job, self.route).run("reach the sandbox", "true"))
        except Failed:
            return False
        return True

    def end(self) -> None:
        """The keeper is never killed: if the service is slow, it goes on removing the sandbox without us."""
        for pipe in (self._keeper.stdin, self._keeper.stdout, self._keeper.stderr):
            if pipe:
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_PARTING_SECONDS)
        status, minutes = self._keeper.returncode, (self._expiry - time.time()) / 60
        if self._folder and status != 0 and minutes > 0:
            fate = "is not removed yet" if status is None else "could not be removed"
            logging.getLogger("agentguard").warning(_LEFT, self._name, fate, math.ceil(minutes))


def _import_path(workspace: str) -> list[str]:
    """Ours, without the folders in which a file of the workspace could pass for the SDK."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    installed = [os.path.realpath(folder) for folder in (*libraries, site.getusersitepackages())]

    def is_safe(folder: str) -> bool:
        touches_workspace = is_within(folder, workspace) or is_within(workspace, folder)
        return not touches_workspace or any(is_within(folder, library) for library in installed)

    own = str(Path(__file__).parents[__name__.count(".")])  # last, since it may be the workspace
    return [*filter(is_safe, map(os.path.realpath, sys.path)), own]


modal = partial(CloudBackend, "modal", settings_file=("MODAL_CONFIG_PATH", "~/.modal.toml"))
daytona = partial(CloudBackend, "daytona")
