"""Which addresses are public, and which go round an upstream proxy. Nothing here looks up or connects."""

import ipaddress

from agentguard.core.policy.hosts import parse

# IPv6 ranges whose last 32 bits are an IPv4 address: mapped, compatible, NAT64.
_EMBEDDING = [ipaddress.IPv6Network(block) for block in ("::ffff:0:0/96", "::/96", "64:ff9b::/96")]
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")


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
