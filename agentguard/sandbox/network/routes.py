"""Requests for a model, which get the real key on their way out. Decisions only."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from agentguard.core.backend import Route
from agentguard.errors import Invalid
from agentguard.sandbox.network import hosts

# In any other header a server might take the key for data, and send it back.
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


class Server(NamedTuple):
    route: Route
    host: str
    port: int
    tls: bool
    prefix: str

    def with_key(self, headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
        stand_in, key = self.route.stand_in, self.route.key
        return [
            (name, it.replace(stand_in, key) if name.lower() in _KEY_HEADERS else it) for name, it in headers
        ]


def server_of(route: Route) -> Server:
    """Neither value is shown in an error: an address can hold a password too."""
    try:
        url = urlsplit(route.url)
        place = hosts.parse(url.netloc)
    except ValueError:
        place = None
    is_plain = route.url.isascii() and route.url.isprintable() and {" ", "?", "#"}.isdisjoint(route.url)
    if not (place and is_plain and url.scheme in ("http", "https")):
        message = f"the base URL for {route.name} is not a plain http or https address"
        raise Invalid(
            "invalid_arguments", message, "give it a host and perhaps a path, with no login or query."
        )
    if not (route.key.isascii() and route.key.isprintable()):
        message = f"the key for {route.name} has a line break or another character that no header can hold"
        raise Invalid("invalid_arguments", message, "set its variable again.")
    tls = url.scheme == "https"
    return Server(route, place[0], place[1] or (443 if tls else 80), tls, url.path.rstrip("/"))


def find(servers: Iterable[Server], target: str) -> tuple[Server, str] | None:
    """For a request to the proxy's own address: the server, and the target there."""
    for server in servers:
        start = f"/{server.route.name}"
        if target == start or target.startswith((f"{start}/", f"{start}?")):
            return server, server.prefix + target.removeprefix(start)
    return None
