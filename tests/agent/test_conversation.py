import json

import pytest

from agentguard import Agent, AgentRunner, GuardError, Message, ScriptedAdapter, ToolCall
from tests.support import populate

TODO = [{"text": "Fix it", "status": "in_progress"}]


def loaded(path, *replies):
    agent = Agent(ScriptedAdapter(replies))
    agent.load(path)
    return agent


def test_an_agent_goes_on_from_what_it_saved(guard, tmp_path):
    signed = ToolCall("todo", {"items": TODO}, extra={"extra_content": {"signature": "c2lnbmVk" * 8}})
    agent = Agent(
        ScriptedAdapter([Message("assistant", "Plan.", (signed,), {"reasoning": "I think"}), "one"])
    )
    AgentRunner(guard).run(agent, "first \udcff")
    agent.save(tmp_path / "talk.json")
    again = loaded(tmp_path / "talk.json", "two")
    assert again.todo == TODO and again.history[:2] == agent.history[:2]
    assert [it.content for it in again.history] == [it.content for it in agent.history]
    assert AgentRunner(guard).run(again, None).output == "one" and not again.model.requests
    assert AgentRunner(guard).run(again, "second").output == "two"
    assert "Fix it" in again.model.requests[0][0].content
    assert (tmp_path / "talk.json").stat().st_mode & 0o077 == 0


def test_no_secret_is_saved(guard, ws, tmp_path):
    known, token = "tangerine" + "Q7x4", "ghp_" + "a1B2" * 9
    populate(ws, {".env": f"DB_PASSWORD={known}\n"})
    words = f"use {known} and {token}"
    calls = (ToolCall("todo", {"items": [{"text": words, "status": "done"}]}),)
    agent = Agent(ScriptedAdapter([Message("assistant", words, calls, {"reasoning": words}), words]))
    AgentRunner(guard, save_to=tmp_path / "kept.json").run(agent, words)
    agent.save(tmp_path / "plain.json")
    kept, plain = (tmp_path / "kept.json").read_text(), (tmp_path / "plain.json").read_text()
    assert known not in kept and token not in kept + plain and known in plain
    assert agent.history[0].content == words


def test_calls_that_were_cut_short_are_answered_and_not_run_again(guard, tmp_path):
    calls = tuple(ToolCall("write_file", {"path": name, "content": ""}, name) for name in "abc")
    history = [Message("user", "go"), Message("assistant", "", calls), Message("tool", "ok", calls[:1])]
    Agent(ScriptedAdapter([]), history=history).save(tmp_path / "talk.json")
    agent = loaded(tmp_path / "talk.json", "done")
    assert AgentRunner(guard).run(agent, None).success and guard.status() is None
    answers = [(it.tool_calls[0].id, it.content[:9]) for it in agent.model.requests[0][3:]]
    assert answers == [("a", "ok"), ("b", "no result"), ("c", "no result")]


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"v": 2}', json.dumps({"v": 1, "todo": [], "history": [{"role": "tool"}]}), None],
)
def test_a_file_that_is_missing_damaged_or_newer_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "talk.json").write_text(content)
    with pytest.raises(GuardError, match=r"talk\.json"):
        loaded(tmp_path / "talk.json")


def test_arguments_and_reasoning_are_masked_as_in_the_log(guard, tmp_path):
    plain, token, signature = "tangerine" + "Q7x4", "ghp_" + "a1B2" * 9, "AKIA" + "A1B2" * 4
    deep = json.loads("[" * 600 + "]" * 600)
    call = ToolCall("login", {"password": plain, "argv": ["--token", plain], "raw": b"x", "deep": deep})
    extra = {
        "reasoning": f"\u5bc6\u7801{token}",
        "reasoning_details": [{"text": token, "signature": signature, "deep": deep}],
    }
    agent = Agent(ScriptedAdapter([Message("assistant", "", (call,), extra), "done"]))
    assert AgentRunner(guard, save_to=tmp_path / "kept.json").run(agent, "go").success
    agent.save(tmp_path / "plain.json")
    for name in ("kept.json", "plain.json"):
        saved = (tmp_path / name).read_text()
        assert plain not in saved and token not in saved and signature in saved


def test_a_notice_that_came_with_a_context_file_survives_a_failed_request(guard, tmp_path):
    guard.call("write_file", {"path": "a", "content": "x\n"})
    guard.comment("a:1", "Say goodbye")
    agent = Agent(ScriptedAdapter([]), context_files=["a"])
    assert not AgentRunner(guard, save_to=tmp_path / "talk.json").run(agent, "go").success
    assert "Say goodbye" in loaded(tmp_path / "talk.json").history[-1].content


def test_a_comment_is_handed_over_as_it_was_written(guard):
    guard.call("write_file", {"path": "a", "content": "x\n"})
    guard.comment("a", "pass key_token=next_token here")
    assert guard.take_notices()[0].endswith("pass key_token=next_token here")
