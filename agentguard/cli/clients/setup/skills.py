"""Skills and commands under `launch`, where nothing of the project's may run and the model has no file tool.

The project's are written anew as plain text. The files of the person's own are served beside the tools.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentguard.base.storage import is_within
from agentguard.cli.clients.setup.along import private_files
from agentguard.cli.clients.setup.copies import Copies, LeftOut
from agentguard.cli.clients.setup.places import Places
from agentguard.core.wrap.given import Sight
from agentguard.integrations.clients import KnownClient, ProjectSkills

_MOST_BYTES = 1 << 20
_HEAD = re.compile(r"---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)", re.S)
_FIELD = re.compile(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)")
_TEXT_FIELDS = ("description", "when_to_use", "argument-hint")
_SWITCHES = ("disable-model-invocation", "user-invocable")
_RUNS = re.compile(r"(?<!\S)!`|```!")
# Also after an argument's place, which can be filled with nothing.
_MENTION = re.compile(r"(?P<before>(?<!\w)|\$\w+)@+(?=(?P<word>\S+))")


def own_skill_files(client: KnownClient, sight: Sight, left_out: LeftOut) -> dict[str, str]:
    """The texts, by the paths that the client tells its model."""
    places = Places(client.setup.moved)
    copies = Copies(places, sight, list(private_files()), [], left_out)
    for inside in client.launch.skills:
        copies.add_tree(places.on_host(inside), inside)
    texts = {path: content for path, content in copies.files.items() if b"\0" not in content}
    files = {places.on_host(path): content.decode(errors="replace") for path, content in texts.items()}
    return {os.path.realpath(path): text for path, text in files.items()} | files


def project_skills(
    where: ProjectSkills, folders: list[str], sight: Sight, left_out: LeftOut
) -> dict[str, str]:
    """As files for `ClientSettings`. `folders` run from the workspace to the project's top."""
    files = {}
    for folder in reversed(folders):
        for name, path in _found(where, Path(folder)):
            text = _read(path, folders[-1], sight)
            if plain := text and _as_plain_text(name, path, text, sight.workspace):
                files[f"{where.into}/{name}/SKILL.md"] = plain
            else:
                why = "it is more than text, or is hidden. `agentguard wrap` runs such a skill"
                left_out.add(os.path.relpath(path, sight.workspace), why)
    return files


def _found(where: ProjectSkills, folder: Path) -> Iterator[tuple[str, Path]]:
    for pattern in where.patterns:
        for path in sorted(folder.glob(pattern)):
            yield re.sub(r"[^\w-]", "-", path.parent.name if path.name == "SKILL.md" else path.stem), path


def _read(path: Path, top: str, sight: Sight) -> str:
    real = os.path.realpath(path)
    with suppress(OSError):
        if is_within(real, top) and os.path.isfile(real) and os.path.getsize(real) <= _MOST_BYTES:
            content = Path(real).read_bytes()
            if not sight.hides(real, content):
                return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return ""


def _as_plain_text(name: str, path: Path, text: str, workspace: str) -> str | None:
    """Its head is made of known fields alone, so no spelling of another one gets through."""
    head = _HEAD.match(text)
    body = text[head.end() :] if head else text
    given = {key: " ".join(value.split()) for key, value in _FIELD.findall(head[1] or "" if head else "")}
    if "hooks" in given or _RUNS.search(body):
        return None
    fields: dict[str, object] = {"name": name, "description": body.strip().partition("\n")[0][:200]}
    fields |= {
        key: re.sub(r"\A[>|][+-]? ", "", given[key]).strip("\"'") for key in _TEXT_FIELDS if key in given
    }
    fields |= {key: given[key].lower() == "true" for key in _SWITCHES if key in given}

    def without_reading(mention: re.Match[str]) -> str:
        """The client would read `@FILE` itself, wherever that is. The model can ask for it instead."""
        word = mention["word"]
        is_name = re.fullmatch(r"[\w.-]+(\([^/$]*)?", word) and not any(
            os.path.lexists(f"{workspace}/{word[:end]}") for end in range(1, len(word) + 1)
        )
        return mention[0] if is_name else mention["before"]

    folder = os.path.relpath(path.parent, workspace)
    body = _MENTION.sub(
        without_reading, f"{body}\n\nThe files beside this text are in {folder}/ in the project.\n"
    )
    # Three dashes in a value could end the head early.
    lines = (f"{key}: {json.dumps(value)}\n".replace("---", "--") for key, value in fields.items())
    return f"---\n{''.join(lines)}---\n{body}"
