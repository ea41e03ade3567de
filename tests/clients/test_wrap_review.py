"""Real clients under `wrap` hear the review, and tell of their prompts, commands and last words."""

# ruff: noqa: F811

import shlex
import threading

import pytest

from agentguard.core.decide.decision import Decision
from agentguard.core.wrap.dialect import NUDGE
from tests.clients.model import Call
from tests.clients.test_wrap import at_a_terminal, client, create, headless, leave, shell  # noqa: F401
from tests.support import approve, eventually, logged, populate

pytestmark = pytest.mark.slow

BOTH = pytest.mark.parametrize("version", ["claude", "codex"])


def ok(result):
    assert result.status == "ok", result.output


def times(room, *words):
    """How often the model's last request held each. One for a title has no results."""
    last = [request for request in room.model.turns if request.results][-1]
    return [last.text.count(word) for word in words]


def send_back(guard, message):
    ok(guard.decide(Decision(digest=guard.status().digest, send_back=message)))


def resume_command(printed):
    return shlex.split(printed.rpartition("To resume in the sandbox:")[2].strip().splitlines()[0])


def test_it_reports_its_work_and_hears_the_review_after_a_call_and_on_resuming(
    room, ws, version, client, make_guard
):
    def comment_then_test(request):
        ok(guard.comment("new.txt:1", "name it kumquat"))
        return shell(version, "sh check.sh")

    guard = make_guard(plan="side")
    populate(ws, {"check.sh": "grep -q fixed calc.py && echo passed || { echo 1 failed; exit 3; }\n"})
    room.model.script = [
        create(version, ws / "new.txt", "made"),
        comment_then_test,
        shell(version, "echo '# fixed' >> calc.py"),
        shell(version, "cat calc.py"),
        shell(version, "sh check.sh && echo again"),
        "The check passes now.",
    ]
    first = headless(client)
    done = room.run(first[0], "--plan", "side", *first[1:])
    assert done.returncode == 0, done.stderr
    assert [it.text.count("name it kumquat") for it in room.model.turns] == [0, 0, 1, 1, 1, 1]
    evidence = [(it.command, it.exit_code, it.current, it.output.strip()) for it in guard.status().evidence]
    assert evidence[0][:3] == ("sh check.sh", 3, False) and evidence[0][3].endswith("1 failed")
    assert evidence[2:] == [("sh check.sh && echo again", 0, True, "passed\nagain")]
    assert "> The check passes now." in done.stderr and "| passed" in done.stderr
    assert guard.steps()[-1].title.strip('"') == "go"
    assert [it["claimed"] for it in logged(guard, "client_told")] == [False]
    assert len(logged(guard, "client_called")) == 5

    ok(guard.reject("no quince here", only=["new.txt"]))
    ok(approve(guard))
    resume = resume_command(done.stderr)
    assert resume[:6] == ["agentguard", "--plan", "side", "wrap", client, "--"]
    for _ in range(2 if client in ("claude", "codex") else 1):  # the others are slow to start
        again = room.run(*resume[:3], *headless(client, *resume[6:])[1:])
        heard = times(
            room, "The check passes now.", "name it kumquat", "no quince here", "approved and applied"
        )
        assert heard == [1, 1, 1, 1], again.stderr


@BOTH
def test_a_long_review_that_is_sent_back_during_the_last_answer_arrives_whole(
    room, ws, version, client, guard
):
    words = [f"w{number}é" for number in range(3000)]

    def review(request):
        ok(guard.comment("new.txt", " ".join(words)))
        send_back(guard, "try kumquat")
        return "I am done."

    room.model.script = [create(version, ws / "new.txt", "made"), review]
    assert room.run(*headless(client)).returncode == 0
    sent = str(room.model.turns[-1].body)
    assert {sent.count(word) for word in (*words, "try kumquat")} == {1}


@pytest.mark.parametrize("version", ["claude"])
def test_a_subagent_is_not_given_the_review(room, ws, version, client, guard):
    def comment(request):
        ok(guard.comment("calc.py", "name it kumquat"))
        return shell(version, "echo 1 > new.txt")

    task = {"description": "A task", "prompt": "Do it", "subagent_type": "general-purpose"}
    room.env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
    room.model.script = [Call("Agent", task | {"run_in_background": False}), comment, "The task is over."]
    assert room.run(*headless(client)).returncode == 0
    assert [it.text.count("name it kumquat") for it in room.model.turns] == [0, 0, 0, 1]
    assert [bool(it.get("agent")) for it in logged(guard, "client_called")] == [True, False]


@BOTH
def test_at_a_terminal_sending_back_wakes_it_and_the_printed_command_resumes(
    room, ws, version, client, guard
):
    def turn(name, *calls):
        seen = []

        def reply(request):
            if not request.results and name != "start":
                return "A title"
            seen.append(len(request.results))
            done = seen[-1] - seen[0]
            return calls[done] if done < len(calls) else f"The {name} is over."

        room.model.script = [reply] * 20

    def ends(name):
        terminal.wait_for(f"The {name} is over.")
        eventually(lambda: f"> The {name} is over." in guard.diff())

    terminal = at_a_terminal(room, version, client)
    turn("start", create(version, ws / "new.txt", "first"))
    terminal.enter("make a file")
    ends("start")

    for fruit in ("kumquat", "quince"):  # twice, since each hook that waits wakes it once
        turn(fruit, shell(version, f"echo {fruit} >> new.txt"))
        ok(guard.comment("new.txt:1", f"add a {fruit}"))
        send_back(guard, f"see my {fruit} comment")
        ends(fruit)
    assert times(room, "add a kumquat", "my kumquat", "add a quince", "my quince", NUDGE) == [1, 1, 1, 1, 2]

    turn("wait", shell(version, "echo 1 > waiting; tail -f waiting"))
    ok(guard.comment("new.txt", "add a medlar"))
    terminal.enter("now wait")
    eventually(lambda: "waiting" in [it.path for it in guard.status().changes])
    assert times(room, "add a medlar", NUDGE) == [1, 2]
    terminal.press("Escape")
    terminal.wait_for("nterrupted")
    turn("interruption", shell(version, "rm waiting"))
    send_back(guard, "stop waiting")
    if client == "codex":  # which takes no queued message after an interrupt
        terminal.enter("carry on")
    ends("interruption")
    back = "(you sent the plan back)"
    last = "carry on" if client == "codex" else back
    assert [it.title for it in guard.steps()] == ["make a file", back, back, "now wait", last]

    leave(terminal, client)
    terminal.wait_for("[y/N]")
    terminal.enter("n")
    resume = resume_command(
        terminal.wait_for("wrap " + client + " -- " + {"claude": "--resume", "codex": "resume"}[client])
    )
    turn("return", shell(version, "echo more >> new.txt"))
    send_back(guard, "add a loquat")
    terminal.enter(f"clear; {shlex.join(resume)}")
    if client == "codex":  # none of its hooks fires before a prompt
        terminal.wait_for("The interruption is over.")
        terminal.enter("go on")
    ends("return")
    assert times(room, "add a kumquat", "add a medlar", "stop waiting", "add a loquat") == [1] * 4

    turn("work", shell(version, "echo 1 > busy; until test -e go; do sleep 0.1; done"))
    terminal.enter("work on")
    eventually(lambda: "busy" in [it.path for it in guard.status().changes])
    send_back(guard, "add a sloe")
    (ws / "go").touch()
    ends("work")
    assert times(room, "add a sloe") == [1]


@BOTH
def test_a_comment_outlasts_a_prompt_that_is_interrupted_before_its_answer(room, ws, version, client, guard):
    asked, released = threading.Event(), threading.Event()

    def reply(request):
        if "second try" in request.text:
            return "It is heard." if "add a kumquat" in request.text else "Nothing so far."
        if "add a kumquat" in request.text:
            asked.set()
            released.wait(180)
        return "It is made." if request.results else create(version, ws / "new.txt", "first")

    room.model.script = [reply] * 20
    terminal = at_a_terminal(room, version, client)
    terminal.enter("make a file")
    eventually(lambda: "> It is made." in guard.diff())
    ok(guard.comment("new.txt", "add a kumquat"))
    terminal.enter("first try")
    assert asked.wait(90)
    terminal.wait_for("esc to interrupt")
    terminal.press("Escape")
    eventually(lambda: "esc to interrupt" not in terminal.screen())
    terminal.enter("second try")
    eventually(lambda: "> It is heard." in guard.diff())
    released.set()
    assert times(room, "add a kumquat") == [1]


@pytest.mark.parametrize("version", ["opencode", "opencode2"])
def test_sending_back_wakes_opencode(room, ws, version, client, guard):
    def reply(request):
        if "add a kumquat" in request.text:
            return "It is revised."
        return "It is made." if request.results else create(version, ws / "new.txt", "first")

    room.model.script = [reply] * 20
    terminal = at_a_terminal(room, version, client)
    terminal.enter("make a file")
    eventually(lambda: "> It is made." in guard.diff())
    send_back(guard, "add a kumquat")
    terminal.wait_for("It is revised.")
    assert times(room, "add a kumquat", NUDGE) == [1, 1]


@pytest.mark.parametrize("version", ["gemini"])
def test_gemini_goes_on_when_it_is_sent_back_during_its_last_answer(room, ws, version, client, guard):
    def review(request):
        send_back(guard, "add a kumquat")
        return "I am done."

    room.model.script = [create(version, ws / "new.txt", "made"), review]
    assert room.run(*headless(client)).returncode == 0
    assert times(room, "add a kumquat") == [1]


@pytest.mark.parametrize("version", ["codex"])
def test_a_command_that_codex_comes_back_to_has_its_status(room, ws, version, client, guard):
    command = "echo early | tee new.txt; read -r line; echo got $line; exit 4"
    code = f"""let ran = await tools.exec_command({{cmd: {command!r}, tty: true, yield_time_ms: 250}});
for (let chars = "it\\n"; ran.session_id; chars = "")
  ran = await tools.write_stdin({{session_id: ran.session_id, chars}});"""
    room.model.script = [Call("exec", f'// @exec: {{"yield_time_ms": 150000}}\n{code}', "functions")]
    assert room.run(*headless(client)).returncode == 0
    [ran] = guard.status().evidence
    assert (ran.command, ran.exit_code, ran.current) == (command, 4, True)
    assert "early" in ran.output and "got it" in ran.output
