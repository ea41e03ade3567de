"""The log of a real guard, and what its model is shown."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

from agentguard import Agent, AgentRunner, ScriptedAdapter, ToolCall
from agentguard.agent.receipt import receipt
from agentguard.cli.main import cli
from agentguard.core.apply import swap
from agentguard.core.log.mask import MASK
from agentguard.core.log.read import events, stored_events
from tests.dev_servers import published
from tests.sandbox.network.test_ports import free_port
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import eventually, logged, populate, revise, snapshot

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = json.loads((DOCS / "audit-event.schema.json").read_text())
FORMAT = (DOCS / "audit.md").read_text()
SECRET = "tr0ub4dor-3"


def ok(result):
    assert result.status in ("ok", "pending"), result.output
    return result


@pytest.fixture
def session(ws, make_guard, folder, tmp_path, monkeypatch):
    """A little of everything, with a rotation and a crash along the way."""
    monkeypatch.setattr("agentguard.core.log.append.ROTATE_AT", 12_000)
    populate(ws, {"calc.py": "def add(a, b):\n    return a - b\n", ".env": f"DB_PASSWORD={SECRET}\n"})
    guard = make_guard()
    ok(guard.call("read_file", {"path": "calc.py", "limit": "5"}))
    assert guard.call("read_file", {"path": ".env"}).status == "denied"
    assert guard.call("run_command", {"command": "sudo ls"}).status == "denied"
    assert guard.call("no_such_tool", [SECRET]).status == "invalid"
    ok(guard.call("edit_file", {"path": "calc.py", "old": "a - b", "new": "a + b"}))
    ok(guard.call("read_file", {"path": "calc.py"}))
    ok(guard.call("write_file", {"path": "docs/long.txt", "content": "line\n" * 2000}))
    ok(guard.call("run_command", {"command": "cp calc.py copy.py"}))
    with open(folder / "audit.jsonl", "ab") as file:
        file.write(b'{"v":1,')
    ok(guard.reject("not yet"))
    ok(guard.restore())
    ok(guard.refresh())
    ok(guard.export(tmp_path / "exported"))
    assert guard.approve("0" * 64).status == "conflict"
    ok(guard.approve(ok(guard.call("submit_plan", {"summary": "fix add"})).plan.digest))
    ok(guard.undo())
    ok(guard.undo(redo=True))
    asking = make_guard('[approvals]\nread = "ask"', approver=lambda request: True)
    model = ScriptedAdapter([ToolCall("list_files"), "done"])
    assert AgentRunner(guard=asking, max_steps=2).run(Agent(model), "list").success
    return guard


@pytest.fixture
def rare_events(session, ws, make_guard, tmp_path, monkeypatch):
    """A failed apply, a failed plan file, trust, connections, a published port and a huge tool name."""
    revise(make_guard, ws)
    digest = ok(session.call("write_file", {"path": "late", "content": "x"})).plan.digest
    with monkeypatch.context() as patch:
        patch.setattr(swap, "forward", lambda workspace, step: False)
        assert session.approve(digest).status == "conflict"
    digest = ok(session.call("write_file", {"path": "note", "content": "theirs"})).plan.digest
    ok(session.correct("note", 1, 1, SECRET, digest=digest))
    assert session.call("x" * 5000).status == "invalid"
    steps = [("write_file", {"path": "dropped", "content": "x"}), ("read_file", {"path": ".env"})]
    (tmp_path / "steps.json").write_text(json.dumps([{"tool": t, "arguments": a} for t, a in steps]))
    for argv, status in ((["--plan", "steps", "plan", f"{tmp_path}/steps.json"], 2), (["init"], 0)):
        assert CliRunner().invoke(cli, ["-C", str(ws), *argv]).exit_code == status
    clear_proxies(monkeypatch)
    with web_server() as listed, web_server() as unlisted:
        toml = f'[approvals]\nnetwork = "allow"\n[network]\nallow = ["127.0.0.1:{listed.port}"]\n'
        guard = make_guard(toml + "[commands.python3]\nany_args = true\nnetwork = true", plan="online")
        fetch = "import sys, urllib.request\nfor url in sys.argv[1:]: urllib.request.urlopen(url)"
        urls = [f"http://127.0.0.1:{server.port}/" for server in (listed, unlisted)]
        ok(guard.call("run_command", {"command": ["python3", "-c", fetch, *urls]}))
    server = make_guard("", preset="dev", plan="serving")
    ok(server.call("run_command", {"command": "sleep 60", "background": True}))
    with published(ws, free_port()):
        eventually(lambda: logged(server, "ports_published"))
    server.close()


@pytest.mark.slow
def test_real_events_hold_to_the_schema_and_the_manual(rare_events, folder):
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for event in [*stored_events(str(folder)), *events(folder)]:
        validator.validate(event)
        assert event.keys() <= SCHEMA["properties"].keys()
    documented = re.findall(r"(?m)^\| `(\w+)` \|", FORMAT.partition("## Events")[2].partition("| value |")[0])
    ruled = [rule["if"]["properties"]["event"]["const"] for rule in SCHEMA["allOf"]]
    assert {event["event"] for event in events(folder)} == set(documented) == set(ruled)
    assert {event["allowed"] for event in events(folder) if "port" in event} == {True, False}
    applied = next(event for event in events(folder) if event["event"] == "plan_applied")
    assert not validator.is_valid({name: value for name, value in applied.items() if name != "by"})


def test_the_manuals_verifier_agrees_with_ours(session, folder, audit):
    example = {}
    exec(re.search(r"```python\n(.*?)```", FORMAT, re.DOTALL)[1], example)
    assert example["verify"](folder) == audit("head").stdout.strip()
    oldest = min(folder.glob("audit-*"))
    oldest.write_bytes(oldest.read_bytes().replace(b"calc", b"talc", 1))
    with pytest.raises(AssertionError):
        example["verify"](folder)


def test_show_why_and_drift_tell_what_happened(session, folder, audit, ws):
    (row,) = audit("show", "--tool", "run_command", "--status", "pending").stdout.splitlines()
    whole = audit("show", row.split()[0]).stdout
    for fact in (
        "arguments.command: +cp calc.py",
        "rule: .*cp",
        "backend: ",
        "exit_code: +0",
        r"\+ +return a \+",
    ):
        assert re.search(fact, whole), whole
    story = [line.split()[4] for line in audit("why", "calc.py").stdout.splitlines() if line[0] != " "]
    assert story[:2] == ["read_file", "edit_file"]
    assert story[-3:] == ["plan_applied", "plan_undone", "plan_undone"]
    ok(session.call("edit_file", {"path": "calc.py", "old": "a + b", "new": "b + a"}))
    ok(session.call("read_file", {"path": "calc.py"}))
    assert audit("drift").exit_code == 0
    (ws / "copy.py").write_text("by hand")
    assert audit("drift").stdout.split()[:2] == ["changed", "copy.py"]
    assert not any(SECRET in path.read_text() for path in folder.rglob("*.json*"))


def test_nothing_happens_when_the_log_cannot_be_written(ws, make_guard, folder):
    guard = make_guard('[approvals]\nwrite = "allow"')
    ok(guard.call("write_file", {"path": "first", "content": "x"}))
    before = snapshot(ws)
    assert "first" in before
    (folder / "audit.jsonl").unlink()
    (folder / "audit.jsonl").mkdir()
    assert guard.call("write_file", {"path": "second", "content": "x"}).error.code == "log_unwritable"
    assert guard.undo().error.code == "log_unwritable"
    assert snapshot(ws) == before


def test_a_mask_is_never_written_back_but_an_edit_beside_it_works(ws, make_guard):
    config = json.dumps({"password": SECRET, "port": 8080})
    populate(ws, {"config.json": config, ".env": f"DB_PASSWORD={SECRET}\nPORT=8080\n"})
    guard = make_guard()
    shown = guard.call("read_file", {"path": "config.json"}).data["text"]
    assert shown == config.replace(SECRET, MASK)
    whole = guard.call("write_file", {"path": "config.json", "content": shown.replace("8080", "9090")})
    assert whole.error.code == "masked_secret"
    ok(
        guard.approve(
            ok(guard.call("edit_file", {"path": "config.json", "old": "8080", "new": "9090"})).plan.digest
        )
    )
    assert (ws / "config.json").read_text() == config.replace("8080", "9090")


def test_only_the_logs_copy_of_a_write_is_redacted(ws, guard, folder):
    template = 'URL = f"postgresql://{user}:{password}@{host}/db"\n@app.route("/")\n'
    source = template + 'api_key = "demo-secret"\nprint("[REDACTED]")\n'
    ok(guard.approve(ok(guard.call("write_file", {"path": "app.py", "content": source})).plan.digest))
    assert (ws / "app.py").read_text() == guard.call("read_file", {"path": "app.py"}).data["text"] == source
    assert next(events(folder))["arguments"]["content"] == source.replace("demo-secret", "[REDACTED]")


def test_a_secret_with_an_apostrophe_stays_out_of_a_commands_text(ws, make_guard, folder):
    populate(ws, {".env": f"DB_PASSWORD=it's-{SECRET}\n"})
    result = ok(make_guard().call("run_command", {"command": ["echo", f"it's-{SECRET}"]}))
    assert result.data["stdout"] == f"{MASK}\n"
    assert [event["command"] for event in events(folder) if "command" in event] == ["echo '[REDACTED]'"] * 2


def test_a_write_that_was_left_out_counts_as_refused(make_guard, audit):
    guard = make_guard('[paths]\nprotected = ["secret_key.py"]', preset="dev")
    commands = ["echo x > secret_key.py", "echo x > secret_key.py; echo y > kept", "echo z > other"]
    statuses = [guard.call("run_command", {"command": command}).status for command in commands]
    assert statuses == ["ok", "pending", "pending"]
    first, second, third = logged(guard, "tool_completed")
    assert [(it["status"], it["result"]) for it in (first, second)] == [
        ("denied", "ok"),
        ("denied", "pending"),
    ]
    assert first["left_out"] == [{"path": "secret_key.py", "reason": "protected"}] and "left_out" not in third
    for option in (["--status", "denied"], ["--path", "secret_key.py"]):
        assert ["left out: secret_key.py" in row for row in audit("show", *option).stdout.splitlines()] == [
            True
        ] * 2
    assert re.search(r"denied +writes to secret_key.py.*\n +staged +kept", receipt(logged(guard)))
    assert "secret_key.py (protected)" in audit("show", first["seq"]).stdout
    ok(guard.approve(guard.status().digest))
    assert f'"steps":[{second["seq"]},{third["seq"]},' in audit("report", "-o", "-").stdout
