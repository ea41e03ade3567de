import os
import threading
from pathlib import Path

import pytest

from agentguard import Guard, GuardError
from agentguard.core.files.root import Root
from agentguard.errors import Failed
from tests.support import (
    PYTHON,
    approve,
    eventually,
    git,
    populate,
    repository,
    script,
    session_of,
    snapshot,
    write,
)

LINES = "".join(f"line {number}\n" for number in range(20))


def edit(guard, path, old, new):
    return guard.call("edit_file", {"path": path, "old": old, "new": new})


def paths(plan):
    return [change.path for change in plan.changes] if plan else []


def test_the_digest_covers_path_content_mode_and_the_old_side(ws, make_guard):
    def digest(name, code):
        return script(make_guard(PYTHON, plan=name), code).plan.digest

    populate(ws, {"a": "old"})
    same = "open('a', 'w').write('new')"
    others = [
        f"{same}; import os; os.chmod('a', 0o755)",
        same.replace("new", "other"),
        same.replace("'a'", "'b'"),
    ]
    digests = [digest(f"p{number}", code) for number, code in enumerate([same, *others])]
    assert digest("again", same) == digests[0]
    populate(ws, {"a": "older"})
    assert len({*digests, digest("later", same)}) == 5


def test_a_digest_that_is_out_of_date_or_short_applies_nothing(ws, guard):
    seen = write(guard, "a", "reviewed").plan.digest
    current = write(guard, "b", "not reviewed").plan.digest
    assert guard.approve(seen).error.code == "stale_digest"
    assert [guard.approve(it).status for it in (current[:11], "", None)] == ["invalid"] * 3
    assert not snapshot(ws)
    assert guard.approve(current[:12]).status == "ok"
    assert guard.approve(current).status == "conflict"


@pytest.mark.parametrize("person", ["edits", "deletes", "chmods", "creates", "fills the folder"])
def test_any_change_by_the_person_is_a_conflict_and_nothing_is_written(ws, guard, person):
    populate(ws, {"a": "old", "untouched": "old", "gone/x": ""})
    for name in ("a", "untouched", "new"):
        write(guard, name, "agent")
    guard.call("delete_file", {"path": "gone", "recursive": True})
    path, act = {
        "edits": ("a", lambda: (ws / "a").write_text("own")),
        "deletes": ("a", (ws / "a").unlink),
        "chmods": ("a", lambda: (ws / "a").chmod(0o700)),
        "creates": ("new", lambda: (ws / "new").write_text("own")),
        "fills the folder": ("gone", (ws / "gone/y").touch),
    }[person]
    for _ in range(6):  # long enough for the watch to start
        assert not guard.call("list_files").plan.conflicts
    act()
    before = snapshot(ws)
    assert guard.status().conflicts == [path]
    assert approve(guard).error.code == "changed_on_disk"
    first, second = guard.call("list_files"), guard.call("list_files")
    left = [] if person in ("chmods", "fills the folder") else [path]  # once it has refreshed itself
    assert first.plan.conflicts == second.plan.conflicts == guard.status().conflicts == left
    (notice,) = first.notices
    assert path in notice and not second.notices
    assert not left or approve(guard).error.code == "changed_on_disk"
    assert snapshot(ws) == before


def test_a_save_while_a_command_runs_is_a_conflict(ws, make_guard):
    populate(ws, {"a": "old"})
    guard = make_guard(f"{PYTHON}[sandbox]\nkeep_tmp = true")
    tmp = Path(session_of(guard).plan.folder, "sandbox/tmp")
    code = (
        "import os, time; text = open('a').read(); open('/tmp/read', 'w')\n"
        "while not os.path.exists('/tmp/saved'): time.sleep(0.01)\n"
        "open('a', 'w').write(text + '!')"
    )
    running = threading.Thread(target=script, args=(guard, code))
    running.start()
    eventually((tmp / "read").exists)
    assert guard.call("read_file", {"path": "a"}).status == "ok"
    (ws / "a").write_text("person")
    (tmp / "saved").touch()
    running.join()
    assert approve(guard).status == "conflict"
    assert guard.refresh().plan.conflicts == ["a"]
    assert (ws / "a").read_text() == "person"
    assert guard.call("discard_changes", {"path": "a"}).plan is None


def test_refresh_keeps_both_sides_work(ws, guard):
    populate(ws, {f"f{number}": LINES for number in range(30)})
    for number in range(30):
        edit(guard, f"f{number}", "line 2\n", "agent\n")
    (ws / "f7").write_text(LINES.replace("line 15\n", "person\n"))
    old = guard.status().digest
    assert guard.approve(old).status == "conflict"
    refreshed = guard.refresh().plan
    assert (refreshed.conflicts, refreshed.total) == ([], 30)
    assert guard.approve(old).error.code == "stale_digest"
    assert guard.approve(refreshed.digest).status == "ok"
    expected = LINES.replace("line 2\n", "agent\n")
    assert (ws / "f7").read_text() == expected.replace("line 15\n", "person\n")
    assert all((ws / f"f{number}").read_text() == expected for number in range(30) if number != 7)


def test_a_true_overlap_stays_a_conflict_until_one_side_is_dropped(ws, guard):
    populate(ws, {"a": LINES, "b": LINES})
    for name in "ab":
        edit(guard, name, "line 2\n", "agent\n")
    (ws / "a").write_text(LINES.replace("line 2\n", "person\n"))
    assert guard.refresh().plan.conflicts == ["a"]
    assert guard.reject(only="a").status == approve(guard).status == "ok"
    assert "person" in (ws / "a").read_text()
    assert "agent" in (ws / "b").read_text()


def test_refresh_copes_with_folders_that_the_person_changed(ws, guard):
    populate(ws, {"gone/x": "", "same": "old", "kept/x": ""})
    write(guard, "gone/new", "agent")
    write(guard, "same", "both")
    guard.call("delete_file", {"path": "kept", "recursive": True})
    (ws / "gone/x").unlink()
    (ws / "gone").rmdir()
    populate(ws, {"same": "both", "kept/own": ""})
    assert guard.refresh().plan.conflicts == []
    assert approve(guard).status == "ok"
    assert set(snapshot(ws)) == {"gone", "gone/new", "same", "kept", "kept/own"}


def test_only_applies_a_part_and_leaves_the_rest(ws, guard):
    populate(ws, {"old/a": "", "old/b": ""})
    write(guard, "docs/deep/a.md", "")
    write(guard, "docs/deep/a.py", "")
    guard.call("delete_file", {"path": "old", "recursive": True})
    assert approve(guard, only="*.rs").status == "invalid"
    assert paths(approve(guard, only=["*.md", "old/a"]).plan) == ["docs/deep/a.py", "old/b"]
    assert set(snapshot(ws)) == {"docs", "docs/deep", "docs/deep/a.md", "old", "old/b"}
    assert approve(guard, only="old/b").plan.total == 1
    assert not (ws / "old").exists()


def test_a_part_never_takes_along_a_change_that_was_not_selected(ws, guard):
    populate(ws, {"a": "precious"})
    guard.call("delete_file", {"path": "a"})
    write(guard, "a/b.md", "")
    assert "without the change to a" in approve(guard, only="*.md").error.message
    assert (ws / "a").read_text() == "precious"


def test_dropping_a_path_leaves_a_plan_that_applies(ws, guard):
    populate(ws, {"old/a": "", "old/b": ""})
    guard.call("delete_file", {"path": "old", "recursive": True})
    write(guard, "new/deep/a", "")
    for path in ("old/a", "new/deep/a"):
        assert guard.call("discard_changes", {"path": path}).status == "ok"
    assert approve(guard).data["paths"] == ["old/b"]
    assert set(snapshot(ws)) == {"old", "old/a"}


def test_a_rejection_reaches_the_agent_once_and_can_be_restored(ws, guard):
    digest = write(guard, "a/b", "work").plan.digest
    assert guard.reject("keep the old name").plan is None
    assert guard.call("list_files").notices == ["the person rejected your plan: keep the old name"]
    assert guard.call("list_files").notices == []
    write(guard, "a/b", "other work")
    assert guard.restore().error.code == "plan_overlaps"
    guard.call("discard_changes", {"path": "."})
    assert guard.restore().plan.digest == digest
    assert guard.restore().error.code == "nothing_to_restore"


def test_named_plans_are_independent(ws, make_guard):
    first, second = make_guard(plan="first"), make_guard(plan="second")
    write(first, "a", "1")
    write(second, "b", "2")
    assert second.call("read_file", {"path": "a"}).error.code == "not_found"
    assert first.plans() == ["first", "second"]
    approve(first)
    assert set(snapshot(ws)) == {"a"}
    assert paths(second.status()) == ["b"]


def test_apply_honours_the_protections_of_both_policies(ws, make_guard):
    write(make_guard(), "LICENSE", "changed")
    strict = make_guard('[paths]\nprotected = ["LICENSE"]')
    assert approve(strict).error.code == "protected_path"
    write(strict, "other", "")
    assert approve(make_guard()).error.code == "protected_path"
    assert not snapshot(ws)


def test_export_writes_the_view_without_hidden_files(ws, tmp_path, guard):
    populate(ws, {".env": "A=1", "a": "old", "b": "kept"})
    write(guard, "a", "new")
    assert guard.export(ws / "out").status == guard.export(tmp_path).status == "invalid"
    assert guard.export(tmp_path / "out").status == "ok"
    assert {name: it[1] for name, it in snapshot(tmp_path / "out").items()} == {"a": b"new", "b": b"kept"}


def test_undo_walks_back_and_can_itself_be_undone(ws, guard):
    trees = [snapshot(ws)]
    for text in ("one", "two", "three"):
        write(guard, "folder/a", text)
        approve(guard)
        trees.append(snapshot(ws))
    for tree in reversed(trees[:-1]):
        assert guard.undo().status == "ok"
        assert snapshot(ws) == tree
    assert guard.undo().error.code == "nothing_to_undo"
    for tree in trees[1:]:
        assert guard.undo(redo=True).status == "ok"
        assert snapshot(ws) == tree


def test_undo_touches_only_recorded_paths_and_refuses_over_newer_work(ws, guard):
    write(guard, "new/a", "agent")
    write(guard, "b", "agent")
    approve(guard)
    populate(ws, {"new/own": "person", "b": "person"})
    before = snapshot(ws)
    assert guard.undo().status == "conflict"
    assert snapshot(ws) == before
    populate(ws, {"b": "agent"})
    assert guard.undo().status == "ok"
    assert set(snapshot(ws)) == {"new", "new/own"}


def test_old_undo_data_is_pruned_and_what_is_kept_still_works(ws, make_guard):
    guard, other = make_guard("[undo]\nkeep = 2"), make_guard(plan="other")
    write(other, "b", "waiting")
    for number in range(6):
        write(guard, "a", f"version {number}")
        approve(guard)
    stored = {path.read_text() for path in Path(session_of(guard).workspace.blobs.folder).iterdir()}
    assert stored == {"version 3", "version 4", "version 5", "waiting"}
    assert [guard.undo().status for _ in range(3)] == ["ok", "ok", "failed"]
    assert (ws / "a").read_text() == "version 3"


def test_a_replaced_file_keeps_its_attributes(ws, guard):
    populate(ws, {"a": "old"})
    os.setxattr(ws / "a", "user.label", b"kept")
    if os.geteuid() == 0:
        os.chown(ws / "a", 1234, 1234)
    owner = (ws / "a").stat().st_uid
    write(guard, "a", "new")
    approve(guard)
    assert (os.getxattr(ws / "a", "user.label"), (ws / "a").stat().st_uid) == (b"kept", owner)


def test_many_files_apply_and_undo(ws, make_guard):
    populate(ws, {f"d{number % 5}/f{number}": "old" for number in range(100)})
    before, guard = snapshot(ws), make_guard(PYTHON)
    script(guard, "import glob\nfor name in glob.glob('*/*'): open(name, 'w').write(name)")
    assert approve(guard).status == "ok"
    assert all(path.read_text() == str(path.relative_to(ws)) for path in ws.glob("*/*"))
    assert guard.undo().status == "ok"
    assert snapshot(ws) == before


def test_a_protection_that_the_person_lifts_does_not_block_the_plan(ws, tmp_path, make_guard):
    policy = tmp_path / "policy.toml"
    policy.write_text('[paths]\nprotected = ["LICENSE"]')
    guard = make_guard(policy=policy)
    write(guard, "rejected", "")
    guard.reject()
    write(guard, "other", "")
    assert write(guard, "LICENSE", "new").error.code == "protected_path"
    policy.write_text("")
    write(guard, "LICENSE", "new")
    guard.restore()
    assert approve(guard).status == "ok"
    assert (ws / "LICENSE").read_text() == "new"


@pytest.mark.parametrize("command", ["git commit -am next", "git add a"])
def test_redo_never_points_git_at_objects_that_were_pruned(ws, guard, command):
    repository(ws, {"a": "old"})
    write(guard, "a", "new")
    guard.call("run_command", {"command": command})
    assert [approve(guard).status, guard.undo().status, guard.undo(redo=True).status] == ["ok"] * 3
    guard.undo()
    git(ws, "prune")
    refused = guard.undo(redo=True)
    assert (refused.status, ".git/index" in refused.output) == ("conflict", True)
    git(ws, "fsck")


def test_a_running_guard_follows_a_workspace_that_was_replaced(ws, tmp_path, guard):
    assert guard.status() is None
    ws.rename(tmp_path / "old")
    populate(ws, {"a": "fresh"})
    assert guard.call("read_file", {"path": "a"}).data["text"] == "fresh"
    write(guard, "b", "")
    approve(guard)
    assert (sorted(os.listdir(ws)), os.listdir(tmp_path / "old")) == (["a", "b"], [])


def test_a_new_folder_in_a_group_s_folder_is_the_group_s_too(ws, guard):
    ws.chmod(0o2775)
    write(guard, "new/deeper/a", "")
    approve(guard)
    assert (ws / "new/deeper").stat().st_mode & 0o2000
    assert guard.undo().status == "ok"


def test_what_cannot_be_read_stops_neither_export_nor_refresh(ws, tmp_path, guard, monkeypatch):
    populate(ws, {"database/rows": "", "locked": "old", "open": "1\n2\n3\n4\n"})
    write(guard, "locked", "new")
    write(guard, "open", "one\n2\n3\n4\n")
    populate(ws, {"open": "1\n2\n3\n4\n5\n"})
    (ws / "database").chmod(0o700)
    real_open = Root.open

    def refusing(root, path, *rest):  # no mode keeps root out
        if path in ("database", "locked"):
            raise PermissionError(13, "Permission denied", path)
        return real_open(root, path, *rest)

    monkeypatch.setattr(Root, "open", refusing)
    assert guard.export(tmp_path / "out").status == "ok"
    result = guard.refresh()
    assert (result.data["paths"], result.plan.conflicts) == (["open"], ["locked"])


def test_a_refresh_that_cannot_be_logged_does_not_happen(ws, guard, monkeypatch):
    populate(ws, {"a": "1\n2\n3\n4\n"})
    digest = write(guard, "a", "one\n2\n3\n4\n").plan.digest
    populate(ws, {"a": "1\n2\n3\n4\n5\n"})

    def unwritable(*_, **__):
        raise Failed("log_unwritable", "the disk is full")

    monkeypatch.setattr(guard._session.log, "append", unwritable)
    assert guard.refresh().error.code == "log_unwritable"
    assert guard.status().digest == digest


@pytest.mark.parametrize("name", ["a\0b", "\ud800"])
def test_an_impossible_folder_name_is_refused(guard, name):
    assert guard.export(name).error.code == "invalid_arguments"
    with pytest.raises(GuardError, match="a NUL, or a character that cannot be encoded"):
        Guard(name)


def test_undo_does_not_bring_back_a_packed_tag_whose_object_was_pruned(ws, make_guard):
    repository(ws, {"a": "old"})
    git(ws, "tag", "-am", "first", "v1")
    git(ws, "pack-refs", "--all")
    guard = make_guard(PYTHON)
    script(guard, "import os; os.system('git tag -d v1')")
    assert approve(guard).status == "ok"
    git(ws, "prune")
    refused = guard.undo()
    assert (refused.status, "refs/tags/v1" in refused.output) == ("conflict", True)
    git(ws, "fsck")


def test_objects_borrowed_from_another_repository_are_not_taken_for_pruned(ws, tmp_path, guard):
    repository(tmp_path / "lender", {"a": "old"})
    git(tmp_path, "clone", "-q", "--shared", "lender", "ws")
    write(guard, "a", "new")
    assert guard.call("run_command", {"command": "git add a"}).plan.total > 1
    assert approve(guard).status == guard.undo().status == "ok"


def test_changes_can_be_discarded_in_a_folder_that_has_become_a_link(ws, tmp_path, guard):
    (ws / "d").mkdir()
    write(guard, "d/a", "")
    (ws / "d").rename(tmp_path / "elsewhere")
    (ws / "d").symlink_to(tmp_path / "elsewhere")
    assert guard.call("discard_changes", {"path": "d"}).data["paths"] == ["d", "d/a"]


def test_a_folder_that_clashes_with_the_persons_file_goes_with_its_contents(ws, guard):
    (ws / "d").mkdir()
    write(guard, "d/a", "")
    (ws / "d").rmdir()
    (ws / "d").write_text("mine")
    assert guard.refresh().plan.conflicts == ["d"]
    assert guard.reject(only="d/a").plan is None


@pytest.mark.slow
def test_superseded_and_discarded_content_does_not_pile_up(guard, monkeypatch):
    monkeypatch.setattr("agentguard.core.plan.past.KEPT_STEPS", 3)
    for number in range(600):
        write(guard, "a", str(number))
    folder = session_of(guard).workspace.blobs.folder
    assert len(os.listdir(folder)) < 300
    assert guard.call("read_file", {"path": "a"}).data["text"] == "599"
    guard.call("discard_changes", {"path": "a"})
    kept_for_steps = ["597", "598", "599"]
    assert sorted(Path(folder, name).read_text() for name in os.listdir(folder)) == kept_for_steps
