"""Which hosts and addresses a command may reach. Decisions only: nothing here looks up or connects."""

import ipaddress
import re
from collections.abc import Iterable
from typing import Literal

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::([0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
# IPv6 ranges whose last 32 bits are an IPv4 address: mapped, compatible, NAT64.
_EMBEDDING = [ipaddress.IPv6Network(block) for block in ("::ffff:0:0/96", "::/96", "64:ff9b::/96")]
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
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


def listing(allow: Iterable[str], host: str, port: int) -> Literal["exact", "wildcard"] | None:
    """How the list covers a host from `parse`. An entry with no port stands for 80 and 443."""
    found: Literal["wildcard"] | None = None
    for entry in allow:
        listed = parse(entry.removeprefix("*."))
        if listed is None or port not in (_WEB_PORTS if listed[1] is None else (listed[1],)):
            continue
        if not entry.startswith("*."):
            if host == listed[0]:
                return "exact"
        elif host.endswith("." + listed[0]):
            found = "wildcard"
    return found


def on_request(host: str) -> Literal["exact", "wildcard"]:
    """How a person's yes covers a host. They saw a name, and not the private address that it may lead to."""
    is_address = ":" in host or _NUMBER.fullmatch(host.rpartition(".")[2])
    return "exact" if is_address or host == "localhost" else "wildcard"


def is_public(text: str) -> bool:
    """False for loopback, private, link-local, multicast and reserved addresses, however they are wrapped."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        if any(address in block for block in _EMBEDDING):
            address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
        elif address.sixtofour:
            address = address.sixtofour
        elif address not in _GLOBAL_UNICAST or address.teredo:
            return False
    return address.is_global and not address.is_multicast


def bypasses(no_proxy: str, host: str, port: int) -> bool:
    """Whether to go round an upstream proxy: `NO_PROXY` names the host, or it is this machine."""
    if _within(host, "127.0.0.0/8") or host in ("localhost", "::1"):
        return True
    for entry in no_proxy.replace(",", " ").split():
        if entry == "*" or _within(host, entry):
            return True
        listed = parse(entry.lstrip("*."))
        if listed and listed[1] in (None, port) and f".{host}".endswith(f".{listed[0]}"):
            return True
    return False


def _within(host: str, block: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(block, strict=False)
    except ValueError:
        return False
