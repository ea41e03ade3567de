"""The fields that the manual lists for each tool, result and event are those that real calls give."""

import json
import os
import re
import socket

import pytest

import agentguard as package
from agentguard import Agent, AgentRunner, ApprovalRequest, Guard, RunResult, ScriptedAdapter, ToolCall
from tests.cli.sessions import agentguard
from tests.docs.manual import names, page, spans, table
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import PYTHON, approve, populate, revise, script, write

TOOLS = {spans(row[0])[0]: row[1:] for row in table(page("tools.md"), "| tool | arguments")}
CALLS = {
    "list_files": {},
    "read_file": {"path": "a.txt"},
    "search_files": {"pattern": "one"},
    "write_file": {"path": "new.txt", "content": "new\n"},
    "edit_file": {"path": "a.txt", "old": "one", "new": "uno"},
    "move_file": {"source": "a.txt", "destination": "b.txt"},
    "delete_file": {"path": "a.txt"},
    "run_command": {"command": "cat a.txt"},
    "check_job": {},
    "show_plan": {},
    "discard_changes": {"path": "staged.txt"},
    "submit_plan": {"summary": "Add a file"},
}


@pytest.fixture(autouse=True)
def project(ws, monkeypatch):
    monkeypatch.chdir(ws)
    populate(ws, {"a.txt": "one\n"})


def ok(result):
    assert result.status in ("ok", "pending"), result.output
    return result


def first_column(name, header):
    return {field for row in table(page(name), header) for field in spans(row[0])}


def test_each_tool_takes_the_arguments_listed(guard):
    real = {}
    for tool in guard.tools():
        required = set(tool.input_schema.get("required", ()))
        real[tool.name] = (required, set(tool.input_schema.get("properties", ())) - required)
    assert real == {name: names(arguments) for name, (arguments, _) in TOOLS.items()}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_gives_the_data_listed(tool, guard):
    ok(write(guard, "staged.txt", "staged\n"))
    arguments = CALLS[tool]
    if tool == "check_job":
        arguments = guard.call("run_command", {"command": "true", "background": True}).data
    data = ok(guard.call(tool, arguments)).data
    cell = TOOLS[tool][1]
    listed = {span for span in spans(cell) if not span.startswith("{")}
    if tool == "run_command":
        listed = first_column("tools.md", "| `run_command` data")
        usage = next(row for row in table(page("tools.md"), "| `run_command` data") if row[0] == "`usage`")
        assert data["usage"].keys() == set(spans(usage[1]))
    assert data.keys() == listed
    for field, keys in re.findall(r"`(\w+)`: list of `\{(.*?)\}`", cell):
        assert data[field][0].keys() == set(keys.split(", "))


def test_an_action_and_the_persons_results_have_the_data_described(make_guard, tmp_path):
    guard = make_guard('[approvals]\ncommand = "ask"')
    waiting = ok(guard.call("run_command", CALLS["run_command"]))
    assert waiting.data == {}
    described = {row[0]: set(spans(row[1])) for row in table(page("tools.md"), "| field | meaning")}
    assert waiting.to_dict()["plan"]["actions"][0].keys() == described["`actions`"]
    assert guard.call("nothing").to_dict()["error"].keys() == described["`error`"]
    ok(write(guard, "new.txt", "new\n"))
    assert ok(guard.export(tmp_path / "copy")).data.keys() == {"folder"}
    assert ok(guard.reject()).data.keys() == {"paths", "digest"}
    for method in (guard.restore, guard.refresh):
        assert ok(method()).data.keys() == {"paths"}
    approved = ok(approve(guard)).data
    assert approved.keys() == {"paths", "actions"}
    assert approved["actions"][0].keys() == {"command"} | first_column("tools.md", "| `run_command` data")
    assert ok(guard.undo()).data.keys() == {"paths", "plan"}


@pytest.mark.parametrize("kind", [ApprovalRequest, RunResult])
def test_a_value_has_the_fields_listed(kind):
    assert first_column("python.md", f"| `{kind.__name__}`") == set(kind.__annotations__)


def test_the_python_page_names_the_public_api():
    assert [name for name in package.__all__ if not re.search(rf"\b{name}\b", page("python.md"))] == []
    methods = {span.partition("(")[0] for span in first_column("python.md", "| method |")}
    assert [name for name in methods if not hasattr(Guard, name)] == []


def test_doctor_gives_the_fields_listed():
    sentences = re.search(r"`doctor --json` prints(.*?)Each backend has(.*?)\n\n", page("sandbox.md"), re.S)
    report = json.loads(agentguard("doctor", "--json").stdout)
    assert report.keys() == set(spans(sentences[1]))
    assert report["backends"][0].keys() == set(spans(sentences[2]))


@pytest.fixture
def events(ws, make_guard, tmp_path, monkeypatch):
    """A log with every event, and with every optional field."""
    assert agentguard("init").exit_code == 0
    populate(ws, {"agentguard.toml": ""})
    assert make_guard().call("list_files").error.code == "untrusted_policy"
    clear_proxies(monkeypatch)
    with web_server() as server:
        policy = f'[approvals]\nnetwork = "allow"\n[network]\nallow = ["127.0.0.1:{server.port}"]\n'
        online = make_guard(f"{policy}{PYTHON}network = true", plan="online")
        ok(script(online, f"import urllib.request as u; u.urlopen('http://127.0.0.1:{server.port}/')"))

    guard = make_guard(PYTHON)
    ok(guard.call("read_file", {"path": "a.txt", "limit": "1"}))
    assert guard.call("read_file", {"path": ".env"}).status == "denied"
    assert script(guard, "import time; time.sleep(60)", timeout_seconds=0.1).data["timed_out"]
    for background in (False, True):
        piped = guard.call("run_command", {"command": "cat missing | cat", "background": background})
    ok(guard.call("check_job", {"job": piped.data["job"], "wait_seconds": 60}))
    with socket.create_server(("127.0.0.1", 0)) as listener, guard.publishing("default", [listener], print):
        pass
    ok(guard.call("edit_file", CALLS["edit_file"]))
    ok(guard.call("read_file", {"path": "a.txt"}))
    for step in (guard.reject, guard.restore, guard.refresh, lambda: guard.export(tmp_path / "copy")):
        ok(step())
    ok(guard.call("submit_plan", CALLS["submit_plan"]))
    ok(approve(guard))
    ok(guard.undo())

    def save_during_the_apply(descriptor):
        if list(ws.glob(".agentguard-*")):
            (ws / "a.txt").write_text("saved\n")

    ok(guard.call("edit_file", CALLS["edit_file"]))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", save_during_the_apply)
        assert approve(guard).status == "conflict"
        (ws / "a.txt").write_text("one\n")
        assert guard.undo(redo=True).status == "conflict"

    revise(make_guard, ws)
    asking = make_guard('[approvals]\nread = "ask"\nwrite = "ask"', plan="asking")
    assert asking.call("write_file", CALLS["write_file"], approver=lambda request: False).status == "denied"
    runner = AgentRunner(asking, max_steps=2, approval_handler=lambda request: True)
    assert runner.run(Agent(ScriptedAdapter([ToolCall("list_files"), "done"])), "list").success
    endless = ScriptedAdapter([ToolCall("list_files"), ToolCall("show_plan")])
    assert runner.run(Agent(endless), "list").error.code == "max_steps"
    ok(guard.call("list_files"))

    with open(agentguard("audit", "path").stdout.strip(), "ab") as log:
        log.write(b"x" * (64 << 20))  # a torn line, long enough to fill the file
    ok(guard.call("list_files"))
    ok(guard.call("list_files"))
    return [json.loads(line) for line in agentguard("audit", "show", "--json").stdout.splitlines()]


def test_each_event_has_the_fields_listed(events):
    text = page("audit.md")
    frame = first_column("audit.md", "| field | meaning")
    listed = {spans(row[0])[0]: names(row[1]) for row in table(text, "| event | fields")}
    assert {event["event"] for event in events} == listed.keys()
    common = {"policy_trusted": {"policy"}, "log_torn": set(), "log_rotated": set()}
    for name, (required, optional) in listed.items():
        required = required | common.get(name, {"plan", "policy"})
        found = [event.keys() - frame for event in events if event["event"] == name]
        assert set.intersection(*found) == required, name
        assert set.union(*found) == required | optional, name

    shapes = {spans(row[0])[0]: set(re.findall(r"`([a-z]+)[`:]", row[1])) for row in table(text, "| value |")}
    assert {key for event in events for key in event.get("error", ())} == shapes["error"]
    for field in ("reads", "changes"):
        assert {key for event in events for item in event.get(field, ()) for key in item} == shapes[field]
