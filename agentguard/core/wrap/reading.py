"""Read what a client has changed, as a draft on the plan as it is now."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, field

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.backend import Effect, Snapshot
from agentguard.core.call.context import Context
from agentguard.core.call.effects import Outset, take_effects
from agentguard.core.call.stage import changes_in, update_for
from agentguard.core.files import Change, Draft, Entry, Staged, View, is_dir
from agentguard.core.live.check_out import GITS_STATE, CheckOut
from agentguard.core.live.push import is_passing
from agentguard.core.plan.notes import Clash, Notes
from agentguard.core.plan.version import Update, noting
from agentguard.core.run.run import Run
from agentguard.core.session import Session
from agentguard.errors import Denied
from agentguard.results import ClientInfo

TOOL = "wrap"
LEFT_OUT = "left:"  # starts the topic of such a remark
_PACKED = re.compile("/objects/(?:pack/pack-|info/commit-graph)")
_TOO_LARGE = "the plan has no room for it: see disk_mb under [limits], and max_bytes_written under [effects]"


class Handover(Struct, frozen=True):
    """Stored as run.json. With the basis and `git-config` beside it, another process can take over."""

    command: str
    policy: str | None
    ctime_ns: int
    staged: list[str]  # the paths that its layers had a file or folder for at the start
    client: ClientInfo = field(default_factory=lambda: ClientInfo(via="wrap"))


class Reading(NamedTuple):
    base: str  # the digest of the version that it leads on from
    draft: Draft
    notes: Notes
    update: Update  # what staging it does
    basis: dict[str, Entry | None]  # once it is staged
    built_on: dict[str, Entry | None]  # the basis of its own changes, as they were read
    to_restore: set[str]  # in its view, from the plan
    has_left_work_out: bool  # a file, a commit, or what git had staged
    left_out: dict[str, str]  # in the whole run so far, each path with the reason


class Reader:
    """Its user holds the plan's lock, and has aimed `check_out` at the plan."""

    def __init__(
        self,
        session: Session,
        run: Run,
        check_out: CheckOut,
        handover: Handover,
        listed: Callable[[str], bool],
    ) -> None:
        self._listed = listed  # whether the workspace had a path at the start
        self._session, self._run, self._check_out, self._handover = session, run, check_out, handover
        self._folder, self._basis, self._mounted = (
            session.plan.wrap_folder,
            check_out.basis,
            set(handover.staged),
        )

    def read(self, remarks: Mapping[str, str], *, running: bool) -> Reading:
        left = self._snapshot(running)
        own = {
            path: effect
            for path, effect in left.effects.items()
            if not (self._basis.is_at(path, effect.entry) or is_passing(path))
        }
        # Git writes a pack's index last, and it touches an old pack in place of writing an object again.
        packs = (it for it in own if it.endswith(".pack") and git.role(it, False) == "object")
        for path in [it for it in packs if f"{it.removesuffix('pack')}idx" not in own]:
            del own[path]
        try:
            return self._draft(left, own, {}, remarks)
        except Denied as error:  # the cap on deletions
            gone = {path: error.message for path, effect in own.items() if not effect.entry}
            return self._draft(
                left, {path: it for path, it in own.items() if path not in gone}, gone, remarks
            )

    def _snapshot(self, running: bool) -> Snapshot:
        policy, known = self._session.policy, self._basis.entries
        added = {path: entry for path, entry in known.items() if entry and path not in self._mounted}
        room = policy.effects.max_bytes_written - self._session.plan.version().weight["max_bytes_written"]
        room = min(room, policy.limits.disk_mb << 20) + sum(entry.size for entry in added.values())
        return self._run.snapshot(self._folder, added, room, running=running)

    def _draft(
        self, left: Snapshot, own: dict[str, Effect], refused: dict[str, str], remarks: Mapping[str, str]
    ) -> Reading:
        session, version = self._session, self._session.plan.version()
        context = Context(session, TOOL, session.masker(), reads_masked=False)
        behind = self._behind(own)
        effects, clashes = self._merged(own, behind)
        overtaken = self._git_as_shown(own)
        if as_shown := self._tables_as_shown(own) | overtaken:
            context.view = Draft(session.workspace, Staged(version.staged | as_shown))
        outset = Outset(self._handover.ctime_ns, {}, self._listed, self._configs())
        refused = refused | take_effects(context, effects, outset, self._run.builds(), is_long=True)
        self._mark_stale(context.view, behind)
        moves: git.Moves = {}
        if any(git.role_of(it) in ("ref", "index") for it in context.view.edits.values()):
            noted = (self._check_out.of_git if overtaken else version).notes.moves
            moves = git.moves_from(self._as_shown(), context.view, noted)
            context.view = self._backdated(context.view, as_shown) if as_shown else context.view
        elif as_shown:
            context.view.staged = version.staged
        _leave_out_strays(context.view)
        refused |= dict.fromkeys(left.too_large, _TOO_LARGE)
        refused |= dict.fromkeys(left.special, "a plan holds only files, folders and links")
        by_hand = {key: it for key, it in context.notes.remarks.items() if key.startswith(git.BY_HAND_TOPIC)}
        clashes = {
            path: it
            for path, it in clashes.items()
            if path not in refused and path not in version.notes.clashes
        }
        notes = context.notes = Notes(
            remarks={**_about(refused), **by_hand, **remarks},
            moves=moves,
            clashes=clashes,
            was_marked=any(clash.width for clash in clashes.values()),
        )
        made = changes_in(context.view)
        update = update_for(context, made) if made else Update(notes=noting(notes))
        basis = {path: edit.new for path, edit in context.view.edits.items()}
        basis |= {path: it.entry for path, it in own.items() if path in basis or not git.role(path, False)}
        written = (path for path, it in own.items() if it.entry and not is_dir(it.entry))
        roles = {git.role(path, False) for path in written if path in refused}
        collected = _collected(own, self._check_out.target, refused.keys() | context.view.edits.keys())
        return Reading(
            base=version.digest,
            draft=context.view,
            notes=notes,
            update=update,
            basis={path: entry for path, entry in basis.items() if path not in refused} | collected,
            built_on={path: self._basis.entries[path] for path in own.keys() & self._basis.entries.keys()},
            to_restore=set(collected),
            left_out=refused,
            has_left_work_out=bool(left.too_large) or not roles.isdisjoint((None, "ref", "index")),
        )

    def _behind(self, paths: Iterable[str]) -> dict[str, Entry | None]:
        """What the target has, at those of the paths where the client has not been shown that."""
        known = self._check_out.owed.intersection(paths) & self._basis.entries.keys()
        targets = {path: self._check_out.target.entry(path) for path in known}
        return {path: entry for path, entry in targets.items() if not self._basis.is_at(path, entry)}

    def _merged(
        self, own: Mapping[str, Effect], behind: Mapping[str, Entry | None]
    ) -> tuple[dict[str, Effect], dict[str, Clash]]:
        effects, clashes = dict(own), dict[str, Clash]()
        for path, theirs in behind.items():
            if not git.role(path, False):
                entry, clash = self._check_out.merged(path, own[path].entry, theirs)
                effects[path] = own[path]._replace(entry=entry)
                clashes |= {path: clash} if clash else {}
        return effects, clashes

    def _git_as_shown(self, own: Mapping[str, Effect]) -> dict[str, Change]:
        """The git data that the client has built on, where the plan or the person has changed that since."""
        if not any(git.role(path, False) in ("ref", "index") for path in own):
            return {}
        earlier, staged = self._check_out.of_git.staged, self._session.plan.version().staged
        paths = {it for it in self._check_out.owed if git.role(it, False) in ("object", *GITS_STATE)}
        tables = (staged[it] for it in paths & staged.keys() if it.endswith(".ref"))  # that a replay made
        found = {it.path: it._replace(new=it.old) for it in tables if it.path not in self._basis.entries}
        for path, now in self._behind(paths).items():
            if not is_dir(now):
                had = self._basis.entries[path]
                found[path] = Change(path, earlier[path].old if path in earlier else had, had)
        return found

    def _tables_as_shown(self, own: Mapping[str, Effect]) -> dict[str, Change]:
        """The person's git may remove one at any moment, also after the last look."""
        if not (refs := [path for path in own if git.role(path, False) == "ref"]):
            return {}
        staged, tables = self._session.plan.version().staged, git.tables_beside(self._as_shown(), refs)
        entries = ((path, self._basis.entries.get(path)) for path in tables if path not in staged)
        return {path: Change(path, entry, entry) for path, entry in entries if entry}

    def _backdated(self, draft: Draft, as_shown: Mapping[str, Change]) -> Draft:
        """The plan as if it had taken the client's git data in time, which a refresh then replays."""
        on_plan = Draft(draft.workspace, self._session.plan.version().staged)
        differing = (it for it in as_shown.values() if it.old != it.new or it.path in on_plan.staged)
        on_plan.edits = {it.path: it for it in differing} | draft.edits
        return on_plan

    def _as_shown(self) -> View:
        """Its refs. The workspace's can move at any moment, also after the last look."""
        known = (it for it in self._basis.entries.items() if git.role(it[0], is_dir(it[1])) in GITS_STATE)
        return View(self._session.workspace, Staged({path: Change(path, None, it) for path, it in known}))

    def _mark_stale(self, draft: Draft, behind: Mapping[str, Entry | None]) -> None:
        """Where a path has a basis, that tells what the client worked from, and its times do not."""
        for path, edit in draft.edits.items():
            was_shown = self._check_out.shown_through.get(path) == edit.old_ctime_ns
            if was_shown and path not in draft.staged and not git.role(path, False):
                draft.edits[path] = edit._replace(stale=False)
        for path in draft.edits.keys() & self._basis.entries.keys():
            edit, role = draft.edits[path], git.role(path, False)
            if not (edit.is_folder or role == "config" or path in draft.staged):
                known = behind.get(path, self._basis.entries[path])
                draft.edits[path] = edit._replace(stale=not role and edit.old != known)

    def _configs(self) -> dict[str, bytes]:
        path = git.config_path(self._session.workspace)
        with suppress(FileNotFoundError), open(os.path.join(self._folder, "git-config"), "rb") as file:
            return {path: file.read()} if path else {}
        return {}


def _collected(own: Mapping[str, Effect], target: View, settled: set[str]) -> dict[str, Entry | None]:
    """What `git gc` has left, where no plan takes that and the view has to go back.

    A rewrite may drop a new pack that the plan took, and a rejection would not reach one that it did not.
    """
    found: dict[str, Entry | None] = {}
    for path in (path for path, it in own.items() if it.entry is None):
        if (node := target.stat(path)) and git.role(path, is_dir(node)) == "object":
            inside = (inner for inner, _ in target.walk(path)) if is_dir(node) else ()
            found |= dict.fromkeys((path, *inside))
    if found and not any(path.endswith("/gc.pid") and it.entry for path, it in own.items()):
        made = (path for path in own if _PACKED.search(path) and git.role(path, False))
        found |= {path: own[path].entry for path in made if path not in settled}
    return found


def _leave_out_strays(draft: Draft) -> None:
    """They stay the client's own: a commit that waits for its hook is about to name them."""
    objects = [it for it in draft.edits if git.role_of(draft.edits[it]) == "object" and "/pack/" not in it]
    if objects:
        staged = {path: it for path, it in (draft.staged | draft.edits).items() if it.old != it.new}
        named = git.without_strays(View(draft.workspace, Staged(staged))).staged
        for path in set(objects) - named.keys():
            del draft.edits[path]


def _about(refused: Mapping[str, str]) -> dict[str, str]:
    by_reason: dict[str, list[str]] = {}
    for path in sorted(refused):
        by_reason.setdefault(refused[path], []).append(path)
    return {
        f"{LEFT_OUT}{it[0]}": f"left out of the plan ({why}): {some(it, 5)}" for why, it in by_reason.items()
    }
