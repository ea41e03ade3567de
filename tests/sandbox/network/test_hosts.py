"""Decisions only: no test here looks up a name or opens a connection."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.core.policy.hosts import listing, on_request, parse
from agentguard.sandbox.network.addresses import bypasses, is_public

ALLOW = ("Example.org:443", "*.files.example:443", "plain.example", "[::1]:8080", "10.0.0.5:80")


@pytest.mark.parametrize(
    ("authority", "expected"),
    [
        ("example.org:443", "exact"),
        ("EXAMPLE.ORG.:443", "exact"),
        ("example.org:80", None),
        ("www.example.org:443", None),
        ("example.org.other.example:443", None),
        ("a.files.example:443", "wildcard"),
        ("a.b.files.example.:443", "wildcard"),
        ("files.example:443", None),
        ("myfiles.example:443", None),
        ("plain.example:80", "exact"),
        ("plain.example:443", "exact"),
        ("plain.example:22", None),
        ("[0:0::1]:8080", "exact"),
        ("[::ffff:10.0.0.5]:80", "exact"),
        ("10.0.0.50:80", None),
    ],
)
def test_the_list_covers_exactly_what_it_names(authority, expected):
    assert listing(ALLOW, *parse(authority)) == expected


@pytest.mark.parametrize(
    "authority",
    [
        *("2130706433", "0x7f000001", "0x7f.1", "127.1", "0177.0.0.1", "127.0.0.01", "1.2.3.4.5", "a.0x"),
        *(
            "",
            ".",
            "a..b",
            "a.org..",
            ".a.org",
            "user@a.org",
            "a.org/x",
            "a.org\n",
            "a b",
            "a.org%00",
            "a" * 64,
        ),
        *("a.org:0", "a.org:65536", "a.org:", "a.org:+1", "::1", "[fe80::1%lo]", "[1.2.3.4]", "\u212a.org"),
    ],
)
def test_a_spelling_that_could_be_read_two_ways_is_no_host(authority):
    assert parse(authority) is None


@given(st.text("0123456789abcdefx.:[]-_A", max_size=20))
def test_a_parsed_host_is_in_its_one_spelling(text):
    if found := parse(text):
        assert parse(f"[{found[0]}]" if ":" in found[0] else found[0]) == (found[0], None)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
        *("169.254.1.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0", "fc00::1", "fec0::1"),
        *(
            "ff0e::1",
            "::ffff:127.0.0.1",
            "::ffff:a9fe:101",
            "::10.0.0.1",
            "64:ff9b::10.0.0.1",
            "64:ff9b:1::1",
        ),
        *("2002:7f00:1::", "2001:0:1::1"),
    ],
)
def test_inner_addresses_are_not_public_however_wrapped(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["11.1.1.1", "2a00::1", "::ffff:11.1.1.1", "64:ff9b::11.1.1.1"])
def test_ordinary_addresses_are_public(address):
    assert is_public(address)


@pytest.mark.parametrize(
    ("no_proxy", "host", "expected"),
    [
        ("", "a.example", False),
        ("", "127.0.0.1", True),
        ("*", "a.example", True),
        ("b.test, .Example", "a.example", True),
        ("a.example", "aa.example", False),
        ("a.example:80", "a.example", False),
        ("a.example:443", "x.a.example", True),
        ("10.0.0.0/8", "10.2.3.4", True),
        ("10.0.0.0/8", "11.2.3.4", False),
    ],
)
def test_no_proxy_is_read_as_other_clients_read_it(no_proxy, host, expected):
    assert bypasses(no_proxy, host, 443) is expected


def test_a_yes_to_a_name_does_not_cover_a_private_address_behind_it():
    asked = ("packages.example.org", "10.example.org", "127.0.0.1", "::1", "localhost")
    assert list(map(on_request, asked)) == ["wildcard", "wildcard", "exact", "exact", "exact"]
