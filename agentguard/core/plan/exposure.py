"""What a plan's agent has taken in, or reached. It has happened, so no rewind or rejection takes it back."""

from collections.abc import Iterable

from agentguard.base.storage import Ledger

_MOST_TAINTS = 5  # a few reasons are enough


class Exposure:
    def __init__(self, plan_folder: str) -> None:
        self._ledger = Ledger(f"{plan_folder}/exposure.jsonl")

    def taints(self) -> list[str]:
        """What untrusted input it took in. With any, nothing applies or goes out without review."""
        return self._items("taint:")

    def taint(self, why: str) -> None:
        taints = self.taints()
        if why not in taints and len(taints) < _MOST_TAINTS:
            self._ledger.update({f"taint:{why}": True}, sync=True)  # no change may outlast its taint

    def ports(self) -> list[str]:
        """Of the host, that a command has connected to."""
        return self._items("port:")

    def note_port(self, port: int) -> None:
        if str(port) not in self.ports():
            self._ledger.update({f"port:{port}": True})

    def forget_ports(self, ports: Iterable[str]) -> None:
        """Once a person has approved the plan whose review named them."""
        self._ledger.update({f"port:{port}": None for port in ports})

    def _items(self, prefix: str) -> list[str]:
        with self._ledger.lock:
            return sorted(key.removeprefix(prefix) for key in self._ledger.load() if key.startswith(prefix))

    def close(self) -> None:
        self._ledger.close()
