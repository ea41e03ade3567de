import hashlib
import io

import pytest
from PIL import Image

from agentguard import Result
from agentguard.tools.pictures import MOST_BYTES
from tests.support import logged, populate


def picture(kind, size=(30, 20), mode="RGB", **options):
    file = io.BytesIO()
    Image.new(mode, size).save(file, kind, **options)
    return file.getvalue()


@pytest.fixture
def read(guard, ws):
    guard.take_pictures()

    def read(content, path="file.png"):
        populate(ws, {path: content})
        return guard.call("read_file", {"path": path})

    return read


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("png", {}),
        ("gif", {}),
        ("jpeg", {}),
        ("jpeg", {"progressive": True, "comment": b"\xff\xc0" * 30_000}),
        ("webp", {}),
        ("webp", {"lossless": True}),
        ("webp", {"mode": "RGBA"}),
    ],
)
def test_the_content_gives_the_type_and_size(read, guard, kind, options):
    content = picture(kind, **options)
    result = read(content)
    assert (result.picture.media_type, result.picture.content) == (f"image/{kind}", content)
    assert "30 x 20" in result.output
    [entry] = logged(guard, "tool_completed")
    assert entry["reads"] == [{"path": "file.png", "hash": hashlib.sha256(content).hexdigest()}]


@pytest.mark.parametrize(
    "content",
    [b"GIF89a is a format\n", b"\0\1\2", picture("png")[:18], picture("jpeg")[:30], picture("bmp")],
    ids=["text", "binary", "cut png", "cut jpeg", "bmp"],
)
def test_other_files_are_no_pictures_whatever_their_name(read, content):
    result = read(content)
    assert (type(result), result.status) == (Result, "ok") and "picture" not in result.output


@pytest.mark.parametrize(
    ("side", "length", "shown"),
    [(8000, MOST_BYTES, True), (8001, 0, False), (1, MOST_BYTES + 1, False), (1, 5_000_000, False)],
)
def test_past_a_limit_the_limit_is_stated(read, side, length, shown):
    result = read(picture("png", (1, side)).ljust(length, b"\0"))
    assert hasattr(result, "picture") == shown
    assert ("3,500,000 bytes and 8,000 pixels" in result.output) != shown


def test_a_hidden_picture_is_refused(read):
    result = read(picture("png"), ".ssh/key.png")
    assert (type(result), result.error.code) == (Result, "hidden_path")


def test_a_front_end_that_did_not_ask_gets_none(guard, ws):
    populate(ws, {"a.png": picture("png")})
    result = guard.call("read_file", {"path": "a.png"})
    assert type(result) is Result and "binary file" in result.output
