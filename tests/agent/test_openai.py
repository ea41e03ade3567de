import contextlib
import json
import socket
import threading

import pytest

from agentguard import Agent, AgentRunner, Message, OpenAICompatibleAdapter
from agentguard.errors import Failed, Invalid
from tests.agent.server import model_server, says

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
    assert pauses == [0.5, 1.0]
    with model_server(*[(429, {})] * 5) as (url, requests):
        assert "429" in failure(url, retries=3).message
    assert len(requests) == 4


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


@pytest.mark.parametrize(
    "url", ["", "localhost:1", "file:///x", "http://", "http://[", "http://u:p@h", "http://h:x"]
)
def test_a_base_url_must_be_a_plain_http_address(url):
    with pytest.raises(Invalid, match="base URL"):
        OpenAICompatibleAdapter(url, "tiny")


def test_an_error_does_not_repeat_the_key_that_the_server_echoes():
    key = "k3y" + "Zq81Lmx0Pw7"
    with model_server((401, {"error": f"incorrect key {key}"})) as (url, _):
        assert "incorrect key [REDACTED]" in failure(url, api_key=key).message
