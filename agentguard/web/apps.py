"""The ports that the person has opened into a plan's running client or jobs, until they close them."""

import os
import socket
import threading
from contextlib import ExitStack

from agentguard.errors import Failed
from agentguard.guard import Guard

HOST = "127.0.0.1"


def listen(port: int, hint: str) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        message = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise Failed("io_error", message, hint) from None


class Apps:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[tuple[str, int], ExitStack] = {}

    def ports(self, plan: str) -> list[int]:
        return sorted(port for name, port in list(self._open) if name == plan)

    def open(self, guard: Guard, port: int) -> None:
        with self._lock, ExitStack() as stack:
            if (guard.plan_name, port) not in self._open:
                plan = guard.plan_to_publish([port], guard.plan_name)
                hint = "stop what has it, or have the app started on another port."
                listener = stack.enter_context(listen(port, hint))
                stack.enter_context(guard.publishing(plan, [listener], lambda news: None))
                self._open[plan, port] = stack.pop_all()

    def close(self, plan: str, port: int) -> None:
        with self._lock:
            self._open.pop((plan, port), ExitStack()).close()

    def keep_only(self, plans: set[str]) -> None:
        """Once nothing runs in a plan, its ports must not lead to whatever starts there next."""
        for plan, port in list(self._open):
            if plan not in plans:
                self.close(plan, port)
