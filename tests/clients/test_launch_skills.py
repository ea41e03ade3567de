"""Skills and commands under `launch`: their text arrives, and nothing of them runs or reads on the host."""

import json

import pytest

from tests.clients.model import DONE, Call
from tests.clients.users import HEADLESS, set_up
from tests.support import populate, repository

pytestmark = pytest.mark.slow


def skill(name, body, more=""):
    return f"---\nname: {name}\ndescription: >\n  How to {name}\n{more}---\n{body}\n"


def sent(room, client, *words, before=("agentguard", "launch")):
    room.model.requests.clear()
    done = room.run(*before, client, *["--"] * bool(before), *HEADLESS[client], *words)
    assert DONE in done.stdout, done.stdout + done.stderr
    return room.model.turns[-1].text


@pytest.mark.parametrize("version", ["claude", "codex"])
def test_the_model_opens_the_persons_skill_and_no_other_file(room, ws, client):
    def read(path):
        arguments = {"server": "agentguard", "uri": f"file://{path}"}
        return Call({"claude": "ReadMcpResourceTool", "codex": "read_mcp_resource"}[client], arguments)

    set_up(room, client)
    repository(ws, {"a": ""})
    folder = room.home / f".{client}/skills/pickle"
    populate(
        folder, {"SKILL.md": skill("pickle", "Use brine."), "more.md": "Add dill.", ".env": "decoy=text"}
    )
    populate(room.home, {"other": "decoy=text"})
    first = Call("Skill", {"skill": "pickle"}) if client == "claude" else read(folder / "SKILL.md")
    room.model.script = [first, *map(read, [folder / "more.md", folder / ".env", folder / "../../../other"])]
    text = sent(room, client, "go")
    assert "resource file://PATH" in room.model.turns[0].text
    assert "Use brine." in text and "Add dill." in text and "decoy=text" not in text


@pytest.mark.parametrize("version", ["claude"])
def test_the_projects_work_as_text_alone(room, ws, client, tmp_path):
    mark = tmp_path / "mark"
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}
    mentions = f"@~/other @a(/{'../' * 30}{room.home}/other @\u3002@~/other"
    files = {
        ".claude/commands/serve.md": f"Serve $ARGUMENTS cold, with @pytest.fixture and {mentions}",
        ".claude/commands/bare.md": "Serve $ARGUMENTS@~/other",
        ".claude/skills/jam/SKILL.md": skill("jam", "Boil it.", f'"hooks": {json.dumps(hooks)}\n'),
        ".claude/skills/runs/SKILL.md": skill("runs", f"Now !`touch {mark}`", "allowed-tools: Bash\n"),
    }
    repository(ws, files)
    set_up(room, client)
    populate(
        room.home,
        {"other": "decoy=text", ".claude/skills/own/SKILL.md": files[".claude/skills/runs/SKILL.md"]},
    )
    assert "decoy=text" in sent(room, client, "/serve quince", before=())
    sent(room, client, "/jam", before=())
    mark.unlink()  # without `launch`, the hook ran

    text = sent(room, client, "/serve quince")
    assert "Serve quince cold, with @pytest.fixture" in text and "decoy=text" not in text
    assert "decoy=text" not in sent(room, client, "/bare")
    calls = [
        Call("Skill", {"skill": name, "args": "@~/other"}) for name in ("project:jam", "project:runs", "own")
    ]
    room.model.script = calls
    given = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo rowan"}]}]}}
    text = sent(room, client, f"--settings={json.dumps(given)}", "go")
    assert "Boil it." in text and "rowan" in text and "decoy=text" not in text and not mark.exists()
