"""An apply so large that its displaced files are freed side by side."""

from tests.support import approve, populate, run, snapshot


def test_it_leaves_nothing_behind_and_can_be_undone(ws, make_guard):
    populate(ws, {f"part{number % 3}/{number}": "old\n" for number in range(450)})
    before, guard = snapshot(ws), make_guard("", "dev")
    run(guard, "sed -i s/old/new/ part0/* part1/*; rm -r part2")
    assert approve(guard).status == "ok"
    files = [path for path in ws.rglob("*") if path.is_file()]
    assert sorted(path.name for path in ws.iterdir()) == ["part0", "part1"]
    assert len(files) == 300 and {path.read_text() for path in files} == {"new\n"}
    assert guard.undo().status == "ok" and snapshot(ws) == before
