import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.base import text


@pytest.mark.parametrize(
    ("data", "content", "name"),
    [
        (b"", "", "utf-8"),
        ("naïve\n".encode(), "naïve\n", "utf-8"),
        (codecs.BOM_UTF8 + b"a\n", "a\n", "utf-8"),
        (codecs.BOM_UTF16_LE + "日本\n".encode("utf-16-le"), "日本\n", "utf-16-le"),
        (codecs.BOM_UTF16_BE + "hé\n".encode("utf-16-be"), "hé\n", "utf-16-be"),
        (codecs.BOM_UTF32_LE + "hé\n".encode("utf-32-le"), "hé\n", "utf-32-le"),
        (b"caf\xe9 \x93x\x94\n", "caf\udce9 \udc93x\udc94\n", "unknown"),
        (b"gr\xf6\xdfe\n", "gr\udcf6\udcdfe\n", "unknown"),
        ("é é ".encode() + b"\xe9", "é é \udce9", "unknown"),
        ("# coding: koi8-r\nжд".encode("koi8-r"), "# coding: koi8-r\nжд", "koi8-r"),
        ('<?xml encoding="Shift_JIS"?>表'.encode("sjis"), '<?xml encoding="Shift_JIS"?>表', "shift_jis"),
        (b"# coding: latin-1\n", "# coding: latin-1\n", "iso8859-1"),
        (b"# coding: utf-7\n+AGE-", "# coding: utf-7\n+AGE-", "utf-8"),
        (b"open(f, encoding='latin-1')\n", "open(f, encoding='latin-1')\n", "utf-8"),
        ("x = мир".encode("cp1251"), "x = \udcec\udce8\udcf0", "unknown"),
    ],
)
def test_text_is_recognised(data, content, name):
    decoded, encoding = text.decode(data)
    assert (decoded, encoding.name) == (content, name)


@pytest.mark.parametrize(
    "data", [b"\0" * 64, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\x01\0\x02\0\x03\0\x04\0", b"\xff\xfea\0b"]
)
def test_binaries_are_not_text(data):
    assert text.decode(data) is None


@given(
    st.sampled_from(
        [b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"# coding: cp932\n", b"# coding: big5\n"]
    ),
    st.lists(st.binary(max_size=4) | st.sampled_from([b"a\0", b"\x87\x90", b"\0\xd8", b"\xc3\xa9"])),
)
def test_whatever_decodes_encodes_to_the_same_bytes(start, pieces):
    data = start + b"".join(pieces)
    if decoded := text.decode(data):
        assert decoded[1].encode(decoded[0]) == data
    else:
        assert b"\0" in data or start in (b"\xff\xfe", b"\xfe\xff")
