"""What the stand-ins for Modal and Daytona share: sandboxes made of namespaces, and a line that can be cut.

They show what the SDKs send and how we take the answers. They show nothing of a real service's isolation.
"""

import os
import socket
import subprocess
import threading
from contextlib import suppress

import psutil

_HOLDER = 'mount --bind "$0" /var/tmp && mount -t tmpfs none /tmp && echo && exec cat'
_VARIABLES = {"PATH": "/usr/bin:/bin", "HOME": "/tmp"}


def in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


class Refusal(Exception):
    """`kind` is "token", "quota" or "gone"."""

    def __init__(self, kind, message):
        super().__init__(message)
        self.kind = kind


class Execution:
    """A process, and all that it has printed."""

    def __init__(self, process):
        self.process, self.frames, self.status = process, [], None
        self._changed, self._open = threading.Condition(), {1, 2}
        self._writing, self._written = threading.Lock(), 0
        in_thread(self._read, 1, process.stdout)
        in_thread(self._read, 2, process.stderr)

    def _read(self, stream, pipe):
        with pipe:
            while data := pipe.read(1 << 16):
                with self._changed:
                    self.frames.append((stream, data))
                    self._changed.notify_all()
        with self._changed:
            self._open.remove(stream)
            if not self._open:
                code = self.process.wait()
                self.process.stdin.close()
                self.status = code if code >= 0 else 128 - code
                self._changed.notify_all()

    def frame(self, number):
        """Waits for it. None if the process has ended with no such frame."""
        with self._changed:
            self._changed.wait_for(lambda: number < len(self.frames) or self.status is not None)
            return self.frames[number] if number < len(self.frames) else None

    def wait(self):
        with self._changed:
            self._changed.wait_for(lambda: self.status is not None)
            return self.status

    def write(self, data, is_last, offset=None):
        with self._writing:
            if offset is not None:
                data = data[self._written - offset :]
            self._written += len(data)
            try:
                while data:
                    data = data[self.process.stdin.write(data) :]
            except (BrokenPipeError, ValueError):  # the second, once it is closed
                raise Refusal("gone", "the process has ended") from None
            if is_last:
                self.process.stdin.close()


class Sandbox:
    """Its processes share one group with its first, so a `kill 0` that is not fenced in ends it."""

    def __init__(self, folder, image, lifetime, is_blocked):
        self.id, self.folder, self.image, self.lifetime = folder.name, folder, image, lifetime
        folder.mkdir()
        self._ending = threading.Lock()
        self._spaces = ["--mount", *(["--net"] if is_blocked else [])]
        argv = ["unshare", "--map-root-user", *self._spaces, "sh", "-c", _HOLDER, folder]
        self._first = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        assert self._first.stdout.readline()

    @property
    def is_alive(self):
        return self._first.poll() is None

    def start(self, argv):
        if not self.is_alive:
            raise Refusal("gone", "the sandbox has ended")
        enter = ["nsenter", f"--target={self._first.pid}", "--user", "--preserve-credentials", *self._spaces]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            [*enter, *argv], **pipes, bufsize=0, env=_VARIABLES, process_group=self._first.pid
        )
        return Execution(process)

    def end(self):
        """Whatever is in its own network was started from here."""
        with self._ending:
            if not self.is_alive:
                return
            network = os.readlink(f"/proc/{self._first.pid}/ns/net")
            for process in psutil.process_iter() if network != os.readlink("/proc/self/ns/net") else ():
                with suppress(OSError, psutil.Error):
                    if os.readlink(f"/proc/{process.pid}/ns/net") == network:
                        process.kill()
            self._first.communicate()


class Service:
    def __init__(self, folder):
        self.token = "made-up-" + os.urandom(12).hex()
        self.sandboxes, self.executions = {}, {}
        self.received = bytearray()  # every request, with its content decoded
        self.has_room = self.is_reachable = self.may_remove = True
        self._folder, self._connections = folder, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        for sandbox in self.sandboxes.values():
            sandbox.end()

    def alive(self):
        return [sandbox for sandbox in list(self.sandboxes.values()) if sandbox.is_alive]

    def check(self, token):
        if token != self.token:
            raise Refusal("token", f"{token} is not valid")

    def create(self, *, image, lifetime, is_blocked):
        if not self.has_room:
            raise Refusal("quota", "too many sandboxes are running")
        # Modal's SDK tells a sandbox's kind from the form of its id.
        sandbox = Sandbox(self._folder / f"sb-{os.urandom(13).hex().upper()}", image, lifetime, is_blocked)
        self.sandboxes[sandbox.id] = sandbox
        return sandbox

    def remove(self, name):
        if not self.may_remove:
            raise Refusal("token", "this token may not remove sandboxes")
        self.sandboxes[name].end()

    def lead_to(self, port):
        """Pass on what comes to `url`."""
        in_thread(self._accept, port)

    def cut(self):
        while self._connections:
            with suppress(OSError):
                self._connections.pop().shutdown(socket.SHUT_RDWR)

    def _accept(self, port):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if not self.is_reachable:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", port))
                self._connections += [client, server]
                in_thread(_join, client, server)


def _join(client, server):
    with client, server:
        answering = threading.Thread(target=_copy, args=[server, client], daemon=True)
        answering.start()
        _copy(client, server)
        answering.join()


def _copy(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
