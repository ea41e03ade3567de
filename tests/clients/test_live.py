"""A real client, its dev server, a browser and the person, all at once and with no restart."""

# ruff: noqa: F811

import pytest

from tests.clients.model import Call
from tests.clients.test_wrap import at_a_terminal, shell
from tests.clients.users import KEY, choose
from tests.dev_servers import open_app, published, save_by_rename, shows, vite_app
from tests.sandbox.network.test_ports import free_port
from tests.support import eventually, git
from tests.web.actions import approve, confirm, file, press
from tests.web.conftest import browser, expect, playwright, server, visit  # noqa: F401

pytestmark = pytest.mark.slow


def words(*values):
    """Far enough apart to be a hunk each."""
    return ("//\n" * 8).join(f'export const word{at} = "{value}";\n' for at, value in enumerate(values))


@pytest.fixture
def claude(room, ws):
    choose(room, "claude")
    room.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": room.model.url}
    vite_app(ws, {"words.js": words("one", "two", "three")})
    return at_a_terminal(room, "claude", "claude")


def turn(room, terminal, name, *calls):
    """Returns what the calls gave."""
    earlier = []

    def reply(request):
        earlier.append(len(request.results))
        done = earlier[-1] - earlier[0]
        return calls[done] if done < len(calls) else f"The {name} is over."

    room.model.script = [reply] * 20
    terminal.enter(f"go for the {name}")
    terminal.wait_for(f"The {name} is over.")
    return room.model.results[earlier[0] :]


def test_the_agent_the_app_and_the_person_keep_in_step(claude, room, ws, guard, browser, visit, expect):
    port, path = free_port(), str(ws / "words.js")
    read = Call("Read", {"file_path": path})
    serve = Call("Bash", {"command": f"npm run dev -- --port {port}", "run_in_background": True})
    turn(room, claude, "start", serve, read)
    eventually(lambda: any(port in it.ports for it in guard.jobs()))
    with published(ws, port) as address, open_app(browser, address) as app:
        shows(app, "one two three")
        pairs = ('"one"', '"good"'), ('"two"', '"bad"')
        edits = [
            Call("Edit", {"file_path": path, "old_string": old, "new_string": new}) for old, new in pairs
        ]
        turn(room, claude, "edit", *edits)
        shows(app, "good bad three")
        eventually(guard.steps)  # the hook has ended the turn

        save_by_rename(ws / "words.js", words("one", "two", "mine"))
        shows(app, "good bad mine")

        review = visit()
        press(file(review, "words.js"), "Reject hunk 2")
        confirm(review, "Reject")
        shows(app, "good two mine")
        expect(review.locator(".hunk")).to_have_count(1)
        approve(review)
        expect(review.locator(".outcome")).to_contain_text("Applied 1 change.")
        assert (ws / "words.js").read_text() == words("good", "two", "mine") and guard.status() is None

        git(ws, "commit", "-qam", "together")
        again = Call("Edit", {"file_path": path, "old_string": '"mine"', "new_string": '"ours"'})
        look = shell("claude", "git log --format=%s; git status -sb")
        seen, history, _ = turn(room, claude, "look", read, look, again)
        assert all(f'"{word}"' in seen for word in ("good", "two", "mine")) and "bad" not in seen
        assert history.startswith("together\nstart\n## main") and "words.js" not in history
        shows(app, "good two ours")
    assert [it.path for it in guard.status().changes] == ["words.js"]


def test_the_person_decides_after_esc_and_after_ctrl_z(claude, room, ws, guard):
    room.model.script = [shell("claude", "echo 1 > first; tail -f first")]
    claude.enter("go")
    eventually(guard.status)
    claude.press("Escape")
    claude.wait_for("Interrupted")
    status = room.run("agentguard", "status").stdout
    assert "first" in status and "a client is running" in status and guard.steps() == []

    claude.press("C-z")
    claude.wait_for("Stopped")
    claude.enter("clear; agentguard status && agentguard approve")
    assert "+1" in claude.wait_for("[y/N]")
    claude.enter("y")
    claude.wait_for("Applied 1 change")
    (ws / "first").write_text("1\nmine\n")
    claude.enter("clear; fg")
    claude.wait_for("bypass permissions")
    [seen] = turn(room, claude, "look", shell("claude", "cat first; echo 2 >> first"))
    assert seen.startswith("1\nmine") and "+2" in guard.diff() and guard.status().conflicts == []
