"""What the diffs in the log say of an approved file, where the approval's record says nothing.

That is so for an earlier release's approvals, for most of an install, and for the first steps of a long plan.
"""

import os
import re
from collections.abc import Callable, Iterator
from copy import copy
from functools import lru_cache
from itertools import chain, islice, tee
from typing import NamedTuple

from agentguard.base.display import visible, visible_line
from agentguard.core.apply.authorship import FileRecord, Run, Step, marks, runs
from agentguard.core.log import read, search
from agentguard.core.log.chain import Event
from agentguard.reports.timeline import files_of, list_of, text_of
from agentguard.reports.why.approvals import Approval
from agentguard.reports.why.matching import has_word, split

_HUNK = re.compile(r"@@ -([0-9]+)(?:,([0-9]+))? \+([0-9]+)(?:,([0-9]+))? @@")
_REDACTED = "[REDACTED"
_LINE_END = visible("\r")


class Patch(NamedTuple):
    """Lines by their index, as the log shows them: escaped, and redacted."""

    removed: dict[int, str]
    added: dict[int, str]
    unchanged: dict[int, str]  # by index in the new side


class Edit(NamedTuple):
    step: Step
    path: str
    before: object  # a hash, or None
    after: object
    event: Event


class _Logged(NamedTuple):
    event: Event
    changes: dict[str, Event]  # by path
    removed: dict[str, str]  # paths, by the hash of what they held


class LoggedFile:
    """The calls that changed one file of an approval."""

    def __init__(self, approval: Approval, path: str) -> None:
        self._log = approval.log
        self.before, self.after = (approval.changes[path].get(side) for side in ("before", "after"))
        self.source = path  # where it was before the plan moved it
        self.edits: list[Edit] = []  # newest first
        self.moves: list[Edit] = []
        for logged in copy(_past(approval)):
            if self._take(logged):
                break
        if not approval.changes[path] and self.edits:  # it went onto a branch
            self.before, self.after = self.edits[-1].before, self.edits[0].after
        self._patches: dict[int, Patch | None] = {}

    def _take(self, logged: _Logged) -> bool:
        """Returns whether the file's changes start here."""
        event, item = logged.event, logged.changes.get(self.source)
        if event["event"] == "plan_approved":
            return not event.get("partial") or self.source in list_of(event, "paths")
        if event["event"] == "plan_applied" or item is None:
            return item is not None
        before, after = item.get("before"), item.get("after")
        step = Step(call=call) if (call := text_of(event, "call")) else Step(digest=text_of(event, "digest"))
        edit = Edit(step=step, path=self.source, before=before, after=after, event=event)
        if after and (source := logged.removed.get(str(after))):
            self.moves.append(edit)
            self.source, self.before = source, after
            return False
        self.edits.append(edit)
        if self.moves:  # the approval does not say what was at that path
            self.before = before
            return before is None
        return before == self.before

    def shown(self) -> bytes:
        """The marks of the lines that its diffs show in it."""
        patches = filter(None, map(self._patch, (*self.moves, *self.edits)))
        return b"".join(_mark(text) for patch in patches for text in (patch.added | patch.unchanged).values())

    def rebuilt(self, content: Callable[[object], bytes | None]) -> FileRecord | None:
        """By taking back each diff, if the approved file is to be had. `content` gives marks by hash.

        A step's number is its index in `edits`.
        """
        if (after := content(self.after)) is None:
            return None

        def record(before: bytes, origins: int | list[Run]) -> FileRecord:
            return FileRecord(source=os.fsencode(self.source), before=before, after=after, origins=origins)

        lines: list[tuple[bytes, int | None]] = [(mark, index) for index, mark in enumerate(split(after))]
        steps: list[int | None] = [None] * len(lines)
        reached = self.after
        for number, edit in enumerate(self.edits):
            if edit.after != reached:  # a rewind took it back
                continue
            patch = (
                self._patch(edit)
                if edit.before
                else Patch(removed={}, added=dict.fromkeys(range(len(lines)), ""), unchanged={})
            )
            if patch is None:
                is_alone = (edit.before, edit.after) == (self.before, self.after)
                before = content(self.before) if is_alone else None
                return None if before is None else record(before, number)
            for at, (_, index) in enumerate(lines):
                if at in patch.added and index is not None:
                    steps[index] = number
            lines = [line for at, line in enumerate(lines) if at not in patch.added]
            for at, text in patch.removed.items():
                lines.insert(at, (_mark(text), None))
            reached = edit.before
        if reached != self.before:
            return None
        stayed = {index: at for at, (_, index) in enumerate(lines) if index is not None}
        return record(b"".join(mark for mark, _ in lines), runs(steps, stayed))

    def adding(self, line: bytes) -> list[Step | None]:
        """The steps that added a line with this text, newest first. None for one that may have."""
        text = _as_logged(line)
        steps: list[Step | None] = [] if self.edits or self.before == self.after else [None]
        for edit in self.edits:
            if (patch := self._patch(edit)) is None:
                steps += [None] * bool(edit.after)
                continue
            added, removed = ([*side.values()] for side in (patch.added, patch.removed))
            if added.count(text) > removed.count(text):
                steps.append(edit.step)
            elif any(_may_be(shown, text) for shown in added if _REDACTED in shown):
                steps.append(None)
        return steps

    def fits(self, lines: list[bytes], index: int) -> bool:
        """Whether a diff adds that line right beside one of its neighbours, or with no other in sight."""
        text = _as_logged(lines[index])
        for patch in filter(None, map(self._patch, self.edits)):
            shown = patch.added | patch.unchanged
            for at in (at for at, added in patch.added.items() if added == text):
                if len(shown) == 1 or any(_agree(shown, at, lines, index, way) for way in (-1, 1)):
                    return True
        return False

    def _patch(self, edit: Edit) -> Patch | None:
        seq = edit.event["seq"]
        if seq not in self._patches:
            diff = text_of(read.with_evidence(self._log, edit.event, without=("output",)), "diff")
            self._patches[seq] = _patch_in(diff, edit.path)
        return self._patches[seq]


def _agree(shown: dict[int, str], at: int, lines: list[bytes], index: int, way: int) -> bool:
    """Whether the same lines come next in both, up or down, as far as one that has a word."""
    while 0 <= (index := index + way) < len(lines) and shown.get(at := at + way) == _as_logged(lines[index]):
        if has_word(lines[index]):
            return True
    return False


def _mark(shown: str) -> bytes:
    return marks([shown.encode(errors="replace")])


def _as_logged(line: bytes) -> str:
    return visible(line.decode(errors="surrogateescape"))


def _may_be(shown: str, text: str) -> bool:
    return text.startswith(shown.partition(_REDACTED)[0]) and text.endswith(shown.rpartition("]")[2])


@lru_cache(maxsize=8)
def _past(approval: Approval) -> Iterator[_Logged]:
    """Each copy of this starts anew, and the log is read once for all of an approval's files."""
    return tee(map(_indexed, _changing(approval)), 1)[0]


def _indexed(event: Event) -> _Logged:
    changes = {item["path"]: item for item in files_of(event, "changes")}
    removed = {text_of(item, "before"): path for path, item in changes.items() if not item.get("after")}
    return _Logged(event, changes, removed)


def _changing(approval: Approval) -> Iterator[Event]:
    """The plan's events with a digest, newest first. A call that was approved at once ends afterwards."""
    log, digest = approval.log, approval.approved.get("digest")
    later = search.forwards(log, '"changes":', after=approval.applied["seq"])
    own = islice((event for event in later if event.get("plan") == approval.plan), 1)
    ending = (event for event in own if event["event"] == "tool_completed" and event.get("digest") == digest)
    for event in chain(ending, search.backwards(log, '"digest":', before=approval.approved["seq"])):
        if event.get("plan") == approval.plan and event["event"] != "plan_undone":
            yield read.with_evidence(log, event, without=("output", "diff"))


def _patch_in(diff: str, path: str) -> Patch | None:
    """None if the file's part is missing, or was cut."""
    name = visible_line(path)
    _, found, rest = f"\n{diff}".partition(f"\ndiff a/{name} b/{name}\n")
    lines = iter(f"\n{rest}".partition("\ndiff a/")[0].split("\n"))
    patch = Patch(removed={}, added={}, unchanged={})
    for head in filter(None, map(_HUNK.match, lines)):
        old, old_count, new, new_count = (int(number or 1) for number in head.groups())
        old, new = old - bool(old_count), new - bool(new_count)
        ends = old + old_count, new + new_count
        while (old, new) != ends:
            line = next(lines, "")
            sign, text = line[:1], line[1:].removesuffix(_LINE_END)
            if sign not in ("-", "+", " ", "\\"):
                return None
            if sign == "-":
                patch.removed[old] = text
            elif sign != "\\":
                (patch.added if sign == "+" else patch.unchanged)[new] = text
            old += sign in "- "
            new += sign in "+ "
    return patch if found and (patch.added or patch.removed or "\n--- " not in f"\n{rest}") else None
