import contextlib
import email.utils
import json
import socket
import threading
import time

import pytest

from agentguard import Agent, AgentRunner, Message, OpenAICompatibleAdapter
from agentguard.base.release import release
from agentguard.errors import Failed, Invalid
from tests.agent.server import model_server, says, streams
from tests.sandbox.servers import self_signed, web_server
from tests.support import need

HELLO = [Message("user", "hello")]


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("agentguard.agent.openai.sleep", taken.append)
    return taken


def failure(url, **options):
    with pytest.raises(Failed) as caught:
        OpenAICompatibleAdapter(url, "tiny", **options).complete(HELLO, [])
    return caught.value


def test_a_call_and_its_result_make_the_round_trip(guard, ws):
    (ws / "a.txt").write_text("alpha\n")
    with model_server(says(None, ("read_file", {"path": "a.txt"})), says("done")) as (url, requests):
        model = OpenAICompatibleAdapter(url + "/", "tiny", api_key="k", options={"temperature": 0})
        assert AgentRunner(guard).run(Agent(model), "read").output == "done"
    last = requests[1]
    assert (last["path"], last["key"], last["temperature"]) == ("/v1/chat/completions", "Bearer k", 0)
    assert {"read_file", "todo"} <= {tool["function"]["name"] for tool in last["tools"]}
    _, _, asked, answered = last["messages"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"] == "id0"
    assert "alpha" in answered["content"]


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ('{"path": "a', "not a valid JSON object"),
        ('{"path": "a", "limit": NaN}', "out of range"),
        ('{"path": "\\ud83d"}', "surrogate"),
    ],
)
def test_broken_arguments_are_refused_and_do_not_poison_the_history(guard, broken, words):
    with model_server(says(None, ("read_file", broken)), says("sorry")) as (url, requests):
        result = AgentRunner(guard).run(Agent(OpenAICompatibleAdapter(url, "tiny")), "read")
    assert (result.success, result.tool_calls[0].result.status) == (True, "invalid")
    asked, answered = requests[1]["messages"][-2:]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {}
    assert words in answered["content"]


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        ((200, {"choices": []}), "bad_reply", "no choices"),
        ((200, {"error": "out of memory"}), "bad_reply", "out of memory"),
        ((200, b"<html>\x1b[2J\xff"), "bad_reply", "<html>\\x1b"),
        ((200, {"choices": [{"message": 3}]}), "bad_reply", "not a chat completion"),
        ((404, {"error": {"message": "model 'tiny' not found"}}), "unknown_model", "/v1/models"),
        ((404, b"404 page not found"), "model_error", "/v1."),
        ((401, {}), "model_error", "API key"),
        (
            says("", ("write_file", {"path": "a", "content": "hal"}), finish="length"),
            "reply_cut_off",
            "cut off",
        ),
    ],
)
def test_a_bad_answer_is_named_and_not_retried(answer, code, words):
    with model_server(answer) as (url, requests):
        error = failure(url)
    assert (error.code, len(requests)) == (code, 1)
    assert words in str(error)


def test_passing_faults_are_retried_a_bounded_number_of_times(pauses):
    with model_server((503, {}), lambda handler: None, says("hi")) as (url, _):
        assert OpenAICompatibleAdapter(url, "tiny").complete(HELLO, []).content == "hi"
    assert len(pauses) == 2 and 0.375 <= pauses[0] <= 0.5 and 0.75 <= pauses[1] <= 1
    with model_server(*[(429, {})] * 5) as (url, requests):
        assert "429" in failure(url, retries=3).message
    assert len(requests) == 4


@pytest.mark.parametrize("status", [408, 409, 429, 500, 501, 520, 529])
def test_these_statuses_may_pass(status):
    assert completed((status, {}), says("hi")).content == "hi"


def test_the_client_names_itself():
    named = []
    completed(lambda handler: named.append(handler.headers.get_all("User-Agent")), says("hi"))
    assert named == [[f"agentguard/{release()}"]]


def test_a_server_that_is_not_listening_is_reported():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        assert failure(f"http://127.0.0.1:{held.getsockname()[1]}/v1").code == "model_unreachable"


@pytest.mark.parametrize("drips", [False, True])
def test_a_silent_or_dripping_server_times_out(drips):
    over = threading.Event()

    def stall(handler):
        handler.send_response(200)
        handler.end_headers()
        with contextlib.suppress(OSError):
            while not over.wait(0.01):
                handler.wfile.write(b" " * drips)

    with model_server(stall) as (url, _):
        code = failure(url, timeout_seconds=0.2).code
        over.set()
    assert code == "model_timeout"


def test_neither_a_redirect_nor_a_proxy_takes_a_local_conversation_elsewhere(monkeypatch):
    with model_server(says("hi")) as (other, seen), model_server((302, {}, {"Location": other})) as (url, _):
        monkeypatch.setenv("http_proxy", other.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert "302" in failure(url, api_key="k").message
    assert seen == []


def test_a_remote_model_is_reached_through_the_proxy(monkeypatch):
    with model_server(says("hi")) as (proxy, seen):
        monkeypatch.setenv("http_proxy", proxy.removeprefix("http://").removesuffix("/v1"))
        monkeypatch.setenv("all_proxy", proxy.replace("http", "socks5"))
        monkeypatch.setenv("no_proxy", "")
        assert OpenAICompatibleAdapter("http://model.invalid/v1", "tiny").complete(HELLO, []).content == "hi"
    assert seen[0]["path"] == "http://model.invalid/v1/chat/completions"


def test_an_https_server_is_believed_only_by_an_authority_that_the_person_has(tmp_path, monkeypatch):
    need("openssl")
    pem, pages = str(tmp_path / "server.pem"), {"/v1/chat/completions": json.dumps(says("hi")[1]).encode()}
    with web_server(pages, tls=self_signed(pem)) as server:
        url = f"https://127.0.0.1:{server.port}/v1"
        assert (failure(url, retries=0).code, server.requests) == ("model_unreachable", [])
        monkeypatch.setenv("SSL_CERT_FILE", pem)
        assert OpenAICompatibleAdapter(url, "tiny").complete(HELLO, []).content == "hi"


@pytest.mark.parametrize("proxy", ["socks5://proxy.invalid", "proxy.invalid:99999", "http://a..invalid"])
def test_a_proxy_that_is_not_http_is_refused_unless_the_host_is_exempt(monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "exempt.invalid")
    OpenAICompatibleAdapter("http://exempt.invalid/v1", "tiny")
    with pytest.raises(Invalid, match="http_proxy"):
        OpenAICompatibleAdapter("http://model.invalid/v1", "tiny")


@pytest.mark.parametrize(
    "url",
    ["", "http://h/\n", "localhost:1", "file:///x", "http://", "http://[", "http://u:p@h", "http://h:x"],
)
def test_a_base_url_must_be_a_plain_http_address(url):
    with pytest.raises(Invalid, match="base URL"):
        OpenAICompatibleAdapter(url, "tiny")


def test_an_error_does_not_repeat_the_key_that_the_server_echoes():
    key = "k3y" + "Zq81Lmx0Pw7"
    with model_server((401, {"error": f"incorrect key {key}"})) as (url, _):
        assert "incorrect key [REDACTED]" in failure(url, api_key=key).message


def whole(finish="stop", usage=None, **message):
    return 200, {"choices": [{"finish_reason": finish, "message": message}], "usage": usage}


def completed(*answers, **options):
    with model_server(*answers) as (url, _):
        return OpenAICompatibleAdapter(url, "tiny", **options).complete(HELLO, [])


SIGNED = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
LISTING = {"id": "a", "function": {"name": "list_files", "arguments": "{}"}}


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_reasoning_and_signatures_go_back_as_they_came(guard, field, is_streamed):
    first = whole(**{field: "Let me look."}, tool_calls=[LISTING | SIGNED], annotations=[])
    if is_streamed:
        first = streams({field: "Let me"}, {field: " look."}, {"tool_calls": [LISTING | SIGNED]})
    with model_server(first, says("done")) as (url, requests):
        assert AgentRunner(guard).run(Agent(OpenAICompatibleAdapter(url, "tiny")), "look").success
    call = LISTING | SIGNED | {"type": "function"}
    expected = {"role": "assistant", "content": "", field: "Let me look.", "tool_calls": [call]}
    assert requests[1]["messages"][2] == expected


def test_content_can_be_a_list_of_parts():
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "one "}, {"text": "two"}]
    assert completed(whole(content=parts)).content == "one two"


@pytest.mark.parametrize(
    "answer",
    [
        whole("content_filter", content="Half", tool_calls=[LISTING]),
        whole(content=None, refusal="I cannot."),
        whole(content=[{"type": "refusal", "refusal": "I cannot."}]),
        streams({"refusal": "I can"}, {"refusal": "not."}),
        streams({"content": "Half"}, {"choices": [{"delta": {}, "finish_reason": "content_filter"}]}),
    ],
)
def test_a_refusal_is_no_success(answer):
    with model_server(answer) as (url, _):
        assert failure(url).code == "model_refused"


def test_retry_after_is_obeyed_unless_it_is_longer_than_the_timeout(pauses):
    soon = email.utils.formatdate(time.time() + 60, usegmt=True)
    answers = [(429, {}, {"Retry-After": wait}) for wait in ("7", soon, "whenever", "301")]
    answers.insert(3, (429, {}, {"Retry-After": "10", "retry-after-ms": "9500"}))
    with model_server(*answers) as (url, requests):
        assert "a pause of 301 s" in failure(url, retries=9).hint
    assert (pauses[0], pauses[3:], len(requests)) == (7, [9.5], 5)
    assert 8 < pauses[1] <= 60 and 1.5 <= pauses[2] <= 2


def test_words_are_handed_on_before_the_reply_has_ended():
    words, heard = [], threading.Event()

    def on_words(kind, text):
        words.append((kind, text))
        heard.set()

    def wait():
        words.append(heard.wait(30))

    usage = {"choices": [], "usage": {"prompt_tokens": 12}}
    with model_server(streams({"reasoning": "Hm"}, wait, {"content": "Grü"}, {"content": "ße"}, usage)) as it:
        reply = OpenAICompatibleAdapter(it[0], "tiny", on_words=on_words).complete(HELLO, [])
    assert words == [("reasoning", "Hm"), True, ("content", "Grü"), ("content", "ße")]
    assert (reply.content, reply.prompt_tokens) == ("Grüße", 12)
    assert it[1][0]["stream"] and it[1][0]["stream_options"] == {"include_usage": True}


def piece(index, id, name, arguments):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "a", "one", ""), (1, "b", "two", '{"n"'), (0, None, None, '{"n":1}'), (1, None, "", ":2}")],
        [(0, "a", "one", '{"n":1}'), (0, "b", "two", '{"n":2}')],
        [(None, "a", "one", '{"n":'), (None, None, None, "1}"), (None, "b", "two", {"n": 2})],
        [(None, "", "one", '{"n":1}'), (None, "", "two", '{"n":2}')],
        [(0, "", "one", '{"n":'), (0, "", "one", "1}"), (0, "", "one", ""), (0, "", "two", '{"n":2}')],
    ],
)
def test_calls_are_put_together_however_a_server_splits_them(pieces):
    reply = completed(streams(*(piece(*it) for it in pieces)))
    assert [(it.name, it.arguments) for it in reply.tool_calls] == [("one", {"n": 1}), ("two", {"n": 2})]


def test_a_stream_that_breaks_off_or_fails_gives_no_call():
    half = piece(0, "a", "write_file", '{"path": "a", "content": "x"}')
    with model_server(streams(half, end=b""), streams(half, {"error": {"message": "no memory"}})) as (url, _):
        assert "broke off" in failure(url, retries=0).message
        assert "no memory" in failure(url).message


def cut_in_a_chunk(handler):
    handler.wfile.write(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    for delta in BEGUN:
        event = f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode()
        handler.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
    handler.wfile.write(b"ff\r\ndata")


BEGUN = [{"content": "Adding."}, piece(0, "a", "run_command", '{"command": "echo line >> notes"}')]


@pytest.mark.parametrize(
    "broken", [streams(*BEGUN, end=b""), streams(*BEGUN, end=b'data: {"choices": [{"del'), cut_in_a_chunk]
)
def test_a_broken_stream_is_asked_for_again_and_nothing_counts_twice(guard, ws, broken):
    heard = []
    with model_server(broken, streams(*BEGUN, end=b"data: [DONE]"), says("done")) as (url, requests):
        adapter = OpenAICompatibleAdapter(
            url, "tiny", on_words=lambda _, text: heard.append(text), on_retry=lambda _: heard.clear()
        )
        agent = Agent(adapter)
        assert AgentRunner(guard).run(agent, "add a line").success
    assert requests[0] == requests[1] and heard == ["Adding.", "done"]
    assert [message.content for message in agent.history if message.role == "assistant"] == heard
    assert guard.approve(guard.status().digest).status == "ok"
    assert (ws / "notes").read_text() == "line\n"


def test_an_error_field_in_a_stream_is_no_answer():
    with model_server(
        streams({"content": "Half"}, end=b'error: {"message": "full"}\n\ndata: [DONE]\n\n')
    ) as it:
        assert "full" in failure(it[0]).message


def test_streamed_reasoning_details_are_joined_so_that_they_can_be_masked():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "AA"}
    details = [text | {"text": "gh"}, text | {"text": "p_"}, text | {"signature": "s"}, sealed, sealed]
    reply = completed(streams(*({"reasoning_details": [it]} for it in details)))
    assert reply.extra["reasoning_details"] == [text | {"text": "ghp_", "signature": "s"}, sealed, sealed]
