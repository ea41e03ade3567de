"""Bring a client's changes into the plan: at each end of a turn, at its exit, and after its guard died.

Its folder holds all that it has changed, and goes only once that is staged. So taking twice does no harm.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from agentguard.base.display import some
from agentguard.base.storage import load, locked, remove_tree, save, write_atomic
from agentguard.core import git
from agentguard.core.backend import Effect, Snapshot
from agentguard.core.call import record
from agentguard.core.call.context import Context, Reply
from agentguard.core.call.effects import Outset, take_effects
from agentguard.core.call.stage import stage
from agentguard.core.files import Change, is_dir
from agentguard.core.plan.notes import Notes, new_id
from agentguard.core.policy.script import Script
from agentguard.core.run.run import Run
from agentguard.core.session import Session
from agentguard.errors import Denied, Failed, GuardError
from agentguard.results import as_guard_error

TOOL = "wrap"
_TOO_LARGE = "the plan has no room for it: see disk_mb under [limits], and max_bytes_written under [effects]"


class Handover(Struct, frozen=True):
    """All that another process needs to take over. Stored as run.json.

    Beside it are copies of git's index: `index` as the disk had it, and `index.given` as the client got it.
    """

    command: str
    policy: str | None
    ctime_ns: int
    staged: list[str]  # the paths that the plan had a file or folder for at the start
    room: int  # bytes


class Turns:
    """Each turn is one call in the log. Whoever makes this holds the plan's lock."""

    def __init__(
        self,
        session: Session,
        run: Run,
        handover: Handover,
        listed: Callable[[str], bool] = lambda path: False,
    ) -> None:
        self._session, self._run, self._handover, self._listed = session, run, handover, listed
        self._folder = session.plan.wrap_folder
        self.remarks: dict[str, str] = {}
        self.failure: GuardError | None = None  # why the client could not run, or go on
        self.context = self._begin()

    def _begin(self) -> Context:
        session, command = self._session, self._handover.command
        context = Context(session, TOOL, session.masker(), arguments={"command": command}, reads_masked=False)
        session.record("tool_requested", call=context.call, tool=TOOL, arguments=context.arguments)
        context.log_start(sync=True, command=command)
        return context

    def end_turn(self) -> None:
        """If this fails, the next turn has these changes too."""
        with contextlib.suppress(GuardError):
            self._take({}, running=True)
        self.context = self._begin()

    def end(self, remarks: Mapping[str, str]) -> None:
        try:
            left_out = self._take(remarks, running=False)
        except (GuardError, OSError) as error:
            raise _unstaged(self._folder, error) from None
        # Under another name first: with half of it gone, the rest would read as deletions.
        spent = f"{self._session.plan.folder}/left-out-{new_id()}"
        os.rename(self._folder, spent)
        if left_out:
            kept = {"wrap:kept": f"what was left out is in {spent}, until you delete that folder"}
            self._session.plan.annotate(Notes(remarks=kept))
            self.remarks |= kept
        else:
            remove_tree(spent)

    def _take(self, remarks: Mapping[str, str], *, running: bool) -> bool:
        """Returns whether work was left out: a file, a commit, or what git had staged."""
        context = self.context
        try:
            with self._session.reading():
                left = self._snapshot(running)
                try:
                    changed, refused = self._stage(left, left.effects, {}, remarks)
                except Denied as error:  # the cap on deletions
                    gone = {path: error.message for path, effect in left.effects.items() if not effect.entry}
                    rest = {path: effect for path, effect in left.effects.items() if path not in gone}
                    changed, refused = self._stage(left, rest, gone, remarks)
        except (GuardError, OSError) as caught:
            failure = as_guard_error(caught)
            record.completion(context, record.Ending(failure.status, Reply(), [], failure))
            raise failure from None
        reply = Reply("\n".join(self.remarks.values()))
        status = self.failure.status if self.failure else "pending" if changed else "ok"
        record.completion(context, record.Ending(status, reply, changed, self.failure))
        written = (path for path, it in left.effects.items() if it.entry and not is_dir(it.entry))
        roles = {git.role(path, False) for path in written if path in refused}
        return bool(left.too_large) or not roles.isdisjoint((None, "ref", "index"))

    def _snapshot(self, running: bool) -> Snapshot:
        return self._run.snapshot(self._handover.room, left_in=None if running else self._folder)

    def _stage(
        self,
        left: Snapshot,
        effects: Mapping[str, Effect],
        refused: dict[str, str],
        remarks: Mapping[str, str],
    ) -> tuple[list[Change], dict[str, str]]:
        context = self.context
        context.begin()
        with contextlib.ExitStack() as files:
            start = Outset(self._handover.ctime_ns, {}, self._listed, self._configs_at_start())
            if (index := git.index_path(self._session.workspace)) and os.path.exists(f"{self._folder}/index"):
                start.indexes[index] = files.enter_context(open(f"{self._folder}/index", "rb"))
                if self._is_only_refreshed(index, effects):
                    effects = {path: effect for path, effect in effects.items() if path != index}
            refused = refused | take_effects(context, effects, start, self._run.builds(), is_long=True)
        refused |= dict.fromkeys(left.too_large, _TOO_LARGE)
        refused |= dict.fromkeys(left.special, "a plan holds only files, folders and links")
        # These tell of the whole run, so they replace the last turn's.
        self._session.plan.annotate(drop=Notes(remarks=self.remarks))
        by_hand = {key: it for key, it in context.notes.remarks.items() if key.startswith(git.BY_HAND_TOPIC)}
        self.remarks = {**_about(refused), **by_hand, **remarks}
        context.notes = Notes(remarks=self.remarks)
        changed = stage(context)
        self._run.advance()
        return changed, refused

    def _configs_at_start(self) -> dict[str, bytes]:
        path = git.config_path(self._session.workspace)
        with contextlib.suppress(FileNotFoundError), open(f"{self._folder}/git-config", "rb") as file:
            return {path: file.read()} if path else {}
        return {}

    def _is_only_refreshed(self, index: str, effects: Mapping[str, Effect]) -> bool:
        """Any look rewrites the index. As a change, that would undo what the person has since added."""
        view, entry = self.context.view, effects.get(index, Effect(None)).entry
        if entry is None or entry.type != "file" or index in view.staged:
            return False
        with contextlib.suppress(FileNotFoundError), open(f"{self._folder}/index.given", "rb") as given:
            return git.same_index(view.workspace, index, given.read(), view.blobs.read(entry.hash))
        return False


def _unstaged(folder: str, caught: GuardError | OSError) -> Failed:
    error = as_guard_error(caught)
    message = f"a wrapped client's changes could not join the plan: {error.message}"
    hint = f"they are safe in {folder}. Each command tries again, until that works or you move it away."
    return Failed(error.code, message, hint)


def _about(refused: Mapping[str, str]) -> dict[str, str]:
    by_reason: dict[str, list[str]] = {}
    for path in sorted(refused):
        by_reason.setdefault(refused[path], []).append(path)
    return {f"left:{it[0]}": f"left out of the plan ({why}): {some(it, 5)}" for why, it in by_reason.items()}


@contextlib.contextmanager
def begun(session: Session, run: Run, outset: Outset) -> Iterator[Turns]:
    """Makes the client's folder. Under its name it is never seen unlocked, or without its record."""
    staged, folder = run.version.staged, f"{session.plan.wrap_folder}.new"
    room = session.policy.effects.max_bytes_written - run.version.weight["max_bytes_written"]
    handover = Handover(
        command=run.script.text,
        policy=session.policy_name,
        ctime_ns=outset.ctime_ns,
        staged=list(run.mounted),
        room=min(room, session.policy.limits.disk_mb << 20),
    )
    remove_tree(folder)
    os.mkdir(folder, 0o700)
    with locked(f"{folder}/"):
        save(f"{folder}/run.json", handover, sync=True)
        for path, index in outset.indexes.items():
            write_atomic(f"{folder}/index", index.read())
            if path not in staged:
                write_atomic(f"{folder}/index.given", run.given.view.read(path))
        for text in outset.configs.values():
            write_atomic(f"{folder}/git-config", text)
        turns = Turns(session, run, handover, session.workspace.listing().holds)
        os.rename(folder, session.plan.wrap_folder)
        yield turns


def salvage(session: Session) -> None:
    with session.writing():
        if not os.path.exists(session.plan.wrap_folder):  # another process was quicker
            return
        try:
            handover = load(f"{session.plan.wrap_folder}/run.json", Handover)
            same = session if handover.policy == session.policy_name else session.under(handover.policy)
            run = Run(same, Script((), handover.command), 0, is_client=True)  # which is never started
            run.mounted = handover.staged
            turns = Turns(same, run, handover)
        except (GuardError, OSError) as error:
            raise _unstaged(session.plan.wrap_folder, error) from None
        remark = (
            f"`{handover.command}` ended with its guard, and its last changes were recovered afterwards."
            " A file that it was writing may be cut short"
        )
        turns.end({"wrap:recovered": remark})
