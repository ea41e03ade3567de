"""The SDK's own client against the real server, in the handshake and the stateless revision."""

import asyncio
import base64
import contextlib
import json
import os
import subprocess
import sys
import uuid

import mcp_types as types
import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from agentguard.cli.options import Options
from agentguard.core.log.read import events
from agentguard.integrations import mcp as server_module
from tests.integrations.round import BROKEN, EDIT, FIXED, SUBMIT, TEST, project
from tests.support import logged, need, populate, session_of, snapshot
from tests.tools.test_pictures import picture

pytestmark = pytest.mark.anyio
STATELESS = "2026-07-28"
revisions = pytest.mark.parametrize("mode", ["legacy", STATELESS])
over_stdio = pytest.mark.parametrize("transport", ["stdio"])
YES = types.ElicitResult(action="accept", content={"approve": True})
PYTHON = '[commands.python3]\ndecision = "allow"\nany_args = true\n'


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Person:
    def __init__(self, *answers):
        self.answers, self.shown = list(answers), []

    async def __call__(self, context, params):
        self.shown.append(params.message)
        answer = self.answers.pop(0)
        return await answer() if callable(answer) else answer


@pytest.fixture(params=["in process", pytest.param("stdio", marks=pytest.mark.slow)])
def transport(request):
    """A server of its own takes a second to start."""
    return request.param


@pytest.fixture
def connect(ws, tmp_path, transport, make_guard):
    def server_for(policy):
        if transport == "stdio":
            words = ["-m", "agentguard", "-C", str(ws), "--policy", policy, "mcp"]
            return StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
        command = Options(str(ws), policy, None).command_for("default")
        return server_module.GuardServer(make_guard(policy=policy), command).server

    def connect(mode, person=None, toml="", name="a program"):
        policy = tmp_path / "the policy.toml"
        policy.write_text('extends = ["default"]\n' + toml)
        return Client(
            server_for(str(policy)),
            mode=mode,
            elicitation_callback=person,
            read_timeout_seconds=90,
            client_info=types.Implementation(name=name, version="1"),
        )

    return connect


@pytest.fixture(autouse=True)
def frequent_progress(monkeypatch):
    monkeypatch.setattr(server_module, "PROGRESS_SECONDS", 0.05)


async def call(client, name, arguments=None, **options):
    result = await client.call_tool(name, arguments, **options)
    assert result.structured_content["output"] in result.content[0].text
    assert result.is_error == (result.structured_content["error"] is not None)
    return result.structured_content


def write(path, content="x\n"):
    return "write_file", {"path": path, "content": content}


def run_the_suggested_command(output):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        output.splitlines()[-1], shell=True, cwd="/", env={"PATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr


@revisions
@over_stdio
async def test_edit_test_submit_and_only_a_yes_applies(connect, ws, monkeypatch, guard, mode):
    file = project(ws, monkeypatch)
    before = snapshot(ws)
    others = [
        (types.ElicitResult(action="decline", content={"approve": True}), "denied"),
        (types.ElicitResult(action="accept", content={"approve": False}), "denied"),
        (types.ElicitResult(action="accept"), "pending"),
        (types.ElicitResult(action="accept", content={"approve": "no"}), "pending"),
        (types.ElicitResult(action="cancel"), "pending"),
    ]
    person = Person(*(answer for answer, _ in others), YES)
    async with connect(mode, person) as client:
        assert (client.protocol_version == STATELESS) == (mode == STATELESS)
        assert len((await client.list_tools()).tools) == 12
        assert (await call(client, *TEST))["data"]["exit_code"] == 1
        assert (await call(client, *EDIT))["status"] == "pending"
        assert (await call(client, *TEST))["data"]["exit_code"] == 0
        for _, status in others:
            assert (await call(client, *SUBMIT))["status"] == status
            assert snapshot(ws) == before
        assert (await call(client, *SUBMIT))["status"] == "ok"
    assert file.read_text() == FIXED
    assert "+    return a + b" in person.shown[-1] and "add must add" in person.shown[-1]
    [approved] = [e for e in events(session_of(guard).log.folder) if e["event"] == "plan_approved"]
    assert approved["by"].startswith("mcp:") and approved["digest"][:12] in person.shown[-1]
    first, *others = (event["client"] for event in logged(guard, "tool_completed"))
    assert first == {"via": "mcp", "id": first["id"], "name": "a program", "version": "1"}
    assert others == [first] * len(others)


@revisions
async def test_ask_runs_the_call_once_and_a_yes_covers_only_what_was_shown(connect, ws, guard, mode):
    populate(ws, {"count.txt": "x\n"})

    async def change_the_plan_then_agree():
        guard.call(*write("unseen.txt"))
        return YES

    person = Person(YES, change_the_plan_then_agree)
    async with connect(mode, person, '[approvals]\nwrite = "ask"') as client:
        assert (await call(client, "edit_file", {"path": "count.txt", "old": "x", "new": "xx"}))[
            "status"
        ] == "ok"
        assert (ws / "count.txt").read_text() == "xx\n"
        assert (await call(client, *write("seen.txt")))["error"]["code"] == "stale_digest"
    assert os.listdir(ws) == ["count.txt"]


@revisions
async def test_a_question_about_one_call_shows_its_arguments(connect, ws, mode):
    populate(ws, {"a.txt": "alpha\n"})
    person = Person(types.ElicitResult(action="decline"), YES)
    async with connect(mode, person, '[approvals]\nread = "ask"') as client:
        assert (await call(client, "read_file", {"path": "a.txt"}))["error"]["code"] == "declined"
        assert (await call(client, "read_file", {"path": "a.txt"}))["data"]["text"] == "alpha\n"
    assert '"path": "a.txt"' in person.shown[0]


@revisions
async def test_nobody_is_asked_about_a_call_too_long_to_show(connect, ws, mode):
    person = Person(YES)
    async with connect(mode, person, '[approvals]\nread = "ask"') as client:
        result = await call(client, "search_files", {"pattern": "x" * 12_000, "path": "unseen"})
    assert (person.shown, result["error"]["code"]) == ([], "approval_required")


@revisions
async def test_structured_content_is_the_whole_result_and_labels_its_data(connect, ws, mode):
    populate(ws, {"a.txt": "planted words\n"})
    async with connect(mode) as client:
        shown = await call(client, "run_command", {"command": "cat a.txt"})
    assert "planted words" in shown["output"].partition("<untrusted-")[2]
    assert shown["data"]["stdout"] == "planted words\n"
    assert "untrusted" in shown["note"]


async def test_a_policy_that_breaks_later_is_named_when_tools_are_listed(connect, tmp_path):
    async with connect("legacy") as client:
        (tmp_path / "the policy.toml").write_text("[aprovals]")
        with pytest.raises(MCPError, match="aprovals"):
            await client.list_tools()


@over_stdio
async def test_an_answer_works_once_and_only_for_its_own_call(connect, ws, guard):
    async with connect(STATELESS, Person()) as client:

        async def answer(token, what=SUBMIT):
            result = await client.session.call_tool(
                *what, input_responses={"approval": YES}, request_state=token
            )
            return (result.structured_content["error"] or {"code": None})["code"]

        await call(client, *write("a.txt"))
        token = (await client.session.call_tool(*SUBMIT, allow_input_required=True)).request_state
        assert await answer(None) == await answer("made up") == "stale_approval"
        assert await answer(token, ("submit_plan", {"summary": "another"})) == "stale_approval"
        assert snapshot(ws) == {}
        assert await answer(token) is None
        assert guard.undo().status == "ok"
        await call(client, *write("a.txt"))  # the same plan again, so the digest alone would not stop it
        assert await answer(token) == "stale_approval"
        await client.session.call_tool(*SUBMIT, allow_input_required=True)  # leaving it open must not hang
    assert snapshot(ws) == {}


@pytest.mark.slow
@revisions
@over_stdio
async def test_a_client_that_cannot_elicit_gets_the_command_that_approves(connect, ws, mode):
    async with contextlib.AsyncExitStack() as servers:
        # A stateless client connects without waiting for its server, so only an answer fixes their order.
        await call(await servers.enter_async_context(connect(mode)), *write("first.txt"))
        second = await servers.enter_async_context(connect(mode))
        await call(second, *write("second.txt"))
        result = await call(second, *SUBMIT)
        assert (result["status"], result["plan"]["name"], snapshot(ws)) == ("pending", "default-2", {})
        run_the_suggested_command(result["output"])
        assert os.listdir(ws) == ["second.txt"]
        later = await second.call_tool("list_files")
        assert later.structured_content["notices"][0] in later.content[0].text


@revisions
async def test_a_question_that_nobody_answers_in_time_leaves_the_plan_pending(guard, ws, monkeypatch, mode):
    monkeypatch.setattr(server_module, "ANSWER_SECONDS", 0.05)
    server = server_module.GuardServer(guard, "agentguard").server
    guard.call(*write("a.txt"))

    async def agree_too_late():
        await until(lambda: logged(guard, "tool_completed")[1:])
        return YES

    async with Client(server, mode=mode, elicitation_callback=Person(agree_too_late)) as client:
        result = await call(client, *SUBMIT)
    assert (result["status"], "approve --digest" in result["output"], snapshot(ws)) == ("pending", True, {})


@over_stdio
@pytest.mark.slow
async def test_odd_bytes_and_long_diffs_reach_the_client_safely(connect, ws):
    populate(ws, {"caf\udce9.txt": b"\xff\xfe\xfd"})
    person = Person(types.ElicitResult(action="decline"))
    async with connect("legacy", person) as client:
        assert "caf\\xe9.txt" in (await call(client, "list_files"))["output"]
        assert (await call(client, "run_command", {"command": "ls"}))["status"] == "ok"
        await call(client, *write("long.txt", "\x1b[2J\u202eline\n" * 5000))
        await call(client, "submit_plan", {"summary": "\x1b[2J"})
    [message] = person.shown
    assert len(message) < 13_000 and "\x1b" not in message and "\u202e" not in message
    assert "\\x1b[2J\\u202eline" in message
    assert "Too long" in message.partition("\n\n")[0]


NOISY = '''
import os
from agentguard import tool

@tool
def noisy():
    """Use the standard streams."""
    os.write(1, b"half a line")
    return [os.read(0, 9).decode(), float("nan")]
'''


@over_stdio
@pytest.mark.slow
async def test_no_command_and_no_custom_tool_can_touch_the_protocols_streams(connect, tmp_path):
    populate(tmp_path, {"tools/noisy.py": NOISY})
    async with connect("legacy", toml='[tools]\nfolders = ["tools"]') as client:
        assert (await call(client, "noisy"))["data"] == {"value": ["", None]}
        result = await call(client, "run_command", {"command": "cat"})
        assert (result["data"]["stdout"], result["data"]["timed_out"]) == ("", False)
        assert (await call(client, "list_files"))["status"] == "ok"


def running(mark):
    return [p for p in psutil.Process().children(recursive=True) if has_argument(p, mark)]


def has_argument(process, mark):
    with contextlib.suppress(psutil.Error):
        return mark in process.cmdline()
    return False


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.05)


@revisions
async def test_a_slow_command_reports_progress_blocks_no_read_and_ends_when_cancelled(connect, ws, mode):
    populate(ws, {"slow.py": "import time\ntime.sleep(100)\n"})
    mark, ticks = uuid.uuid4().hex, []

    async def progress(done, total, message):
        ticks.append(done)

    async with connect(mode, toml=PYTHON) as client:
        command = {"command": ["python3", "slow.py", mark]}
        slow = asyncio.create_task(call(client, "run_command", command, progress_callback=progress))
        await until(lambda: ticks and running(mark))
        assert "sleep" in (await call(client, "read_file", {"path": "slow.py"}))["data"]["text"]
        assert not slow.done()
        slow.cancel()
        await until(lambda: not running(mark))
        assert (await call(client, "run_command", {"command": "ls"}))["data"]["stdout"] == "slow.py\n"


@pytest.mark.slow
def test_the_inspector_finds_the_schemas_portable_and_does_the_round(ws, tmp_path, monkeypatch):
    need("mcp-inspector")
    file = project(ws, monkeypatch)
    env = {name: value for name, value in os.environ.items() if "PATH" in name or "AGENTGUARD" in name}
    server = {"command": sys.executable, "args": ["-m", "agentguard", "-C", str(ws), "mcp"], "env": env}
    config = tmp_path / "servers.json"
    config.write_text(json.dumps({"mcpServers": {"guard": server}}))

    private = {"HOME": str(tmp_path), "MCP_INSPECTOR_SECRET_STORE": "memory"}  # not the user's keychain

    def inspect(*words):
        argv = ["mcp-inspector", "--cli", "--config", config, "--server", "guard", "--method", *words]
        done = subprocess.run(argv, capture_output=True, text=True, env=os.environ | private)
        assert done.returncode == 0, done.stderr
        # --strict reports even its warnings here. The Inspector's remarks about itself are tagged.
        assert [line for line in done.stderr.splitlines() if line and "[mcp-inspector]" not in line] == []
        return json.loads(done.stdout)

    def use(name, arguments):
        pairs = [f"{key}={value}" for key, value in arguments.items()]
        return inspect("tools/call", "--tool-name", name, "--tool-arg", *pairs)["structuredContent"]

    assert len(inspect("tools/list", "--strict")["tools"]) == 12
    assert use(*EDIT)["status"] == "pending"
    assert use(*TEST)["data"]["exit_code"] == 0
    submitted = use(*SUBMIT)
    assert (submitted["status"], file.read_text()) == ("pending", BROKEN)
    run_the_suggested_command(submitted["output"])
    assert file.read_text() == FIXED


@revisions
async def test_a_picture_that_a_command_made_reaches_the_model(connect, ws, mode):
    drawn = picture("PNG")
    code = f"open('plot', 'wb').write({drawn!r})"
    async with connect(mode, toml=PYTHON) as client:
        await call(client, "run_command", {"command": ["python3", "-c", code]})
        result = await client.call_tool("read_file", {"path": "plot"})
    text, image = result.content
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", drawn)
    assert "30 x 20" in text.text and result.structured_content is None and not result.is_error
    assert not (ws / "plot").exists()


async def test_edits_and_context_over_mcp(connect, ws):
    populate(ws, {"f": "a\nb\n"})
    async with connect("legacy") as client:
        edits = [{"old": "a", "new": "one"}, {"old": "b", "new": "two"}]
        await call(client, "edit_file", {"path": "f", "edits": edits})
        found = await call(client, "search_files", {"pattern": "two", "context": 1})
    assert "f-1-one\nf:2:two" in found["output"]


@revisions
async def test_a_person_can_say_always_through_the_client(connect, ws, mode):
    populate(ws, {"a.txt": "a", "b.txt": "b"})
    person = Person(types.ElicitResult(action="accept", content={"approve": True, "always": True}))
    async with connect(mode, person, 'approvals.unlisted = "ask"') as client:
        for name in ("a.txt", "b.txt"):
            assert (await call(client, "run_command", {"command": f"od {name}"}))["data"]["exit_code"] == 0
    assert len(person.shown) == 1


@revisions
async def test_an_agents_client_is_known_by_its_name_and_gets_one_copy_that_fits(connect, ws, mode):
    populate(ws, {"big.txt": "some words on a line\n" * 5000})
    async with connect(mode, name="claude-code") as client:
        page = await client.call_tool("read_file", {"path": "big.txt"})
        printed = await client.call_tool("run_command", {"command": "cat big.txt"})
    for result in (page, printed):
        [text] = result.content
        assert result.structured_content is None and 15_000 < len(text.text) <= 24_000
    assert "more from offset" in page.content[0].text and "left out" not in page.content[0].text


@pytest.mark.sweep(1)
@revisions
async def test_two_lines_give_the_size_the_flags_and_the_way_to_read_it_all(connect, ws, guard, mode):
    populate(ws, {"old.txt": "a\nb\n"})
    person = Person(types.ElicitResult(action="decline"))
    async with connect(mode, person) as client:
        await call(client, *write(".claude/settings.json"))
        await call(client, "delete_file", {"path": "old.txt"})
        result = await call(client, *SUBMIT)
    assert person.shown[0].splitlines()[:2] == [
        "Apply 2 changes (+1 -2)? Look closely (2): deleted; settings of an agent's client",
        f"Read all of it first: agentguard diff (digest {guard.status().digest[:12]})",
    ]
    assert result["error"]["code"] == "declined" and "without asking them" in result["output"]
    assert "without asking them" in logged(guard, "tool_completed")[-1]["error"]["message"]
    run_the_suggested_command(result["output"])
    assert os.listdir(ws) == [".claude"]


async def test_the_first_line_names_a_command_that_a_yes_would_run(connect):
    person = Person(types.ElicitResult(action="decline"))
    rule = '[commands.od]\ndecision = "ask"\nany_args = true\nnetwork = true'
    async with connect("legacy", person, rule) as client:
        await call(client, "run_command", {"command": "od decoy"})
    assert person.shown[0].startswith("Apply 1 action? Look closely (1): cannot be undone: od decoy\n")


@revisions
async def test_an_unknown_tool_is_a_protocol_error_and_is_logged(connect, guard, mode):
    async with connect(mode) as client:
        with pytest.raises(MCPError, match="the tools are: list_files") as caught:
            await client.call_tool("read_files")
    assert caught.value.code == types.INVALID_PARAMS
    assert logged(guard, "tool_completed")[-1]["error"]["code"] == "unknown_tool"


async def test_progress_goes_on_while_the_person_reads(connect, ws):
    ticks = []

    async def progress(done, total, message):
        ticks.append(done)

    async def agree_after_a_tick():
        ticks.clear()
        await until(lambda: ticks)
        return YES

    async with connect("legacy", Person(agree_after_a_tick)) as client:
        await call(client, *write("a.txt"))
        assert (await call(client, *SUBMIT, progress_callback=progress))["status"] == "ok"


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("head", "tail"), [('"id": 7, ', ""), ("", ', "id": 7')])
@pytest.mark.slow
def test_an_oversized_line_is_refused_unread_and_the_server_goes_on(ws, state_dir, head, tail):
    argv = [sys.executable, "-m", "agentguard", "-C", ws, "mcp"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        server.stdin.write(f'{{"jsonrpc": "2.0", {head}"method": "ping", "params": {{"id": 1, "a": "')
        server.stdin.writelines(["x" * (1 << 20)] * 200)
        server.stdin.write(f'", "id": 2}}{tail}}}\n{{"jsonrpc": "2.0", "id": 8, "method": "ping"}}\n')
        server.stdin.flush()
        refusal, answer = (json.loads(server.stdout.readline()) for _ in range(2))
    assert (refusal["id"], refusal["error"]["code"], answer["id"]) == (7, types.INVALID_REQUEST, 8)
