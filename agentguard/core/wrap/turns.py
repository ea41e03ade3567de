"""Bring a client's changes into the plan: at a turn's end, for a decision, at its exit, and after a kill.

Its folder holds all that it has changed, and goes only once that is staged. So taking twice does no harm.

Nothing here is synced: after a power cut the last turn's files may be incomplete, and `rewind` goes back a
turn.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping

from agentguard.base.display import visible_line
from agentguard.base.storage import load, locked, remove_tree, save, write_atomic
from agentguard.core import git
from agentguard.core.backend import LiveBackend
from agentguard.core.call import record
from agentguard.core.call.context import Context, Reply
from agentguard.core.call.effects import Outset
from agentguard.core.call.stage import stage
from agentguard.core.decide.settle import settle_edited
from agentguard.core.live.basis import Basis
from agentguard.core.live.check_out import CheckOut
from agentguard.core.live.follower import first_basis
from agentguard.core.plan.jobs import CLEARED
from agentguard.core.plan.notes import COVERED_SUMMARY, LAST_WORDS, Notes, new_id
from agentguard.core.policy.script import Script
from agentguard.core.run.run import Run
from agentguard.core.session import Session
from agentguard.core.wrap.reading import LEFT_OUT, TOOL, Handover, Reader, Reading
from agentguard.errors import Failed, GuardError
from agentguard.results import ClientInfo, as_guard_error


class Turns:
    """Each turn is one call in the log. Whoever takes or ends one holds the plan's lock."""

    def __init__(
        self, session: Session, run: Run, basis: Basis, handover: Handover, *, is_live: bool
    ) -> None:
        self._session, self._run, self._command, self._is_live = session, run, handover.command, is_live
        self._folder, self._client = session.plan.wrap_folder, handover.client
        self._left_out: dict[str, str] = {}  # that earlier turns have logged
        self.check_out = CheckOut(run, basis, merges=True)
        listed = run.listing.holds if is_live else lambda path: False
        self.reader = Reader(session, run, self.check_out, handover, listed)
        self.remarks: dict[str, str] = {}
        self.failure: GuardError | None = None  # why the client could not run, or go on
        self.prompt = ""  # of the turn, as the client reported it
        with (
            contextlib.suppress(OSError),
            open(f"{self._folder}/prompt", errors="replace", encoding="utf-8") as file,
        ):
            self.prompt = file.read()
        self.context = self._begin()

    def set_prompt(self, prompt: str) -> None:
        """It is stored, so that a turn which is cut short by a kill keeps its title."""
        self.prompt = prompt
        write_atomic(f"{self._folder}/prompt", prompt.encode())

    def conclude(self, last_words: str) -> None:
        """After the `take` at a turn's end. Its last words submit the plan, unless it is yet to hear a no."""
        version, inbox = self._session.plan.version(), self._session.plan.inbox
        is_covered = version.notes.summary is not None and version.notes.summary_format >= COVERED_SUMMARY
        with contextlib.suppress(GuardError, OSError):
            if last_words and not (version.empty or is_covered):
                submitted = "" if any(map(inbox.wakes, inbox.due())) else version.digest
                notes = Notes(summary=last_words, summary_format=LAST_WORDS, submitted=submitted)
                self._session.plan.annotate(notes)
            self.set_prompt("")

    def _begin(self) -> Context:
        session, command = self._session, self._command
        context = Context(
            session,
            TOOL,
            session.masker(),
            arguments={"command": command},
            reads_masked=False,
            client=self._client,
        )
        context.log("tool_requested", arguments=context.arguments)
        context.log_start(sync=True, command=command)
        return context

    def take(self, reading: Reading | None = None) -> None:
        """All so far, or that `reading`. If this fails, the next turn has these changes too."""
        with contextlib.suppress(GuardError):
            self._take(reading, {}, running=True)
        self.context = self._begin()

    def end(self, remarks: Mapping[str, str]) -> None:
        plan = self._session.plan
        try:
            has_left_work_out = self._take(None, remarks, running=False)
        except (GuardError, OSError) as error:
            raise _unstaged(self._folder, error) from None
        if self._is_live and not os.path.exists(f"{self._folder}/{CLEARED}"):
            with contextlib.suppress(GuardError, OSError):  # none of it is precious
                self._run.give_scratch_to(plan.sandbox_for(privileged=False))
        self.check_out.basis.close()
        # Under another name first: with half of it gone, the rest would read as deletions.
        spent = f"{plan.folder}/left-out-{new_id()}"
        os.rename(self._folder, spent)
        for name in ("sandbox", "kept") if has_left_work_out else ("",):
            remove_tree(f"{spent}/{name}")
        if has_left_work_out:
            kept = {"wrap:kept": f"what was left out is in {spent}, until you delete that folder"}
            plan.annotate(Notes(remarks=kept))
            self.remarks |= kept

    def _take(self, reading: Reading | None, remarks: Mapping[str, str], *, running: bool) -> bool:
        """Returns whether work was left out."""
        context, session = self.context, self._session
        if self.prompt:
            context.facts["prompt"] = self.prompt
        try:
            with session.reading():
                reading = reading or self.reader.read(remarks, running=running)
                # These tell of the whole run, so they replace the last turn's.
                session.plan.annotate(drop=Notes(remarks=self.remarks))
                self._tell_what_is_left_out(reading.notes.remarks)
                self.remarks = reading.notes.remarks
                context.view, context.notes = reading.draft, reading.notes
                context.left_out = dict(reading.left_out.items() - self._left_out.items())
                self._left_out = reading.left_out
                changed = stage(context)
                self.check_out.note_taken(reading.basis, reading.built_on)
                self.check_out.owed |= reading.to_restore
                if any(git.role_of(change) in ("ref", "index") for change in changed):
                    self.check_out.of_git = session.plan.version()
                settle_edited(session, TOOL)
        except (GuardError, OSError) as caught:
            failure = as_guard_error(caught)
            record.completion(context, record.Ending(failure.status, Reply(), [], failure))
            raise failure from None
        reply = Reply("\n".join(self.remarks.values()))
        status = self.failure.status if self.failure else "pending" if changed else "ok"
        record.completion(context, record.Ending(status, reply, changed, self.failure))
        return reading.has_left_work_out

    def _tell_what_is_left_out(self, remarks: Mapping[str, str]) -> None:
        plan = self._session.plan
        told = self.remarks if self._is_live else plan.version().notes.remarks
        for topic, remark in remarks.items():
            if topic.startswith(LEFT_OUT) and remark != told.get(topic):
                plan.inbox.tell(visible_line(f"a change of yours was {remark}"))


def _unstaged(folder: str, caught: GuardError | OSError) -> Failed:
    error = as_guard_error(caught)
    message = f"a wrapped client's changes could not join the plan: {error.message}"
    hint = f"they are safe in {folder}. Each command tries again, until that works or you move it away."
    return Failed(error.code, message, hint)


@contextlib.contextmanager
def begun(
    session: Session, run: Run, backend: LiveBackend, outset: Outset, client: ClientInfo
) -> Iterator[Turns]:
    """Makes the client's folder. Under its name it is never seen unlocked, or without its record."""
    plan, folder = session.plan, f"{session.plan.wrap_folder}.new"
    remove_tree(folder)
    os.makedirs(f"{folder}/sandbox", 0o700)
    with locked(f"{folder}/"):
        backend.copy_layers(plan.sandbox_for(privileged=False), f"{folder}/sandbox")
        first = first_basis(session, run, folder)
        first.close()
        mounted = [path for path, entry in first.entries.items() if entry]
        handover = Handover(run.script.text, session.policy_name, outset.ctime_ns, mounted, client)
        save(f"{folder}/run.json", handover, sync=True)
        for text in outset.configs.values():
            write_atomic(f"{folder}/git-config", text)
        os.rename(folder, plan.wrap_folder)
        yield Turns(session, run, Basis(plan.wrap_folder, session.workspace), handover, is_live=True)


def salvage(session: Session) -> None:
    with session.writing():
        folder = session.plan.wrap_folder
        if not os.path.exists(folder) or session.plan.has_client():  # another process was quicker
            return
        try:
            handover = load(f"{folder}/run.json", Handover)
            same = session if handover.policy == session.policy_name else session.under(handover.policy)
            script = Script((), handover.command)
            run = Run(same, script, 0, folder=f"{folder}/sandbox", is_client=True)  # which is never started
            basis = Basis(folder, same.workspace)
            if not basis.entries:  # an earlier release stored none: its client was on the plan as that is
                basis.update({path: change.new for path, change in run.layers.staged.items()})
            turns = Turns(same, run, basis, handover, is_live=False)
            turns.check_out.aim(run.version, set(basis.entries))  # any of them may have been saved since
        except (GuardError, OSError) as error:
            raise _unstaged(folder, error) from None
        remark = (
            f"`{handover.command}` ended with its guard, and its last changes were recovered afterwards."
            " A file that it was writing may be cut short"
        )
        turns.end({"wrap:recovered": remark})
