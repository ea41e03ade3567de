"""The commands that a client says it ran, as evidence.

The command, its status and its output are the client's word. Which files it ran on is the guard's finding.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from agentguard.base.display import some
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.backend import CLIENT_HOME
from agentguard.core.files import Root
from agentguard.core.files.hidden_index import Listing
from agentguard.core.log.redact import redact_value
from agentguard.core.plan.operations import Operation, Ran, shortened
from agentguard.core.plan.version import Version
from agentguard.core.policy.commands import decide
from agentguard.core.run.lookups import lookups_in
from agentguard.core.session import Session
from agentguard.core.wrap.dialect import Claim, Dialect
from agentguard.core.wrap.following import ClientFollower
from agentguard.core.wrap.hooks.streams import MOST_BYTES
from agentguard.core.wrap.turns import Turns
from agentguard.errors import GuardError

_LONGEST_OUTPUT = 2000  # characters, from its end; the log has more
_MOST_OPEN = 100
_MOST_UNSTAGED = 1000  # paths, each of which every reading judges anew
_TRY_SECONDS = 0.02
_TRIES_FOR_LOCK = 50
_TRIES_FOR_LINE, _TRIES_AFTER_MISS = 500, 10  # of a transcript, which a later version may write otherwise
_BROKEN_PIPE = 141


class _Start(NamedTuple):
    claim: Claim
    version: Version | None  # the client's files; None if that is not known, or they are not the plan's
    decision: str  # the last operation that changed the plan and was no step
    base: str
    ctime_ns: int
    listing: Listing
    is_alone: bool = True  # no other call has overlapped it, so what has changed is its own doing


class Commands:
    """One thread at a time uses it. `home` has the client's transcripts."""

    def __init__(
        self, session: Session, turns: Turns, follower: ClientFollower, dialect: Dialect, home: str
    ) -> None:
        self._session, self._turns, self._follower = session, turns, follower
        self._dialect, self._home = dialect, home
        self._open: dict[str, _Start] = {}
        self._unrecorded: list[Operation] = []  # while another process has the plan's lock
        self._tries = _TRIES_FOR_LINE
        self.has_much_unstaged = False  # at the last reading, as after an install

    def begin(self, claim: Claim) -> None:
        if len(self._open) >= _MOST_OPEN or self._only_reads(claim):
            return
        kept = ("tool_use_id", "transcript_path", "cwd", "tool_input")
        claim.fields = {name: claim.fields.get(name) for name in kept}
        ctime_ns = self._session.plan.clock()  # first, so that no save falls between this and the files
        with self._locked() as is_locked:
            self._open[self._key(claim)] = self._start(claim, ctime_ns, self._files() if is_locked else None)
        if len(self._open) > 1:
            self.note_other_call()

    def note_other_call(self) -> None:
        self._open = {key: start._replace(is_alone=False) for key, start in self._open.items()}

    def end(self, claim: Claim) -> tuple[int | None, str]:
        """Returns its exit status and its output, redacted."""
        start, code = self._open.pop(self._key(claim), None), self._exit_code(claim, self._tries)
        self._tries = _TRIES_AFTER_MISS if code is None else _TRIES_FOR_LINE
        parts = filter(None, map(claim.text, self._dialect.output))
        output = self._redacted(claim.text(self._dialect.whole_output) or "\n".join(parts))
        only_read = start is None and self._only_reads(claim)
        if only_read and code in (0, _BROKEN_PIPE, None) and not self._is_listed(claim):
            return code, output
        with self._locked() as is_locked:
            now = self._files() if is_locked else None
            # Of one whose start we missed, nobody knows what has changed under it.
            start = start or self._start(claim, self._session.plan.clock(), now if only_read else None)
            self._add(start, now, code, output)
        return code, output

    def end_all(self) -> list[tuple[Claim, int | None]]:
        """Those whose end no hook reported, with their statuses. An earlier pass must not stand for one."""
        starts, self._open = self._open.values(), {}
        ended = [(start.claim, self._exit_code(start.claim, 1)) for start in starts]
        if ended or self._unrecorded:
            with self._locked() as is_locked:
                now = self._files() if is_locked and ended else None
                for start, (_, code) in zip(starts, ended, strict=True):
                    self._add(start._replace(is_alone=False), now, code, "")
        return ended

    def record(self) -> None:
        """The caller holds the plan's lock."""
        while self._unrecorded:
            self._session.plan.history.record(self._unrecorded.pop(0))

    @contextmanager
    def _locked(self) -> Iterator[bool]:
        """Says whether it got the plan's lock too. A client does not wait for another's long command."""
        self._follower.follow()
        for tries_left in reversed(range(_TRIES_FOR_LOCK)):
            with self._follower.lock, self._session.reading(), ExitStack() as stack:
                with suppress(BlockingIOError):
                    stack.enter_context(self._session.plan.writing(wait=False, tell=False))
                if (is_held := self._session.plan.held) or not tries_left:
                    yield is_held
                    if is_held:
                        self.record()
                    return
            time.sleep(_TRY_SECONDS)

    def _files(self) -> Version | None:
        """The plan as it would be with the client's changes, if that is what the client has."""
        with suppress(GuardError, OSError):
            self._follower.aim()
            self._follower.follow()  # which shows the client what that has found it to lack
            reading = self._turns.reader.read({}, running=True)
            self.has_much_unstaged = len(reading.update.changes) > _MOST_UNSTAGED
            is_behind = any(not git.role(path, False) for path in self._turns.check_out.owed)
            if not (reading.has_left_work_out or is_behind):
                version = self._session.plan.version()
                return version.updated(version.completed(reading.update))
        return None

    def _start(self, claim: Claim, ctime_ns: int, version: Version | None) -> _Start:
        workspace = self._session.workspace
        workspace.hidden()  # which brings the listing up to date
        base = self._session.plan.history.base()
        return _Start(claim, version, self._last_decision(), base, ctime_ns, workspace.listing())

    def _last_decision(self) -> str:
        operations = reversed(self._session.plan.history.operations(self._session.plan.name))
        return next((it.id for it in operations if it.kind not in ("step", "command")), "")

    def _add(self, start: _Start, now: Version | None, code: int | None, output: str) -> None:
        plan, files, changed = self._session.plan, "", ""
        is_undisturbed = start.decision == self._last_decision()
        if now and start.version and is_undisturbed and (start.is_alone or now.files == start.version.files):
            files, changed = now.files, some(_differing(start.version, now), 2)
        ran = Ran(
            command=self._command(start.claim),
            cwd=self._folder(start.claim),
            exit_code=code,
            files=files,
            base=start.base,
            changed=changed,
            ctime_ns=start.ctime_ns,
            listing=start.listing.store(self._session.workspace.blobs),
            claimed=True,
            output=output[-_LONGEST_OUTPUT:],
        )
        edits = plan.past().edits + (files != plan.version().files)  # its own turn is no later edit
        call = self._turns.context.call
        operation = Operation(kind="command", by="wrap", plan=plan.name, call=call, edits=edits, ran=ran)
        self._unrecorded = [*self._unrecorded[-_MOST_OPEN:], operation]

    def _key(self, claim: Claim) -> str:
        return claim.id("tool_use_id") or self._command(claim)

    def _command(self, claim: Claim) -> str:
        return shortened(self._redacted(claim.text("tool_input.command")))

    def _folder(self, claim: Claim) -> str:
        top = self._session.path
        folder = os.path.normpath(os.path.join(top, claim.text("cwd"), claim.text(self._dialect.folder)))
        return shortened(os.path.relpath(folder, top) if is_within(folder, top) else self._redacted(folder))

    def _redacted(self, text: str) -> str:
        return str(redact_value(text, self._session.log.masker))

    def _only_reads(self, claim: Claim) -> bool:
        """Such a command is evidence only once it has failed, as under agentguard's own tools."""
        with suppress(GuardError, OSError, ValueError), self._session.reading():
            lookups, command = lookups_in(self._session.view()), claim.text("tool_input.command")
            return decide(self._session.policy, command, self._folder(claim), lookups).read_only
        return False

    def _is_listed(self, claim: Claim) -> bool:
        command = self._command(claim)
        return any(it.ran and it.ran.command == command for it in self._session.plan.past().commands)

    def _exit_code(self, claim: Claim, tries: int) -> int | None:
        path, call = claim.text("transcript_path"), claim.id("tool_use_id")
        if self._dialect.transcript_id and call and path.startswith(f"{CLIENT_HOME}/"):
            with suppress(OSError, ValueError), closing(Root(self._home)) as home:
                for tries_left in reversed(range(tries)):  # the client writes it in its own time
                    line = self._line_of(home, path.removeprefix(f"{CLIENT_HOME}/"), call)
                    if line or not tries_left:
                        claim.fields["transcript"] = line and line.fields
                        break
                    time.sleep(_TRY_SECONDS)
        return claim.exit_code(self._dialect.status)

    def _line_of(self, home: Root, path: str, call: str) -> Claim | None:
        with home.file(path) as transcript:
            transcript.seek(max(0, transcript.seek(0, os.SEEK_END) - MOST_BYTES))
            lines = reversed(transcript.read(MOST_BYTES).split(b"\n"))
        naming = (Claim(line) for line in lines if call.encode() in line)
        return next((line for line in naming if line.text(self._dialect.transcript_id) == call), None)


def _differing(before: Version, after: Version) -> list[str]:
    if before.files == after.files:
        return []
    changes = (change or before.staged[path] for path, change in before.update_to(after).changes.items())
    return sorted(change.path for change in changes if not (git.role_of(change) or change.is_folder))
