"""The README's and the guide's commands, typed as the pages have them, beside a real client."""

import json
import re

import pytest

from tests.clients.test_wrap import shell
from tests.clients.users import choose, ours, set_up
from tests.docs.manual import FENCE, ROOT
from tests.support import eventually, git, need, populate, repository

pytestmark = pytest.mark.slow

CALC = "def add(a, b):\n    return a - b\n"
CHECK = "python3 -c 'import calc; assert calc.add(2, 3) == 5'"
READY = "shift+tab to cycle"  # under the client's prompt


class Reader:
    """Follows one page. Each of its commands is found by how it starts, and is used once."""

    def __init__(self, room, page):
        self.room = room
        self.left = re.findall(r"(?m)^    (agentguard .*)", FENCE.sub("", (ROOT / page).read_text()))

    def _take(self, start):
        line = next(line for line in self.left if line.startswith(f"agentguard {start}"))
        self.left.remove(line)
        return line

    def run(self, start):
        done = self.room.run("sh", "-c", self._take(start))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def start(self, start, first_words):
        """At a terminal of its own, which is returned once it shows `first_words`."""
        terminal = self.room.terminal("env", "PAGER=cat", "bash", "-c", self._take(start))
        terminal.wait_for(first_words)
        return terminal

    def answer(self, start, question, answer):
        terminal = self.start(start, question)
        terminal.enter(answer)
        return terminal.wait_for("[exit 0]")


def turn(room, terminal, name, *calls):
    """Returns what the model was sent last."""
    room.model.script = [*calls, f"The {name} is over."]
    terminal.enter(f"go for the {name}")
    terminal.wait_for(f"The {name} is over.")
    return room.model.turns[-1].text


def command(line, **arguments):
    return ours("claude", "run_command", command=line, **arguments)


def edit(old, new):
    return ours("claude", "edit_file", path="calc.py", old=old, new=new)


def exit_and_approve(terminal):
    terminal.enter("/exit")
    assert "+    return a + b" in terminal.wait_for("[y/N]")
    terminal.enter("y")
    terminal.wait_for("[exit 0]")


@pytest.fixture(autouse=True)
def project(room, ws):
    choose(room, "claude")
    set_up(room, "claude")
    populate(room.home, {".gitconfig": "[user]\nname = Dev\nemail = dev@example.org\n"})
    package = json.dumps({"scripts": {"test": CHECK}})
    repository(ws, {"calc.py": CALC, "package.json": package, ".npmrc": "update-notifier=false\n"})


def test_the_readme_leads_to_a_reviewed_change(room, ws):
    reader = Reader(room, "README.md")
    reader.run("init")
    client = reader.start("launch", READY)
    turn(room, client, "fix", edit("a - b", "a + b"))
    assert (ws / "calc.py").read_text() == CALC
    exit_and_approve(client)
    assert "a + b" in (ws / "calc.py").read_text()
    assert reader.left == []


def test_the_daily_loop(room, ws):
    need("npm", "curl")
    reader = Reader(room, "docs/guide.md")
    reader.run("init")
    assert "backend    namespaces" in reader.run("doctor")
    client = reader.start("launch", READY)
    work = [edit("a - b", "a + b"), command("echo all: > Makefile"), command("git commit -qam fix")]
    turn(room, client, "fix", *work, command("python3 -m http.server 5173 -b 127.0.0.1", background=True))

    watch_the_app(reader, room)
    review_and_comment(reader, room, client)
    land(reader, room, client, ws)
    work_meanwhile(reader, room, client, ws)
    client.enter("/exit")
    client.wait_for("[exit 0]")

    assert "git push" in reader.run("check")
    reader.run("policy suggest")
    reader.run("policy trust")
    reader.run("run")
    assert "+def plus" in reader.run("diff") and "def add" in (ws / "calc.py").read_text()
    assert room.run("agentguard", "reject").returncode == 0

    populate(ws, {"calc.py": CALC})
    client = reader.start("wrap", READY)
    turn(room, client, "wrapped fix", shell("claude", "sed -i s/-/+/ calc.py"))
    exit_and_approve(client)

    assert "plan_applied" in reader.run("audit show")
    assert "wrapped fix" in reader.run("audit why")
    assert "chain intact" in reader.run("audit verify")
    assert reader.left == []


def watch_the_app(reader, room):
    eventually(lambda: json.loads(room.run("agentguard", "jobs", "--json").stdout)[0]["ports"])
    assert "5173" in reader.run("jobs")
    publisher = reader.start("jobs --publish", "http://127.0.0.1:5173")
    assert "a + b" in room.run("curl", "-s", "http://127.0.0.1:5173/calc.py").stdout
    publisher.press("C-c")
    publisher.wait_for("[exit")
    reader.run("try")


def review_and_comment(reader, room, client):
    server = reader.start("review --web", "http://127.0.0.1:")
    server.press("C-c")
    server.wait_for("[exit")
    assert "1 new commit" in reader.run("status")
    assert "+    return a + b" in reader.run("diff")
    reader.answer("review", "y,n", "q")

    reader.run("comment")
    reader.run("reject")
    heard = turn(room, client, "look", command("ls"))
    assert "Handle negative numbers too." in heard and "We do not use make." in heard
    assert "Restored 1 change" in reader.run("restore")
    assert "git commit" in reader.run("steps")
    reader.run("rewind")


def land(reader, room, client, ws):
    reader.answer("approve --branch", "[y/N]", "y")
    assert git(ws, "diff", "--name-only", "main", "fix-add") == "Makefile\ncalc.py\n"
    assert (ws / "calc.py").read_text() == CALC

    turn(room, client, "second fix", edit("a - b", "a + b"))
    reader.answer("approve", "[y/N]", "y")
    assert "a + b" in (ws / "calc.py").read_text()
    reader.run("undo")
    assert (ws / "calc.py").read_text() == CALC


def work_meanwhile(reader, room, client, ws):
    turn(room, client, "third fix", edit("a - b", "a + b"))
    populate(ws, {"calc.py": CALC.replace("a - b", "a * b")})
    assert "calc.py" in reader.run("refresh")
    reader.run("resolve")

    git(ws, "remote", "add", "origin", ".")  # to fetch from it waits as an action, and connects to nothing
    proposed = room.run("agentguard", "call", "run_command", '{"command": "git fetch origin"}')
    assert json.loads(proposed.stdout)["plan"]["actions"]
    reader.run("policy always")
    reader.answer("approve --actions", "N]", "y")
    plan = json.loads(room.run("agentguard", "status", "--json").stdout)
    assert plan["actions"] == plan["conflicts"] == [] and "a * b" in (ws / "calc.py").read_text()
    assert room.run("agentguard", "reject").returncode == 0
