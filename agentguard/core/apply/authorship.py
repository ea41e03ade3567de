"""What an approval leaves for `audit why`, which must answer when the plan and its content are long gone.

authorship/HASH         one approval's record; its `plan_approved` names the hash, so the chain covers it
authorship/repository   which repository the workspace is of, since a removed worktree cannot say

A record has no text, only a checksum of each line. A short password could be guessed from its checksum,
so the records lie beside the log and not in it: they are in no copy, report or export.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import groupby
from struct import pack
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from agentguard.base.storage import write_atomic
from agentguard.base.user import user_name
from agentguard.core import git
from agentguard.core.files import Blobs, Change, Entry, Staged, View
from agentguard.core.plan.drop import has_git_data
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.version import Version
from agentguard.core.review.writers import LARGEST, Writers, lines_in
from agentguard.core.session import Session
from agentguard.errors import GuardError

FOLDER = "authorship"
REPOSITORY = f"{FOLDER}/repository"
MARK_BYTES = 4
# Of one approval. What is past these, as most of an install is, is known only by what its calls logged.
_MOST_FILES, _MOST_BYTES = 20_000, 64 << 20


class Step(Struct, frozen=True, array_like=True):
    call: str = ""
    digest: str = ""  # in place of a call, for the person's edit in the review: the one that they saw


class Origin(Struct, frozen=True, array_like=True):
    """Of a line."""

    step: int | None  # an index into the record's steps
    shift: int | None  # if no step touched it: from its index to the one that it had before


Run = tuple[int, Origin]  # so many lines in a row


class FileRecord(Struct, frozen=True, array_like=True):
    source: bytes  # the path that it had before, if the plan moved it
    before: bytes  # `marks` of its lines
    after: bytes
    origins: int | list[Run]  # the one step that made the whole change, or else the runs of `after`

    def origin_of(self, line: int) -> Origin:
        if isinstance(self.origins, int):
            return Origin(step=self.origins, shift=None)
        for length, origin in self.origins:
            if (line := line - length) < 0:
                return origin
        return Origin(step=None, shift=None)


class Record(Struct, frozen=True):
    steps: list[Step] = []
    files: dict[bytes, FileRecord] = {}
    commits: dict[str, str] = {}  # by each one's identity: the call that made it, if that is known


def marks(lines: list[bytes]) -> bytes:
    return pack(f"<{len(lines)}I", *map(crc32, lines))


def runs(steps: Iterable[int | None], stayed: dict[int, int]) -> list[Run]:
    """From each line's step, and the index that each untouched line had before."""
    origins = (
        Origin(step=step, shift=stayed[at] - at if at in stayed else None) for at, step in enumerate(steps)
    )
    return [(len(list(run)), origin) for origin, run in groupby(origins)]


def load(state: str, name: object) -> Record:
    """Empty if it is missing or was altered. The name comes from a log, which may be anyone's."""
    with suppress(OSError, ValueError):
        if isinstance(name, str) and re.fullmatch(r"[0-9a-f]{64}", name):
            with open(f"{state}/{FOLDER}/{name}", "rb") as file:
                data = file.read()
            if sha256(data).hexdigest() == name:
                return msgspec.msgpack.decode(data, type=Record)
    return Record()


def note(session: Session, version: Version, changes: list[Change], writes: list[Change]) -> dict[str, Any]:
    """Store the record of these changes, and return the fields for their `plan_approved`."""
    fields: dict[str, Any] = {"account": user_name(), "checks": list(_checks(session, version))}
    with suppress(GuardError, OSError):  # a damaged past must not stand in the way of an approval
        data = msgspec.msgpack.encode(_record(session, version, changes, writes))
        name = sha256(data).hexdigest()
        os.makedirs(f"{session.state}/{FOLDER}", 0o700, exist_ok=True)
        write_atomic(f"{session.state}/{FOLDER}/{name}", data)
        write_atomic(f"{session.state}/{REPOSITORY}", os.fsencode(git.place_in_repository(session.path)))
        fields["authorship"] = name
    return fields


def _checks(session: Session, version: Version) -> Iterator[dict[str, Any]]:
    """The last run of each command.

    Its text is left to its call's events: the process that approves may not know the secrets in it.
    A claimed one has no call of its own, and was redacted when it was stored.
    """
    last = {(it.ran.command, it.ran.cwd): (it.call, it.ran) for it in session.plan.past().commands if it.ran}
    for call, ran in last.values():
        yield {
            "call": call,
            **({"command": ran.command} if ran.claimed else {}),
            "exit_code": ran.exit_code,
            "passed": not ran.failed,
            "on_plan": ran.files == version.files,
            "wrote": bool(ran.changed),
            "claimed": ran.claimed,
        }


def _record(session: Session, version: Version, changes: list[Change], writes: list[Change]) -> Record:
    blobs = session.workspace.blobs
    writers = Writers(blobs, session.plan, version)
    numbers: dict[Operation, int] = {}
    files = {os.fsencode(it.path): _file(blobs, writers, it, numbers) for it in _followed(changes)}
    return Record(
        steps=[Step(call=step.call) if step.call else Step(digest=step.before) for step in numbers],
        files=files,
        commits=_commits(session, version, writers, writes) if has_git_data(writes) else {},
    )


def _followed(changes: list[Change]) -> Iterator[Change]:
    """What was typed comes first, and what was installed or built last."""
    sizes = {it.path: it.new.size for it in changes if it.new and it.new.type == "file"}
    files = [it for it in changes if it.path in sizes and not git.role_of(it)]
    files = [it for it in files if max(sizes[it.path], it.old.size if it.old else 0) <= LARGEST]
    files.sort(
        key=lambda it: (not it.typed, it.old is None and bool(it.installed or it.built), sizes[it.path])
    )
    room = _MOST_BYTES
    for change in files[:_MOST_FILES]:
        if (room := room - sizes[change.path]) < 0:
            return
        yield change


def _file(blobs: Blobs, writers: Writers, change: Change, numbers: dict[Operation, int]) -> FileRecord:
    def number(step: Operation) -> int:
        return numbers.setdefault(step, len(numbers))

    source, old = writers.origin(change)
    origins: int | list[Run]
    if step := writers.only_step(change, old):
        origins = number(step)
    else:
        steps, stayed = writers.of_lines(change, old)
        origins = runs((number(step) if step else None for step in steps), stayed)
    return FileRecord(
        source=b"" if source == change.path else os.fsencode(source),
        before=_marks_of(blobs, old),
        after=_marks_of(blobs, change.new),
        origins=origins,
    )


def _marks_of(blobs: Blobs, entry: Entry | None) -> bytes:
    """The content is not hashed again here: the apply does that before it writes."""
    if entry is None or entry.type != "file" or entry.size > LARGEST:
        return b""
    return marks(lines_in(blobs.part(entry.hash, entry.size, 0)))


def _commits(session: Session, version: Version, writers: Writers, writes: list[Change]) -> dict[str, str]:
    """Those that land may have been signed, or put on a new branch, since a call made them."""
    calls = {}
    for commit in git.new_commits(View(session.workspace, version.staged)):
        step = writers.first_with(f"{commit.repository.common}/objects/{commit.oid[:2]}/{commit.oid[2:]}")
        calls[commit.identity] = step.call if step else ""
    landing = git.new_commits(View(session.workspace, Staged({change.path: change for change in writes})))
    return {commit.identity: calls.get(commit.identity, "") for commit in landing}
