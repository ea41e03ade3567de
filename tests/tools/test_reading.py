import os
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentguard import Guard
from agentguard.core.log.mask import MASK
from agentguard.tools import source
from agentguard.tools.pages import LINE_CHARS, PAGE_CHARS
from tests.support import populate
from tests.sweeps import rounds

TOKEN = "ghp_" + "a1B2c3" * 6


def read(guard, path, **more):
    return guard.call("read_file", {"path": path, **more})


def test_lines_are_numbered_and_data_holds_the_bare_text(guard, ws):
    populate(ws, {"a.go": "func f() {\r\n\treturn 1\r\n}"})
    result = read(guard, "a.go")
    assert "1|func f() {\n2|\treturn 1\n3|}" in result.output
    assert result.data == {
        "path": "a.go",
        "text": "func f() {\r\n\treturn 1\r\n}",
        "size": 24,
        "encoding": "utf-8",
        "total_lines": 3,
        "next_offset": None,
        "truncated": False,
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_any_encoding_with_a_bom_reads_as_text(guard, ws, encoding):
    populate(ws, {"notes.txt": "héllo\n".encode(encoding)})
    assert read(guard, "notes.txt").data["text"] == "héllo\n"


def test_only_line_ends_end_lines(guard, ws):
    populate(ws, {"a": "one\f\u2028\x85\rstill\ntwo\n", "mac": "one\rtwo\r"})
    assert [read(guard, name, offset=2).data["text"] for name in ("a", "mac")] == ["two\n", "two\r"]


def test_a_binary_is_described_and_an_empty_file_said_to_be(guard, ws):
    populate(ws, {"a.png": b"\x89PNG\0\0\0IHDR", "empty": ""})
    result = read(guard, "a.png")
    assert "binary file of 11 bytes" in result.output
    assert "IHDR" not in result.output
    assert (result.status, result.data["text"], result.data["encoding"]) == ("ok", "", None)
    assert "empty is empty" in read(guard, "empty").output


def test_a_cut_is_marked_with_where_to_go_on(guard, ws):
    populate(ws, {"long": "x\n" * 3000, "wide": ("y" * 999 + "\n") * 200, "one": "z" * 50_000 + "\nend\n"})
    assert "offset 2001" in read(guard, "long").output
    wide = read(guard, "wide").data
    assert (len(wide["text"]), wide["next_offset"], wide["truncated"]) == (PAGE_CHARS, 65, True)
    one = read(guard, "one")
    assert one.data["text"] == "z" * LINE_CHARS + "\nend\n"
    assert one.data["truncated"]
    assert "z [line clipped]\n2|end" in one.output


@pytest.mark.parametrize("streamed", [False, True])
@settings(suppress_health_check=list(HealthCheck), max_examples=rounds(30))
@given(st.text("aé\n", min_size=1, max_size=60), st.integers(1, 5), st.sampled_from(["utf-8", "utf-16"]))
def test_pages_add_up_to_the_file(guard, ws, monkeypatch, streamed, content, limit, encoding):
    if streamed:
        monkeypatch.setattr(source, "WHOLE_BYTES", 0)
        monkeypatch.setattr(source, "_CHUNK", 5)
    content = "start" + content + "\n" * 150 + content
    populate(ws, {"a": content.encode(encoding)})
    pages, offset = [], 1
    while offset:
        data = read(guard, "a", offset=offset, limit=limit * 11).data
        pages.append(data["text"])
        offset = data["next_offset"]
    assert "".join(pages) == content


@pytest.mark.sweep(1)
@pytest.mark.parametrize("line", [b"x" * 63 + b"\n", b"x" * 64])
def test_a_page_of_a_huge_file_costs_a_page_of_memory(guard, ws, line):
    with open(ws / "huge", "wb") as file:
        for _ in range(64):
            file.write(line * (1 << 14))
        file.write(b"\nlast\n")
    last = (line.count(b"\n") << 20) + 2
    read(guard, "huge", limit=1)
    tracemalloc.start()
    pages = read(guard, "huge").data, read(guard, "huge", offset=last).data
    found = guard.call("search_files", {"pattern": "^last"}).data["matches"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pages[0]["truncated"]
    assert pages[1]["text"] == "last\n"
    assert [match["line"] for match in found] == [last]
    assert peak < 12 << 20


def test_no_cut_lets_a_part_of_a_secret_through(guard, ws):
    body = "".join(f"{'Qx7' * 20}{n:04}\n" for n in range(30))
    key = f"-----BEGIN {'PRIVATE'} KEY-----\n{body}-----END PRIVATE KEY-----\n"
    populate(ws, {"notes.txt": key, "wide": "-" * (LINE_CHARS - 20) + TOKEN + "-" * 9000})
    middle, wide = read(guard, "notes.txt", offset=10, limit=3), read(guard, "wide")
    assert middle.data["text"] == f"{MASK}\n" * 3
    assert "Qx7" not in str(middle)
    assert "---[" in wide.output  # the cut falls in the mask
    assert "a1B2" not in str(wide)


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        ({"path": "scr/mian.py"}, "not_found", "did you mean src/main.py?"),
        ({"path": "cafè.txt"}, "not_found", "did you mean café.txt?"),
        ({"path": "src/main.py/x"}, "not_found", "does not exist"),
        ({"path": "src"}, "not_a_file", "list_files"),
        ({"path": "pipe"}, "not_a_file", "special file"),
        ({"path": "a\0b"}, "invalid_arguments", "NUL"),
        ({"path": "src/main.py", "offset": 0}, "invalid_arguments", "offset"),
        ({"path": "src/main.py", "offset": 3}, "invalid_arguments", "it has 2 lines"),
        ({"path": "src/main.py", "offset": 2**63 - 1}, "invalid_arguments", "it has 2 lines"),
        ({"path": ".env"}, "hidden_path", "hidden"),
    ],
)
def test_a_refusal_names_its_cause(guard, ws, arguments, code, says):
    populate(ws, {"src/main.py": "a\nb\n", "café.txt": "", ".env": "A=1"})
    os.mkfifo(ws / "pipe")
    result = guard.call("read_file", arguments)
    assert result.error.code == code
    assert says in result.output


def test_a_hidden_name_is_never_suggested(guard, ws):
    populate(ws, {".env": "A=1", ".envy": ""})
    assert "did you mean .envy?" in read(guard, ".envv").output
    (ws / ".envy").unlink()
    assert "did you mean" not in read(guard, ".envv").output


def test_a_root_that_is_a_link_works_in_both_spellings(ws, tmp_path):
    populate(ws, {"a.txt": "a"})
    (tmp_path / "link").symlink_to(ws)
    with Guard(tmp_path / "link") as guard:
        for root in (tmp_path / "link", ws):
            assert read(guard, f"{root}/a.txt").data["text"] == "a"


def test_relative_paths_start_at_the_workspace(make_guard, ws, tmp_path, monkeypatch):
    populate(tmp_path, {"ws/src/a.py": "inside", "elsewhere/src/a.py": "decoy"})
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert read(make_guard(), "src/a.py").data["text"] == "inside"


def test_no_tool_follows_a_link_that_leads_outside(guard, ws, tmp_path):
    populate(tmp_path, {"outside/note.txt": "decoy"})
    (ws / "note").symlink_to("../outside/note.txt")
    (ws / "folder").symlink_to("../outside")
    assert (ws / "note").read_text() == "decoy"
    result = read(guard, "note")
    assert result.error.code == "outside_workspace"
    assert "link" in result.error.message
    assert guard.call("list_files").data["entries"] == [
        {"path": "folder", "type": "link"},
        {"path": "note", "type": "link"},
    ]
    assert guard.call("search_files", {"pattern": "decoy"}).data["matches"] == []
    for tool, arguments in [
        ("list_files", {"path": "folder"}),
        ("search_files", {"pattern": "d", "path": "folder"}),
        ("write_file", {"path": "note", "content": ""}),
        ("edit_file", {"path": "note", "old": "d", "new": "e"}),
        ("delete_file", {"path": "folder/note.txt"}),
        ("move_file", {"source": "folder/note.txt", "destination": "x"}),
        ("move_file", {"source": "note", "destination": "folder/x"}),
    ]:
        assert guard.call(tool, arguments).error.code == "outside_workspace"


def test_a_tilde_is_expanded_and_then_confined(make_guard, ws, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", "~/state")
    monkeypatch.chdir(ws)
    guard = make_guard()
    assert guard.call("write_file", {"path": "~/x.txt", "content": ""}).error.code == "outside_workspace"
    guard.approve(guard.call("write_file", {"path": "~/ws/x.txt", "content": ""}).plan.digest)
    assert os.listdir(ws) == ["x.txt"]
    assert (tmp_path / "state").is_dir()
