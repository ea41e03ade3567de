"""Where the relay sends a model's requests: a base URL, checked once before the client starts."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from agentguard.core.policy import hosts
from agentguard.core.wrap.given import ModelServer
from agentguard.core.wrap.models import HostLimit
from agentguard.errors import Denied, Invalid
from agentguard.sandbox.network.dialling import Destination

_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")


class Server(NamedTuple):
    given: ModelServer
    destination: Destination
    prefix: str
    public_only: bool  # only a wildcard lists it


def checked(server: ModelServer, limit: HostLimit | None) -> Server:
    """Neither the key nor the whole address is shown in an error: that can hold a password too."""
    if not (destination := _destination(server.url)):
        message = f"the base URL for {server.name} is not a plain http or https address"
        hint = "give it a host and perhaps a path, with no login or query."
        raise Invalid("invalid_arguments", message, hint)
    if not (server.key.isascii() and server.key.isprintable()):
        message = f"the key for {server.name} has a line break or another character that no header can hold"
        raise Invalid("invalid_arguments", message, "set its variable again.")
    for name, value in server.added_headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            message = f"a header that you add for {server.name} has a character that no header can hold"
            raise Invalid("invalid_arguments", message, "mend it in the client's settings, or its variable.")
    listing: str | None = "exact"
    if limit and destination != _destination(server.makers_url):
        listing = hosts.listing(limit.allow, destination.host, destination.port)
        if listing is None:
            message = (
                f"{server.url_variable} leads to {destination.authority}, which {limit.title} does not list"
            )
            hint = "unset it, or have the host put under network.allow in that file."
            raise Denied("command_denied", message, hint)
    prefix = urlsplit(server.url).path.rstrip("/")
    return Server(server, destination, prefix, public_only=listing == "wildcard")


def _destination(text: str) -> Destination | None:
    try:
        url = urlsplit(text)
    except ValueError:
        return None
    is_plain = text.isascii() and text.isprintable() and {" ", "?", "#"}.isdisjoint(text)
    if not (is_plain and (place := hosts.parse(url.netloc))):
        return None
    host, port = place
    if url.scheme == "https":
        return Destination(host, port or 443, "https")
    return Destination(host, port or 80, "http") if url.scheme == "http" else None
