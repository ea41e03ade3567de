"""Which hosts a command may reach. Decisions only: nothing here looks up or connects."""

import ipaddress
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::([0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_WEB_PORTS = (80, 443)


def parse(authority: str) -> tuple[str, int | None] | None:
    """`host[:port]` in its one spelling, or None for text that a resolver might read differently."""
    match = _AUTHORITY.fullmatch(authority.lower()) if authority.isascii() else None
    if not match:
        return None
    port = int(match[3]) if match[3] else None
    if port is not None and not 0 < port < 65536:
        return None
    try:
        if match[1]:
            address = ipaddress.IPv6Address(match[1])
            return str(address.ipv4_mapped or address), port
        name = match[2].removesuffix(".")
        # Resolvers take 0x7f.1 and 2130706433 for addresses. Only the plain form passes this.
        if _NUMBER.fullmatch(name.rpartition(".")[2]):
            return str(ipaddress.IPv4Address(name)), port
    except ValueError:
        return None
    return (name, port) if len(name) <= 253 and _NAME.fullmatch(name) else None


class _Endpoint(NamedTuple):
    host: str  # from `parse`, perhaps after `*.`
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def covers(self, other: "_Endpoint") -> bool:
        is_beneath = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return self.port == other.port and (self.host == other.host or is_beneath)


def _endpoints(entry: str) -> list[_Endpoint]:
    """Of an entry of `network.allow`. One with no port stands for 80 and 443."""
    parsed = parse(entry.removeprefix("*."))
    if parsed is None:
        return []
    name, port = parsed
    host = f"*.{name}" if entry.startswith("*.") else name
    return [_Endpoint(host, each) for each in (_WEB_PORTS if port is None else [port])]


def listing(allow: Iterable[str], host: str, port: int) -> Literal["exact", "wildcard"] | None:
    """How the list covers a host from `parse`."""
    wanted = _Endpoint(host, port)
    listed = [endpoint for entry in allow for endpoint in _endpoints(entry)]
    if wanted in listed:
        return "exact"
    return "wildcard" if any(endpoint.covers(wanted) for endpoint in listed) else None


def spelling(authority: str) -> str:
    """As an entry of the list. Empty if it is no plain host."""
    if not (parsed := parse(authority)):
        return ""
    host, port = parsed
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def covers(allow: Iterable[str], authority: str) -> bool:
    entries = list(allow)
    return any(listing(entries, *endpoint) for endpoint in _endpoints(authority))


def on_request(host: str) -> Literal["exact", "wildcard"]:
    """How a person's yes covers a host. They saw a name, and not the private address that it may lead to."""
    is_address = ":" in host or _NUMBER.fullmatch(host.rpartition(".")[2])
    return "exact" if is_address or host == "localhost" else "wildcard"


def shared(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    """What both lists allow. An entry that the other list covers whole keeps its spelling."""
    limits = [limit for entry in theirs for limit in _endpoints(entry)]
    found: list[str] = []
    for entry in ours:
        wanted, allowed = _endpoints(entry), []
        for endpoint in wanted:
            if any(limit.covers(endpoint) for limit in limits):
                allowed.append(endpoint)
            else:
                allowed += filter(endpoint.covers, limits)
        found += [entry] if wanted and allowed == wanted else map(str, allowed)
    return tuple(dict.fromkeys(found))
