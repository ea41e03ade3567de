import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard import Agent, AgentRunner, GuardError, Message, ScriptedAdapter, ToolCall
from agentguard.agent import tokens
from agentguard.agent.window import fit
from tests.support import populate

SYSTEM = Message("system", "The instructions.")
MARK = "untrusted-0123456789abcdef"


def step(number, size, notice=""):
    call = ToolCall("read_file", {"path": f"f{number}"}, f"id{number}")
    result = f"{notice}f{number}, read.\n<{MARK} note=''>\n{'word ' * size}\n</{MARK}>"
    return [Message("assistant", "", (call,)), Message("tool", result, (call,))]


def test_old_results_are_shortened_before_old_turns_go():
    history = [
        Message("user", "The task."),
        *step(1, 300, "notice: rename it\n"),
        *step(2, 300),
        *step(3, 300),
    ]
    assert fit(SYSTEM, history, 2000) == [SYSTEM, *history]
    system, *shorter = fit(SYSTEM, history, 1500)
    assert system == SYSTEM and shorter[3:] == history[3:]
    assert shorter[2].content.startswith("notice: rename it\nf1, read.\n[left out")
    system, *shortest = fit(SYSTEM, history, 760)
    assert "earlier steps are left out" in system.content
    assert [it.tool_calls[0].id for it in shortest[1:]] == ["id2", "id2", "id3", "id3"]
    assert shortest[0] == history[0] and shortest[-1] == history[-1]


turns = st.one_of(
    st.text(max_size=300).map(lambda text: [Message("user", text)]),
    st.text(max_size=900).map(lambda text: [Message("assistant", text)]),
    st.builds(step, st.integers(0, 9), st.integers(0, 3000)),
)


@given(st.lists(turns, max_size=12), st.integers(0, 3000))
def test_a_request_fits_and_keeps_the_task_and_each_calls_result(rest, room):
    history = [Message("user", "The task."), *(message for turn in rest for message in turn)]
    try:
        request = fit(SYSTEM, history, room)
    except GuardError as error:
        assert error.code == "context_too_small" and room < 1500
        return
    assert sum(map(tokens.of_message, request)) <= room
    assert request[0].content.startswith(SYSTEM.content) and request[1].role == "user"
    latest = [it.content for it in history if it.role == "user"][-1]
    assert any(latest in it.content for it in request if it.role == "user")
    asked, answered = (
        [c.id for it in request if it.role == r for c in it.tool_calls] for r in ("assistant", "tool")
    )
    assert asked == answered
    assert all(it.content.count(MARK) in (0, 2) for it in request)


def test_pages_fit_and_lead_through_a_whole_file(guard, ws):
    populate(
        ws, {"long.py": "".join(f"value_{n} = compute(first, second)  # a remark\n" for n in range(400))}
    )
    seen = []

    def go_on(messages):
        seen.append(messages[-1].content)
        more = re.search(r"more from offset (\d+)", messages[-1].content)
        return ToolCall("read_file", {"path": "long.py", "offset": int(more[1])}) if more else "done"

    agent = Agent(
        ScriptedAdapter([ToolCall("read_file", {"path": "long.py"}), *[go_on] * 30]), context_tokens=4096
    )
    assert AgentRunner(guard).run(agent, "Read it.").output == "done"
    assert re.findall(r"\|value_(\d+) ", "".join(seen)) == list(map(str, range(400)))
    assert "value_399" in guard.call("read_file", {"path": "long.py"}).output  # the guard's own page again


def test_a_long_write_and_a_long_output_do_not_end_the_run(guard):
    write = ToolCall("write_file", {"path": "big", "content": "a line of text\n" * 5000})
    agent = Agent(
        ScriptedAdapter([write, ToolCall("run_command", {"command": "cat big"}), "done"]), context_tokens=4096
    )
    assert AgentRunner(guard).run(agent, "Write it.").success
    for request in agent.model.requests:
        assert (
            sum(
                len(it.content) + len(json.dumps([c.arguments for c in it.tool_calls]))
                for it in request
                if it.role != "tool"
            )
            < 6000
        )
    assert "a line of text" in agent.model.requests[-1][-1].content
    assert agent.history[1].tool_calls[0].arguments == write.arguments


def test_a_context_that_cannot_hold_the_tools_is_an_error_before_any_request(guard):
    agent = Agent(ScriptedAdapter(["never"]), context_tokens=1000)
    assert AgentRunner(guard).run(agent, "go").error.code == "context_too_small" and not agent.model.requests


def counting(count):
    def reply(messages):
        call = ToolCall("read_file", {"path": "a", "offset": len(messages)})
        return Message("assistant", "", (call,), prompt_tokens=count(sum(len(it.content) for it in messages)))

    return ScriptedAdapter([*[reply] * 5, "done"])


@pytest.mark.parametrize(
    ("count", "warnings"),
    [
        (lambda size: 1400 + size // 4, 0),
        (lambda size: min(4096, 1400 + size // 4), 1),
        (lambda size: 512, 1),
    ],
)
def test_a_count_that_shows_a_cut_is_warned_of_once(guard, ws, caplog, count, warnings):
    populate(ws, {"a": "some ordinary words on a line\n" * 200})
    assert AgentRunner(guard).run(Agent(counting(count)), "go").success
    assert len([it for it in caplog.messages if "cut the prompt" in it]) == warnings


def test_a_server_that_counts_more_gets_less(guard, ws):
    populate(ws, {"a": "some ordinary words on a line\n" * 2000})
    agent = Agent(counting(lambda size: 2500 + size // 2), context_tokens=8000)
    assert AgentRunner(guard).run(agent, "go").success
    assert max(2500 + sum(len(it.content) for it in request) // 2 for request in agent.model.requests) < 8000


def rejection(words):
    return f"notice: the person rejected a part: {words}\nTaken back:\n" + "| +x = compute(y)\n" * 150


@pytest.mark.parametrize("earlier", [[], [Message("user", "Another task."), Message("assistant", "Done.")]])
@pytest.mark.parametrize("later", [0, 9])
def test_a_review_displaces_neither_the_task_nor_its_own_words(earlier, later):
    steps = [message for number in range(9) for message in step(number, 300)]
    review = Message("user", rejection("too loud") + rejection("too long"))
    history = [*earlier, Message("user", "The task."), *steps, review, *steps[: 2 * later]]
    request = fit(SYSTEM, history, 1200)
    assert sum(map(tokens.of_message, request)) <= 1200
    assert all(any(words in it.content for it in request) for words in ("The task.", "too loud", "too long"))


@pytest.mark.parametrize("later", [[], step(2, 100)])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_comment_outlasts_the_result_that_brought_it(later, is_first):
    comment = "Please " + "think of the others, " * 110
    said = f"{rejection('no')}notice: the person commented on f1: {comment}\n"
    asked, result = step(1, 3000)
    result = Message(
        "tool", said + result.content if is_first else f"{result.content}\n\n{said}", asked.tool_calls
    )
    request = fit(SYSTEM, [Message("user", "The task."), asked, result, *later], 1500)
    assert comment in request[3].content and request[3].content.count(MARK) in (0, 2)
