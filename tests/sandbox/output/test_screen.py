"""The oracle is pyte, a terminal emulator."""

import os
import subprocess
import sys
import threading
import tracemalloc
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.sandbox.output.collect import as_shown
from agentguard.sandbox.output.excerpt import Excerpt
from agentguard.sandbox.output.screen import Screen
from agentguard.sandbox.protocol import Outcome
from tests.support import need, populate, repository
from tests.sweeps import rounds

TOKEN = "ghp_" + "a1B2c3" * 6


def drawn(data, step=1 << 16, limit=1 << 20):
    screen = Screen(Excerpt(limit), lambda row: [])
    for start in range(0, len(data), step):
        screen.add(data[start : start + step])
    return screen.finish().value()


def lines(text):
    return "\n".join(line.expandtabs().rstrip() for line in text.split("\n")).rstrip()


def on_terminal(data):
    screen = pyte.Screen(400, data.count(b"\n") + 1)
    pyte.ByteStream(screen).feed(data.replace(b"\n", b"\r\n"))  # as the terminal's driver does
    return lines("\n".join(screen.display))


PIECES = [
    *("a", "warning", "50% ██▌ ", "é", "   ", "\n", "\n", "\r", "\r", "\r\n", "\b", "\b\b\b"),
    *(f"\x1b[{code}" for code in ("A", "2A", "F", "3C", "D", "4D", "G", "5G", "K", "0K", "1K", "2K", "J")),
    *("\x1b[1;31m", "\x1b[m", "\x1b[?25l", "\x1b]0;title\a", "\x1b(B", "x\n\x1b[A\x1b[B"),
]


@settings(max_examples=rounds(400))
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from([1, 3, 1000]))
def test_it_shows_what_a_terminal_shows_however_the_bytes_arrive(pieces, step):
    data = "".join(pieces).encode()
    assert lines(drawn(data, step).decode()) == on_terminal(data)


@pytest.mark.parametrize(
    "text",
    [
        "abcdefghij\r下载完成",
        "下载完成 10%\rdownload",
        "a\tb\rxyz",
        "abcdefghijkl\rx\ty",
        "a\tb\n\x1b[A\x1b[9GX",
        "step \x1b7one\x1b8two",
        "one\ntwo\n\x1bMTWO",
        "one\ntwo\n\x1b[2A1\x1b[E2",
    ],
)
@pytest.mark.parametrize("step", [1, 1000])
def test_columns_are_counted_as_a_terminal_counts_them(text, step):
    assert lines(drawn(text.encode(), step).decode()) == on_terminal(text.encode())


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"a\tb  \r\n\x1b[31m\tc\x1b[m \r\n", b"a\tb  \n\tc \n"),
        (b"a long frame\r            \rdone\n", b"done\n"),
        (b"error\x1b[2J\x1b[3J\x1b[Hagain", b"error\nagain"),
        (b"\x1b]8;;http://example.org\x1b\\link\x1b]8;;\x1b\\", b"link"),
        (b"\x1b]never ended\nnext", b"never ended\nnext"),
        (b"\x1b[1m\xff\xfe caf\xe9", b"\xff\xfe caf\xe9"),
        (b"a\rb\0c\rd\x1b[m", b"b\0c\rd\x1b[m"),
        (b"\x1b[m" + b"x" * 20_000 + b"\ty\n", b"x" * 20_000 + b"\ty\n"),
        (b"a\x1b[" + b"9" * 5000 + b"Ab", b"ab"),
    ],
    ids=range(9),
)
def test_what_is_kept_exactly(data, shown):
    assert drawn(data) == shown


def test_bars_are_redrawn_in_place_after_the_middle_was_cut():
    frames = b"".join(b"\x1b[20A" + b"\x1b[2Kbar at %d\n" % step * 20 for step in range(100))
    shown = drawn(b"line\n" * 100_000 + b"bar\n" * 20 + frames, limit=600)
    assert shown.endswith(b"line\n" + b"bar at 99\n" * 20)
    assert b"[... %d bytes left out ...]" % (500_200 - 600) in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", [b"\x1b[mx" * 99, b"\x1b[999999Cx", b"x" * 999 + b"\n\x1b[999A", b"\x1b]0;" + b"x" * 999]
)
def test_memory_stays_flat(unit):
    screen, chunk = Screen(Excerpt(1000), lambda row: []), unit * min(100, 20_000 // len(unit))
    tracemalloc.start()
    for _ in range(200):
        screen.add(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def printed(argv, folder, **variables):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": 120, "check": True}
    return subprocess.run(argv, cwd=folder, env=os.environ | variables, **options).stdout


def tqdm_bars(folder):
    code = """from tqdm import tqdm
for outer in tqdm(range(3), mininterval=0):
    for inner in tqdm(range(20), mininterval=0, leave=False, desc="inner"): pass
    tqdm.write(f"warning {outer}")"""
    return printed([sys.executable, "-uc", code], folder)


def pip_bar(folder):
    with zipfile.ZipFile(folder / "demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr("data", bytes(5_000_000))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/demo-1-py3-none-any.whl"
        argv = [sys.executable, "-m", "pip", "--isolated", "download", "--no-index", "-d", "out", address]
        return printed([*argv, "--no-cache-dir"], folder, FORCE_COLOR="1", TERM="xterm", no_proxy="*")


def git_clone(folder):
    repository(folder, {f"{number}.txt": str(number) for number in range(150)})
    return printed(["git", "clone", "--progress", "--no-local", ".", "copy"], folder)


def cargo_build(folder):
    need("cargo")
    manifest = '[package]\nname = "demo"\nversion = "0.1.0"\n'
    populate(folder, {"Cargo.toml": manifest, "src/main.rs": "fn main() { let unused = 1; }"})
    bar = {"CARGO_TERM_PROGRESS_WHEN": "always", "CARGO_TERM_PROGRESS_WIDTH": "80"}
    return printed(["cargo", "check", "--offline", "--color=always"], folder, **bar)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("program", [tqdm_bars, pip_bar, git_clone, cargo_build])
def test_real_programs_look_as_on_a_terminal(program, ws):
    data = program(ws)
    assert b"\r" in data or b"\x1b" in data
    assert lines(drawn(data).decode()) == on_terminal(data) != ""


FRAMES = """
for step in range(40_000):
    print(f"\\r\\x1b[32m{step} of 40000\\x1b[0m", end="")
    if step == 20_000:
        print("\\r\\x1b[KWARNING: disk is slow")
"""


def test_a_warning_among_progress_frames_reaches_the_model(box):
    result = box.python(FRAMES)
    assert ">\nWARNING: disk is slow\n39999 of 40000\n</untrusted" in result.output
    assert "overwrote" in result.output and "cut in the middle" not in result.output
    assert result.data["stdout"].startswith("\r\x1b[32m0 of 40000\x1b[0m\r")
    assert result.data["truncated"] and "WARNING" not in result.data["stdout"]


def test_plain_lines_before_the_first_control_can_be_redrawn(box):
    code = r"import os, time; os.write(2, b'a\nb\n\xc3'); time.sleep(.1); os.write(2, b'\xa9\b\x1b[AB\nE')"
    assert "[stderr]\na\nB\nE\n</untrusted" in box.python(code).output


def test_coloured_output_names_the_workspace_and_not_its_mirror(box, ws):
    result = box.python("import os; print('\\x1b[1m' + os.getcwd())")
    assert f">\n{ws}\n<" in result.output and "overwrote" not in result.output


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["{0}\x1b[31m{1}", "{0}x\b{1}", "{0}{1}\rok", "{0}{1}\x1b[20D\x1b[K"])
@pytest.mark.parametrize("secret", [TOKEN, "k9Xw2" * 8], ids=["format", "known"])
def test_a_secret_that_cleaning_joins_or_breaks_is_masked(make_box, ws, form, secret):
    populate(ws, {".env": f"API_KEY={secret}\n", "log": form.format(secret[:9], secret[9:])})
    output = make_box().run("cat log").output
    assert secret[4:16] not in output
    assert "[REDACTED:agentguard]" in output or "*" * 20 in output


def test_the_output_of_any_other_backend_is_cleaned_too():
    shown = as_shown(Outcome(0, b"1%\r2%\n", b"\x1b[31mno", truncated=True), lambda row: [])
    assert shown == (b"2%\n", b"no", True, True)
