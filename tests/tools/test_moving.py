import os

import pytest

from tests.support import populate, snapshot


def move(guard, source, destination):
    return guard.call("move_file", {"source": source, "destination": destination})


def delete(guard, path, **more):
    return guard.call("delete_file", {"path": path, **more})


def approve(guard):
    assert guard.approve(guard.status().digest).status == "ok"


def test_a_folder_moves_with_its_modes_links_and_staged_files(guard, ws):
    populate(ws, {"d/run.sh": "x", "d/sub/a.bin": b"\0\xff"})
    (ws / "d/run.sh").chmod(0o750)
    (ws / "d/empty").mkdir(0o700)
    (ws / "d/link").symlink_to("run.sh")
    before = snapshot(ws / "d")
    guard.call("write_file", {"path": "d/new", "content": "staged"})
    assert move(guard, "d", "far/e").data == {"source": "d", "destination": "far/e", "files": 4}
    assert snapshot(ws / "d") == before
    approve(guard)
    after = snapshot(ws / "far/e")
    assert after.pop("new")[1] == b"staged"
    assert after == before
    assert os.listdir(ws) == ["far"]


def test_moving_there_and_back_leaves_no_plan(guard, ws):
    populate(ws, {"d/a": "a"})
    assert move(guard, "d", "e").status == "pending"
    move(guard, "e", "d")
    assert guard.status() is None


def test_a_link_is_moved_and_deleted_as_itself(guard, ws, tmp_path):
    populate(tmp_path, {"decoy/a": "a", "ws/d/b": "b"})
    (ws / "out").symlink_to(tmp_path / "decoy")
    (ws / "in").symlink_to("d")
    move(guard, "in", "moved")
    delete(guard, "out/", recursive=True)
    approve(guard)
    assert sorted(snapshot(ws)) == ["d", "d/b", "moved"]
    assert os.readlink(ws / "moved") == "d"
    assert (tmp_path / "decoy/a").exists()


def test_a_file_can_give_way_to_a_folder(guard, ws):
    populate(ws, {"a": "file"})
    move(guard, "a", "b")
    move(guard, "b", "a/b")
    approve(guard)
    assert (ws / "a/b").read_text() == "file"


@pytest.mark.parametrize(
    ("source", "destination", "code", "says"),
    [
        ("a", "d/b", "already_exists", "delete it first"),
        ("a", "d", "already_exists", "d/a"),
        ("a", "new/", "invalid_arguments", "new/a"),
        ("a", "a", "invalid_arguments", "itself"),
        ("d", "d/inner", "invalid_arguments", "itself"),
        (".", "x", "invalid_arguments", "workspace itself"),
        ("d", "/".join(["x"] * 129), "invalid_arguments", "folders deep"),
        ("gone", "x", "not_found", "gone"),
        ("a", "d/b/c", "not_a_folder", "d/b"),
        ("a", ".env", "hidden_path", ".env"),
        ("keys/.env", "plain", "hidden_path", ".env"),
        ("keys", "open", "hidden_path", "one by one"),
        ("pipes", "x", "not_a_file", "special file"),
    ],
)
def test_a_refused_move_stages_nothing(guard, ws, source, destination, code, says):
    populate(ws, {"a": "a", "d/b": "b", "keys/.env": "A=1", "keys/c": "c", "pipes/e": ""})
    os.mkfifo(ws / "pipes/pipe")
    result = move(guard, source, destination)
    assert result.error.code == code
    assert says in result.output
    assert guard.status() is None


def test_a_move_cannot_uncover_what_is_hidden_by_its_place(make_guard, ws):
    populate(ws, {"config/prod/db.yml": "decoy"})
    assert move(make_guard(plan="unguarded"), "config", "open").status == "pending"
    guard = make_guard('[paths]\nhidden = ["config/prod/*.yml"]')
    assert move(guard, "config", "open").error.code == "hidden_path"


def test_a_folder_with_files_needs_recursive(guard, ws):
    populate(ws, {"d/sub/a": "a", "keep": ""})
    (ws / "empty").mkdir()
    assert delete(guard, "d").error.code == "not_empty"
    assert delete(guard, ".", recursive=True).status == "invalid"
    assert delete(guard, "d", recursive=True).data == {"path": "d", "files": 1}
    assert delete(guard, "empty").status == "pending"
    assert "deleted in the plan" in guard.call("read_file", {"path": "d/sub/a"}).output
    approve(guard)
    assert os.listdir(ws) == ["keep"]


def test_deleting_a_folder_spares_its_hidden_files_and_does_not_name_them(guard, ws):
    populate(ws, {"d/.env": "A=1", "d/a": "a"})
    result = delete(guard, "d", recursive=True)
    assert "stays" in result.output
    assert ".env" not in str(result)
    assert delete(guard, "d", recursive=True).error.code == "hidden_path"
    approve(guard)
    assert os.listdir(ws / "d") == [".env"]


def test_a_protected_file_is_not_moved_or_deleted_with_its_folder(make_guard, ws):
    populate(ws, {"d/LICENSE": "x"})
    guard = make_guard('[paths]\nprotected = ["d/LICENSE"]')
    for result in (move(guard, "d", "e"), delete(guard, "d", recursive=True)):
        assert result.error.code == "protected_path"
