"""What `wrap` makes of hooks, with a shell that speaks as Claude Code. tests/clients has the real one."""

# ruff: noqa: F811

import json
import os
import shlex
import shutil

import pytest

from agentguard.core.decide.decision import Decision
from agentguard.core.wrap.dialect import COMMANDS
from tests.cli.sessions import agentguard
from tests.cli.wrapped import TURN, Running, no_keys, policy  # noqa: F401
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import approve, eventually, git, logged, populate, repository

_ASK = (
    "import os, sys, urllib.request as u;"
    " u.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', sys.argv[1].encode())"
)


class Client(Running):
    def hook(self, moment, **fields):
        """Returns the text for the model."""
        report = json.dumps({"session_id": "one", "hook_event_name": moment} | fields)
        answer = self.do(f"printf %s {shlex.quote(report)} | {COMMANDS[moment]}; echo").splitlines()[-1]
        return json.loads(answer)["hookSpecificOutput"]["additionalContext"] if answer else ""

    def ask_model(self, text):
        self.do(shlex.join(["python3", "-c", _ASK, json.dumps({"messages": [text]})]))

    def hears(self, moment="after"):
        self.ask_model(text := self.hook(moment, tool_name="Read"))
        return text

    def claims(self, command, meanwhile=":", **ending):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "id"}
        self.hook("before", **call)
        meanwhile() if callable(meanwhile) else self.do(meanwhile)
        self.hook("after", **call, **(ending or {"tool_response": {"stdout": "passed"}}))


@pytest.fixture
def start(project, tmp_path, monkeypatch):
    populate(tmp_path, {"bin/claude": f"#!/bin/sh\nexec {shutil.which('bash')}\n"})
    (tmp_path / "bin/claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    clear_proxies(monkeypatch)
    started = []
    with web_server() as model:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{model.port}")
        yield lambda: started.append(Client("claude")) or started[-1]
        for it in started:
            it.process.kill()
            it.process.wait()


def evidence(guard):
    return {it.command: (it.exit_code, it.current) for it in guard.status().evidence}


def test_a_notice_stays_until_it_has_gone_to_the_model(start, guard):
    client = start()
    client.ask_model("hello")
    guard.comment("a.txt", "kumquat")
    client.do('echo \'{"prompt": "x"}\' | env true agentguard-hook-prompt | :')  # a hook that dies
    eventually(lambda: logged(guard, "client_prompted"))
    client.hook("end")
    assert "kumquat" in client.hook("after")
    assert client.hook("after") == ""  # a call beside the first
    client.ask_model("without it")
    assert client.hook("end") == ""
    assert "kumquat" in client.hook("prompt", prompt="again")
    client.end()

    client = start()
    assert "kumquat" in client.hook("prompt", prompt="after an exit")
    client.process.kill()
    client.process.wait()

    client = start()
    assert "kumquat" in client.hears("prompt")
    assert client.hook("end") == client.hears() == ""
    client.end()
    assert start().hears("prompt") == "" and len(logged(guard, "client_told")) == 1


@pytest.mark.parametrize("keeps", [False, True])
def test_a_notice_comes_again_only_if_its_prompt_has_left_the_conversation(start, guard, keeps):
    client = start()
    guard.comment("a.txt", "kumquat")
    page = client.hears("prompt")
    assert "kumquat" in page
    assert client.hook("prompt", prompt="after an interrupt") == ""
    client.ask_model(page * keeps)
    client.ask_model("a title for this")
    assert ("kumquat" in client.hears("end")) != keeps
    assert client.hook("end") == client.hook("prompt") == "" and len(logged(guard, "client_told")) == 1


def test_a_plan_that_was_sent_back_is_submitted_only_by_a_turn_that_has_heard_so(start, guard):
    client = start()
    client.do("echo 1 > new")
    guard.decide(Decision(digest=guard.status().digest, send_back="kumquat"))
    client.ask_model(client.hook("end", last_assistant_message="Done."))
    assert guard.wait(0) is None
    client.hook("end", last_assistant_message="It is right as it is.")
    assert guard.wait(0)


def test_a_client_that_avoids_the_relay_is_told_once(start, guard):
    client = start()
    guard.comment("a.txt", "kumquat")
    assert "kumquat" in client.hook("after")
    assert client.hook("end") == client.hook("prompt") == ""
    assert [it["claimed"] for it in logged(guard, "client_told")] == [True]


def test_a_client_that_drops_the_review_is_not_kept_going_for_ever(start, guard):
    client = start()
    client.do("echo 1 > new")
    client.ask_model("hello")
    guard.decide(Decision(digest=guard.status().digest, send_back="kumquat"))
    assert "kumquat" in client.hook("end")
    assert client.hook("end") == ""
    assert "kumquat" in client.hears("prompt")


def test_it_hears_of_edits_conflicts_rewinds_and_what_was_left_out(start, project, guard, policy):
    policy('paths.protected = ["b.txt"]')
    client = start()
    client.hook("prompt", prompt="edit things")
    client.do("echo 1 > b.txt; echo theirs > new; rm docs/c.md")
    client.hook("end")
    assert "left out of the plan" in (heard := client.hears("prompt")) and "b.txt" in heard
    client.hook("end")
    assert guard.correct("new", 1, 1, "mine", digest=guard.status().digest).status == "ok"
    assert "+mine" in (heard := client.hears()) and "b.txt" not in heard
    assert guard.rewind(1).status == "ok"
    populate(project, {"docs/c.md": "ocean\n"})
    guard.refresh()
    heard = client.hears()
    assert "your turn (edit things)" in heard and "conflict: the person changed docs/c.md" in heard
    assert "show_plan" not in heard and "discard_changes" not in heard and client.hears() == ""


def test_a_claimed_pass_holds_only_for_the_files_that_it_ran_on(start, project, guard):
    client = start()
    client.do("echo 1 > new; echo 1 > cheat")
    client.claims("make test")
    assert evidence(guard) == {"make test": (0, True)}
    client.do("rm cheat")
    client.hook("end")
    assert evidence(guard) == {"make test": (0, False)}

    client.claims("make test")
    assert evidence(guard) == {"make test": (0, True)}
    populate(project, {"b.txt": "saved\n"})
    assert [it.drifted for it in guard.status().evidence] == [["b.txt"]]

    client.claims("make fmt", "echo 2 > new; echo 1 > other")
    assert (
        "make fmt: exit 0 by the client's word, on this plan (it changed new, other itself)" in guard.diff()
    )
    client.claims("make during", lambda: guard.reject(only=["other"]))
    client.hook(
        "after", tool_name="Bash", tool_input={"command": "make unseen"}, tool_response={"stdout": ""}
    )
    assert evidence(guard)["make during"] == evidence(guard)["make unseen"] == (0, False)


@pytest.mark.parametrize("tool", ["Edit", "Bash"])
def test_an_edit_by_a_call_beside_a_command_is_not_the_commands_own(start, guard, tool):
    def beside(line):
        call = {"tool_name": tool, "tool_input": {"command": "make other"}, "tool_use_id": "other"}
        client.hook("before", **call)
        client.do(line)
        client.hook("after", **call)

    client = start()
    client.do("echo 1 > new")
    client.claims("make test", lambda: beside(":"))
    assert evidence(guard)["make test"] == (0, True)
    client.claims("make test", lambda: beside("echo 2 > new"))
    assert evidence(guard)["make test"] == (0, False)


def test_only_a_reported_zero_counts_as_a_pass(start, guard):
    client = start()
    client.do("echo 1 > new")
    for command in ("make slow", "make cut", "cat a.txt", "make | tail"):
        client.claims(command)
    client.claims("make slow", tool_response={"stdout": "", "backgroundTaskId": "b"})
    client.claims("cat missing", error="Exit code 1\nno such \x1b[2Jfile")
    client.hook("before", tool_name="Bash", tool_input={"command": "make cut"})
    client.hook("end")
    found = {it.command: (it.exit_code, it.failed) for it in guard.status().evidence if it.claimed}
    unknown = dict.fromkeys(["make slow", "make cut"], (None, True))
    assert found == unknown | {"cat missing": (1, True), "make | tail": (0, False)}
    assert "\x1b" not in guard.diff() and "| no such " in guard.diff() and "last stage" in guard.diff()


def test_a_turn_has_its_prompt_and_last_words_with_no_secret(start, project, guard, state_dir):
    secret = "ghp_" + "a1B2c3" * 6
    repository(project, {})
    client = start()
    client.hook("prompt", prompt=f"use {secret}")
    client.claims(f"make {secret}", "echo 1 > first", tool_response={"stdout": secret})
    digest = guard.status().digest
    client.hook("end", last_assistant_message=f"I used {secret}")
    assert (guard.status().digest, guard.status().submitted) == (digest, True)
    assert "> I used [REDACTED]" in guard.diff()
    client.hook("prompt", prompt="<task-notification>")
    client.do("echo 2 > second")
    assert "I used" not in guard.diff() and not guard.status().submitted
    client.do(f"{TURN}; echo 3 > third; {TURN}")
    client.hook("prompt", prompt="the last")
    client.do("echo 4 > fourth")
    client.process.kill()
    client.process.wait()
    guard.status()
    titles = ["use [REDACTED]", "use [REDACTED]", "claude", "the last"]
    assert [it.title for it in guard.steps()] == titles and "the last" in agentguard("steps").stdout
    turn, prompt, call = (
        logged(guard, it)[0] for it in ("tool_completed", "client_prompted", "client_called")
    )
    assert turn["call"] == prompt["call"] == call["call"] == guard.past().steps[0].call
    assert turn["prompt"] == prompt["prompt"] == titles[0]
    assert "[claimed] make [REDACTED] (exit 0)" in agentguard("audit", "show").stdout
    assert not [it for it in state_dir.rglob("*") if it.is_file() and secret.encode() in it.read_bytes()]

    start().hook("end", last_assistant_message="Anything else?")
    assert "Anything else?" in guard.diff() and approve(guard, branch="ready").status == "ok"
    assert "Anything" not in git(project, "log", "ready")  # no digest covered those words


def test_a_malformed_report_harms_nothing(start, guard):
    client = start()
    guard.comment("a.txt", "kumquat")
    reports = ["echo", "echo '[1]'", "printf '\\377{'", "yes [ | head -99999", "head -c 9000000 /dev/zero"]
    for moment in ("prompt", "before", "after", "end"):
        for report in reports:
            client.do(f"{report} | {COMMANDS[moment]}")
        odd = {
            "prompt": [1],
            "session_id": "--x; y",
            "cwd": "\0",
            "last_assistant_message": "\ud800" * 50_000,
        }
        client.hook(moment, tool_name="Bash", tool_input={"command": {"a": "\0"}}, agent_id=1, **odd)
    client.do(f"echo 1 > new; ({COMMANDS['end']}) < a.txt")
    assert len(guard.steps()) == 1 and "kumquat" in client.hook("after", session_id="--x; y")
    printed = client.end()
    assert "Traceback" not in printed and "To resume" not in printed
    assert agentguard("audit", "verify").exit_code == 0


def test_the_command_that_resumes_names_a_plan_that_is_not_the_default(start):
    first = start()
    first.ask_model("no hook has fired")
    second = start()
    second.hook("prompt", prompt="go")
    second.ask_model("go")
    hooked, unhooked = second.end(), first.end()
    assert hooked.endswith("  agentguard --plan default-2 wrap claude -- --resume one\n")
    assert unhooked.endswith("  agentguard wrap claude -- --continue\n")
    assert "No hook" in unhooked and "No hook" not in hooked


def test_a_command_that_leaves_very_many_changes_is_a_step_of_its_own(start, guard):
    client = start()
    client.hook("prompt", prompt="install")
    client.claims("make few", "touch {1..9}")
    assert guard.steps() == []
    client.claims("make many", "touch {1..1001}")
    assert [it.title for it in guard.steps()] == ["install"] and evidence(guard)["make many"] == (0, True)
