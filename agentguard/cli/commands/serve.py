"""`serve`: one process that keeps a workspace's guards open, and runs the wrappers' calls. Tools only."""

import fcntl
import os
import select
import signal
import socket
import threading
from contextlib import ExitStack, suppress
from typing import Any

import click

from agentguard.base.display import visible, visible_line
from agentguard.base.storage import locked
from agentguard.cli import hand_over
from agentguard.cli.main import WRAPPED, wrapped
from agentguard.cli.options import Options
from agentguard.core.policy.load import PRESETS
from agentguard.errors import Conflict, GuardError, exit_status
from agentguard.guard import Guard
from agentguard.results import Result, as_guard_error
from agentguard.sandbox.launcher.wire import Message, receive, send

_SIGNAL_SECONDS = 0.5


class _Guards:
    """One for each policy and plan that a wrapper names."""

    def __init__(self, options: Options) -> None:
        self.workspace, self._policy, self._plan = options.workspace, options.policy, options.plan
        self._open: dict[tuple[str | None, str], Guard] = {}
        self._lock = threading.Lock()

    def get(self, policy: str | None = None, plan: str | None = None, cwd: str = "") -> Guard:
        if policy and policy not in PRESETS and os.path.isfile(os.path.join(cwd, policy)):
            policy = os.path.join(cwd, policy)
        key = policy or self._policy, plan or self._plan
        with self._lock:
            if key not in self._open:
                self._open[key] = Guard(self.workspace, *key)
            return self._open[key]

    def close(self) -> None:
        for guard in self._open.values():
            guard.close()


class _Hangup(threading.Event):
    """A wrapper says nothing during its call, so anything to read is its Ctrl-C, or its end."""

    def __init__(self, wrapper: socket.socket, closing: threading.Event) -> None:
        super().__init__()
        self._closing, self._poll = closing, select.poll()
        self._poll.register(wrapper, select.POLLIN)

    def is_set(self) -> bool:
        return self._closing.is_set() or bool(self._poll.poll(0))


class _Wrapper:
    """The `Caller` at the far end of one connection."""

    def __init__(
        self, connection: socket.socket, request: Message, guards: _Guards, closing: threading.Event
    ) -> None:
        self._connection, self._request, self._guards = connection, request, guards
        self._hangup = _Hangup(connection, closing)
        self.output: list[tuple[bool, str | bytes]] = []
        self.has_begun = False

    def is_terminal(self, err: bool) -> bool:
        return bool(self._request["terminals"][err])

    def write(self, data: str | bytes, err: bool) -> None:
        self.output.append((err, data))

    def read(self, most: int) -> bytes:
        self.has_begun = True
        send(self._connection, {"read": most})
        return bytes(receive(self._connection)[0]["input"])

    def call(self, tool: str, arguments: Any) -> Result:
        self.has_begun = True
        guard = self._guards.get(*(self._request[key] for key in ("policy", "plan", "cwd")))
        return guard.call(tool, arguments, cancel=self._hangup)

    def status(self) -> int | None:
        """None declines: help and mistakes of usage are left to the wrapper's own process."""
        name = self._request["name"]
        if name not in WRAPPED:
            return None
        options = Options(self._guards.workspace, None, None, prompts=False, caller=self)
        try:
            command = wrapped(name, click.Command)
            with command.make_context(
                name, self._request["argv"], obj=options, help_option_names=[]
            ) as context:
                command.invoke(context)
        except click.UsageError:
            assert not self.has_begun
            return None
        except click.exceptions.Exit as end:
            return end.exit_code
        except (GuardError, OSError) as caught:
            error = as_guard_error(caught)
            self.write(visible(str(error)) + "\n", True)
            return exit_status(error.status, error.code)
        return 0


def _answer(connection: socket.socket, version: object, guards: _Guards, closing: threading.Event) -> None:
    with connection, suppress(OSError, EOFError):
        send(connection, {"version": version})
        wrapper = _Wrapper(connection, receive(connection)[0], guards, closing)
        status = wrapper.status()
        send(connection, {"status": status, "output": wrapper.output})


def _listen(state: str, stack: ExitStack) -> socket.socket:
    try:
        stack.enter_context(locked(f"{state}/serve.lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        raise Conflict(
            "already_exists", "a server for this workspace is running", "use it, or end it."
        ) from None
    folder = os.open(state, os.O_RDONLY)
    stack.callback(os.close, folder)
    path = hand_over.address(folder)
    with suppress(FileNotFoundError):  # of a server that was killed
        os.unlink(path)
    listener = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
    stack.callback(os.unlink, path)
    os.chmod(path, 0o600)
    return listener


@click.command()
@click.pass_obj
def serve(options: Options) -> None:
    """Let the ag-* wrappers start fast, and run jobs.

    It keeps the workspace's guard open, in the foreground. Ctrl-C ends it, and its jobs.

    $ agentguard serve
    """
    guards, closing, version = _Guards(options), threading.Event(), hand_over.version()
    calls: list[tuple[threading.Thread, socket.socket]] = []
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        stack.callback(guards.close)
        guards.get().tools()  # a broken policy is said now, where a person sees it
        stack.callback(_end_calls, calls, closing)
        listener = _listen(options.state(), stack)
        click.echo(f"Serving the wrappers of {visible_line(options.workspace)}. Ctrl-C ends it.")
        while True:
            # Python handles a signal in this thread, which the kernel does not wake if another one takes it.
            if not select.select([listener], [], [], _SIGNAL_SECONDS)[0]:
                continue
            connection, _ = listener.accept()
            thread = threading.Thread(
                target=_answer, args=(connection, version, guards, closing), daemon=True
            )
            thread.start()
            calls[:] = [*(call for call in calls if call[0].is_alive()), (thread, connection)]


def _end_calls(calls: list[tuple[threading.Thread, socket.socket]], closing: threading.Event) -> None:
    closing.set()
    for thread, connection in calls:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RD)  # it may be waiting for input
        thread.join()
