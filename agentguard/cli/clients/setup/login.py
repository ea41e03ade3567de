"""Credentials that change while a client runs. The relay asks for one with each request.

A login's refresh token rotates, and two holders would log each other out. So that token is never used here:
the client's own program renews the login, and rewrites its own file.
"""

import base64
import json
import math
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from agentguard.base.storage import locked
from agentguard.cli.clients.setup.places import malformed, read_settings, value_at
from agentguard.core.policy.programs import trusted_path
from agentguard.errors import Invalid
from agentguard.integrations.clients.launch import place_for_settings
from agentguard.integrations.clients.wrap import Login, Renewal

_MARGIN_SECONDS = 60  # before its end, a token is renewed
_REST_SECONDS = 30  # between two tries that a server's refusal causes, or after one has failed
_PATIENCE_SECONDS = 60
_KEY_SECONDS = 300


class Outside(NamedTuple):
    """How a program of the person's runs on the host: never in the project, or found through it."""

    workspace: str
    variables: Mapping[str, str]

    @contextmanager
    def started(self, argv: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
        with tempfile.TemporaryDirectory(dir=place_for_settings(self.workspace)) as empty:
            variables = {**self.variables, "PATH": ":".join(trusted_path(self.workspace)), "PWD": empty}
            # In a session of its own: Ctrl-C in the midst of a renewal would lose the new token.
            with subprocess.Popen(
                argv,
                cwd=empty,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            ) as process:
                timer = threading.Timer(_PATIENCE_SECONDS, _end, [process])
                timer.start()
                try:
                    yield process
                    with suppress(OSError, ValueError):
                        process.communicate()
                finally:
                    timer.cancel()


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


class _Token(NamedTuple):
    headers: dict[str, str]
    ends: float


class _Renewable:
    def __init__(self) -> None:
        self._lock, self._next_try = threading.Lock(), 0.0

    def _current(self) -> dict[str, str]:
        raise NotImplementedError

    def _replace(self) -> bool:
        raise NotImplementedError

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            yield

    def headers(self) -> Mapping[str, str]:
        with self._alone():
            return self._current()

    def renew(self, refused: Mapping[str, str]) -> bool:
        with self._alone():
            if self._current() != refused:  # another request, or the person's own client, was quicker
                return True
            if time.monotonic() < self._next_try:
                return False
            self._next_try = time.monotonic() + _REST_SECONDS
            return self._replace()


class OwnLogin(_Renewable):
    def __init__(self, login: Login, path: str, program: str | None, outside: Outside) -> None:
        super().__init__()
        self._login, self._path, self._program, self._outside = login, path, program, outside
        self.remedy = f"log in again outside agentguard, with `{login.command}`"
        self._read()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Among all wraps, so that none renews what another just has, or reads a half-written file."""
        with self._lock, ExitStack() as stack:
            with suppress(OSError):  # not every file system can lock a folder
                stack.enter_context(locked(f"{os.path.dirname(os.path.realpath(self._path))}/"))
            yield

    def _read(self) -> _Token:
        stored, login = read_settings(self._path), self._login
        token, ends = value_at(stored, login.token), value_at(stored, login.ends_ms)
        headers = {name: value for name, key in login.headers.items() if (value := value_at(stored, key))}
        for key in (login.token, *map(login.headers.__getitem__, headers)):
            text = value_at(stored, key)
            if not (isinstance(text, str) and text and text.isascii() and text.isprintable()):
                raise malformed(self._path, f"its {key} is missing or malformed", f"{self.remedy}.")
        seconds = ends / 1000 if isinstance(ends, int | float) else _end_of(token)
        return _Token({"authorization": f"Bearer {token}"} | headers, seconds)

    def _current(self) -> dict[str, str]:
        is_due = self._read().ends < time.time() + _MARGIN_SECONDS
        if is_due and time.monotonic() >= self._next_try and not self._replace():
            self._next_try = time.monotonic() + _REST_SECONDS
        token = self._read()
        if token.ends < time.time():
            message = f"the login in {self._path} has expired, and the client did not renew it"
            raise Invalid("invalid_arguments", message, f"{self.remedy}.")
        return token.headers

    def _replace(self) -> bool:
        if not self._program:
            return False
        before = self._read()
        for renewal in self._login.renewals:
            with suppress(OSError):
                self._run(self._program, renewal)
            if self._read() != before:
                return True
        return False

    def _run(self, program: str, renewal: Renewal) -> None:
        with self._outside.started([program, *renewal.arguments]) as process:
            assert process.stdin and process.stdout
            if renewal.input:
                os.write(process.stdin.fileno(), renewal.input.encode())
                any(renewal.until.encode() in line for line in process.stdout)


class KeyCommand(_Renewable):
    """A program that the person's settings name, and that prints a key."""

    def __init__(self, argv: Sequence[str], setting: str, carriers: Sequence[str], outside: Outside) -> None:
        super().__init__()
        self._argv, self._setting, self._carriers, self._outside = argv, setting, carriers, outside
        self.remedy = f"see what {setting} prints. It runs in an empty folder, with no terminal"
        self.key, self._ends = "", 0.0
        self._replace()

    def _current(self) -> dict[str, str]:
        if time.monotonic() > self._ends:
            self._replace()
        return {
            name: f"Bearer {self.key}" if name == "authorization" else self.key for name in self._carriers
        }

    def _replace(self) -> bool:
        key = ""
        with suppress(OSError, ValueError), self._outside.started(self._argv) as process:
            output = process.communicate()[0]
            key = "" if process.returncode else output.decode("ascii").strip()
        if not (key and key.isprintable()):
            raise Invalid("invalid_arguments", f"{self._setting} gave no key", f"{self.remedy}.")
        is_new, self.key, self._ends = key != self.key, key, time.monotonic() + _KEY_SECONDS
        return is_new


def _end_of(token: str) -> float:
    """As a JSON web token states it. Any other is good until a server refuses it."""
    with suppress(ValueError, IndexError, KeyError, TypeError):
        claims: Any = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"])
    return math.inf
