"""From what a command left to its effects. A backend supplies only its listing and its reading."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from agentguard.base.display import some
from agentguard.core.backend import DROPPING
from agentguard.core.files import FOLDER_BITS, Entry, Node, is_dir, parent
from agentguard.errors import Denied
from agentguard.sandbox.effects.moves import look_alikes
from agentguard.sandbox.protocol import Effect, Job, Outcome

_ENTRY_COST = 512  # so that empty files count against the disk limit too
_FOLDER = "dir "

# The effects, and the paths of what no plan can hold.
Captured = tuple[dict[str, Effect], list[str]]


class TooMuch(Denied):
    """A command left more than a plan may take."""


class Listed(NamedTuple):
    node: Node
    signature: str  # differs once it has changed
    target: bytes = b""  # of a link, where the listing tells it


def folder_signature(mode: int) -> str:
    """What lies in a folder is listed by itself, so only its mode counts."""
    return f"{_FOLDER}{mode & FOLDER_BITS}"


def is_folder(signature: str) -> bool:
    return signature.startswith(_FOLDER)


def compare(
    job: Job, before: Mapping[str, str], after: Mapping[str, Listed]
) -> tuple[list[str], dict[str, Node]]:
    """What is gone, and what has changed and is no scratch. `before` holds signatures. Raises `TooMuch`."""
    areas = job.view.workspace.tops
    changed: dict[str, Node] = {}
    scratch: dict[str, Node] = {}
    for path, now in after.items():
        if before.get(path) != now.signature and path not in areas:
            (scratch if job.is_scratch(path, is_dir(now.node)) else changed)[path] = now.node
    check_size(job, (node.size for node in changed.values()))
    folders = {*areas, *(path for path, now in after.items() if is_dir(now.node))}
    gone = []
    for path, signature in before.items():
        remains = path in after and after[path].node.type != "other"
        # What lay in a folder that is gone needs no effect of its own.
        if not remains and parent(path) in folders and not job.is_scratch(path, is_folder(signature)):
            gone.append(path)
    return gone, changed | look_alikes(job, gone if scratch else (), scratch.items())


def check_size(job: Job, sizes: Iterable[int]) -> None:
    """By size, not by blocks: a sparse file grows to its size when it is stored."""
    limit = job.policy.limits.disk_mb
    room = limit << 20
    for size in sizes:
        room -= size + _ENTRY_COST
        if room < 0:
            raise TooMuch("limit_exceeded", f"the command wrote over {limit} MB", "raise limits.disk_mb.")


def effects_of(
    gone: Iterable[str], changed: Mapping[str, Node], store: Callable[[str, Node], Entry | None]
) -> Captured:
    """`store` puts the content of a file or a link into the view's blobs, in the order of `changed`."""
    effects = dict.fromkeys(gone, Effect(None))
    special = []
    for path, node in changed.items():
        if node.type == "other":
            special.append(path)
        elif node.type == "dir":
            effects[path] = Effect(Entry("dir", node.mode), node.mtime_ns)
        else:
            effects[path] = Effect(store(path, node), node.mtime_ns)
    return effects, special


def with_effects(outcome: Outcome, capture: Callable[[], Captured]) -> Outcome:
    """A command that left too much has none."""
    if outcome.stopped in DROPPING:
        return outcome
    try:
        effects, special = capture()
    except TooMuch:
        return dataclasses.replace(outcome, exit_code=outcome.exit_code or 137, stopped="disk_mb")
    return dataclasses.replace(outcome, effects=effects, hints=outcome.hints + left_out(special))


def left_out(paths: list[str]) -> tuple[str, ...]:
    return (f"left out, since a plan holds only files, folders and links: {some(paths)}",) if paths else ()
