"""Follow a file's lines back through the approvals, and the person's edits between those, to what wrote them.

Each approval that added such a line has a claim to it. Several can have one, as when two worktrees got the
same task. The answer is "not known" where the claims, or two readings of the person's edits, leave a choice.
"""

import math
import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import sha256
from typing import NamedTuple

from agentguard.core.apply.authorship import FileRecord, Step, marks
from agentguard.core.review.writers import LARGEST, lines_in
from agentguard.reports.why.approvals import Approval, Approvals
from agentguard.reports.why.from_diffs import LoggedFile
from agentguard.reports.why.matching import Matcher, has_word, split

_LEAST_SHARED = 0.5  # of a file's lines after a rename, and of an approval's after a merge
_MOST_DIFFS = 1000  # files of an approval, past which its diffs are not searched for a renamed one
_MOST_GROWTH = 4  # files that differ more in length are not worth comparing
_EXACT = 2  # the share of an approval whose file is here as it was approved

_LOOKALIKE = "the file was edited outside a plan, and this may be another line with the same text"
_RIVALS = "several approvals wrote such a line"
_UNDONE = "a plan wrote such a line and was undone, and no plan brought it back"
_UNMERGED = "a plan wrote such a line on a branch or in another worktree, but little else of that is here"
_NO_RECORD = "an approval changed this file, and the log does not show whether it wrote this line"
_NO_START = "the oldest files of the log are not here"
NO_STEP = "the log does not show which call of the plan wrote it"


class Finding(NamedTuple):
    """With neither an approval nor a doubt, no plan wrote the line. With both, that one may have."""

    approval: Approval | None = None
    step: Step | None = None
    doubt: str = ""


class Subject(NamedTuple):
    """A file as it is on disk, or in a commit."""

    path: str
    data: bytes
    changed: float  # nothing that was approved after this time can have been merged into it
    is_committed: bool = False  # so nothing later can have written it at all
    landing: Approval | None = None  # the approval that brought its commit


class _Claim(NamedTuple):
    finding: Finding
    approval: Approval
    share: float  # of the lines that the approval wrote in the file, those that are still there


class _Version(NamedTuple):
    """Of the file, with the lines that have been followed back to it."""

    path: str
    marks: bytes
    wanted: dict[int, int]  # by index here: that in the subject


class _Approved(NamedTuple):
    file: FileRecord
    steps: list[Step]  # which the file's origins refer to

    def step_at(self, line: int) -> Step | None:
        number = self.file.origin_of(line).step
        return None if number is None else self.steps[number]


def follow(approvals: Approvals, subject: Subject, indexes: Collection[int]) -> dict[int, Finding]:
    search = _Search(approvals, subject)
    first = _Walk(search, upwards=False)
    findings = first.findings(indexes)
    if first.matcher.had_choice:
        for index, other in _Walk(search, upwards=True).findings(indexes).items():
            if other != findings[index]:
                likely = findings[index] if findings[index].approval else other
                findings[index] = likely._replace(doubt=likely.doubt or _LOOKALIKE)
    if approvals.lack_their_start:
        return {at: it if it.approval else Finding(doubt=_NO_START) for at, it in findings.items()}
    return findings


class _Search:
    """What both readings share."""

    def __init__(self, approvals: Approvals, subject: Subject) -> None:
        self.approvals, self.subject = approvals, subject
        self.lines = lines_in(subject.data)
        self.marks = marks(self.lines)
        self.counts = Counter(self.lines)
        self.bare = {marks([line]) for line in self.counts if not has_word(line)}
        self.logged, self._telling = cache(LoggedFile), lru_cache(maxsize=4)(self._without_bare)
        self.approved = cache(self._approved)
        self._contents: dict[object, bytes] = {sha256(subject.data).hexdigest(): self.marks, None: b""}

    def wrote_here(self, approval: Approval) -> bool:
        return approval.wrote_here or approval is self.subject.landing

    def is_telling(self, index: int) -> bool:
        """Whether the line's text alone says which one it is."""
        return self.counts[self.lines[index]] == 1 and has_word(self.lines[index])

    def is_in_time(self, approval: Approval) -> bool:
        # The disk's clock need not be the log's, so a file's time does not rule out the workspace's own.
        is_exempt = approval is self.subject.landing or (
            approval.wrote_here and not self.subject.is_committed
        )
        return is_exempt or approval.time <= self.subject.changed

    def _approved(self, approval: Approval, path: str) -> _Approved | None:
        """None where only the text of the log's diffs is left to go by."""
        if file := approval.record.files.get(os.fsencode(path)):
            if not file.source and "before" in approval.changes[path]:
                self._contents[approval.changes[path]["before"]] = file.before
            return _Approved(file, approval.record.steps)
        if approval.changes[path].get("after", "") in (None, "dir"):
            return _Approved(FileRecord(source=b"", before=b"", after=b"", origins=[]), steps=[])
        logged = self.logged(approval, path)
        if file := logged.rebuilt(lambda hash: self._content(approval, hash)):
            self._contents.setdefault(logged.before, file.before)
            return _Approved(file, [edit.step for edit in logged.edits])
        return None

    def _content(self, approval: Approval, hash: object) -> bytes | None:
        """Its marks. It may still be kept for an undo."""
        if hash not in self._contents and str(hash).isalnum():
            with suppress(OSError), open(f"{approval.origin.state}/blobs/{hash}", "rb") as file:
                if sha256(data := file.read(LARGEST)).hexdigest() == hash:
                    self._contents[hash] = marks(lines_in(data))
        return self._contents.get(hash)

    def by_text(self, approval: Approval, path: str, index: int) -> Finding | None:
        logged = self.logged(approval, path)
        if not (steps := logged.adding(self.lines[index])):
            return None
        is_plain = len(steps) == 1 and steps[0] and self.is_telling(index) and logged.fits(self.lines, index)
        return Finding(approval, steps[0], doubt="" if is_plain else _NO_RECORD)

    def former_path(self, version: _Version, tried: Collection[str]) -> str | None:
        """If the person renamed the file: the most alike of those that no plan removed."""
        alike = {
            path: self._likeness(own, path, version) for path, own in self._vanished(version.path, tried)
        }
        best = max(alike, key=alike.__getitem__, default=None)
        return best if best and alike[best] >= _LEAST_SHARED else None

    def possible_paths(self, versions: list[_Version], tried: Collection[str]) -> list[str]:
        """The diffs show only a part of a file, so one line in common is enough not to rule it out."""
        vanished = self._vanished(self.subject.path, tried)
        shown = {
            path: self._shown(own, path)
            for path, own in vanished
            if os.fsencode(path) not in own[-1].record.files
        }
        if not shown:
            return []
        known = self._telling(b"".join(version.marks for version in versions))
        for version in versions:  # its first diffs can have lines that are long gone
            for at in self.approvals.indexes_for(version.path)[:1]:
                known = known | self._shown([self.approvals.all[at]], version.path)
        return [path for path, lines in shown.items() if lines & known]

    def _vanished(self, later: str, tried: Collection[str]) -> Iterator[tuple[str, list[Approval]]]:
        """The paths whose last approval came before any of the `later` path, each with its approvals."""
        approvals = self.approvals
        here = (at for at in approvals.indexes_for(later) if not approvals.all[at].is_undone)
        first_seen = next(here, math.inf)
        for path, indexes in approvals.vanished.items():
            own = [approvals.all[at] for at in indexes]
            if indexes[-1] < first_seen and path not in tried and own[-1].time <= self.subject.changed:
                yield path, own

    def _likeness(self, approvals: list[Approval], path: str, later: _Version) -> float:
        """Between a file as the last of these left it, and a later one: the share of lines that both have."""
        last, present = approvals[-1], self._telling(later.marks)
        if file := last.record.files.get(os.fsencode(path)):
            if not 1 / _MOST_GROWTH <= len(file.after) / len(later.marks) <= _MOST_GROWTH:
                return 0
            earlier = self._telling(file.after)
            return 2 * len(earlier & present) / (len(earlier) + len(present) or 1)
        if self._contents.get(last.changes[path].get("after")) == later.marks:
            return 1
        earlier = self._shown(approvals, path)
        shared = len(earlier & present)
        return shared / min(len(earlier), len(present)) if shared > 1 else 0

    def _shown(self, approvals: list[Approval], path: str) -> set[bytes]:
        if len(approvals[-1].changes) > _MOST_DIFFS:
            return set()
        return self._telling(b"".join(self.logged(approval, path).shown() for approval in approvals))

    def _without_bare(self, marks: bytes) -> set[bytes]:
        return set(split(marks)) - self.bare


class _Walk:
    """One reading of the person's edits."""

    def __init__(self, search: _Search, *, upwards: bool) -> None:
        self._search = search
        self.matcher = Matcher(search.bare, upwards=upwards)
        self._claims: defaultdict[int, list[_Claim]] = defaultdict(list)  # by line; newest first
        self._unsure: set[int] = set()

    def findings(self, indexes: Collection[int]) -> dict[int, Finding]:
        search = self._search
        start = _Version(search.subject.path, search.marks, {index: index for index in indexes})
        versions, oldest, tried = [start], [start], {start.path}
        while versions:
            left, versions = self._walk(versions), []
            oldest += left
            for version in filter(lambda version: version.wanted, map(self._unclaimed, left)):
                tried.add(version.path)
                if path := search.former_path(version, tried):
                    versions.append(version._replace(path=path))
            tried.update(version.path for version in versions)
        if (rest := self._unclaimed(start)).wanted:
            self._unsure.update(rest.wanted)
            self._walk([rest._replace(path=path) for path in search.possible_paths(oldest, tried)])
        return {index: self._verdict(self._claims[index]) for index in indexes}

    def _unclaimed(self, version: _Version) -> _Version:
        wanted = {at: line for at, line in version.wanted.items() if not self._claims[line]}
        return version._replace(wanted=wanted)

    def _walk(self, versions: list[_Version]) -> list[_Version]:
        """Returns the oldest versions that the lines were found in."""
        approvals, end = self._search.approvals, len(self._search.approvals.all)
        while versions:
            lists = [approvals.indexes_for(path) for path in {version.path for version in versions}]
            earlier = [indexes[at - 1] for indexes in lists if (at := bisect_left(indexes, end))]
            if not earlier:
                break
            approval = approvals.all[end := max(earlier)]
            if self._search.is_in_time(approval):
                versions = [older for it in versions for older in self._through(approval, it) if older.wanted]
        return versions

    def _through(self, approval: Approval, version: _Version) -> list[_Version]:
        """Note what it may have written, and return where the lines are to be sought before it."""
        search = self._search
        if version.path not in approval.changes:
            return [version]
        if (approved := search.approved(approval, version.path)) is None:
            return [self._through_diffs(approval, version)]
        file = approved.file
        source = os.fsdecode(file.source) or version.path
        matches = self.matcher.across_edits(file.after, version.marks, version.wanted)
        if not matches:
            return [version]
        carried = self._carried(file, [match.at for match in matches.values()])
        is_here, rest, earlier = search.wrote_here(approval), dict(version.wanted), {}
        is_exact = file.after == version.marks
        share = _EXACT if is_exact else 0 if len(carried) == len(matches) else self._share(file, version)
        for at, match in matches.items():
            line = version.wanted[at]
            if match.at not in carried:
                doubt = "" if match.is_sure and line not in self._unsure else _LOOKALIKE
                finding = self._finding(approval, version.path, approved.step_at(match.at), line, doubt)
                self._claims[line].append(_Claim(finding, approval, share))
                # No earlier claim could be as good; or nearly every approval would have one.
                if is_here and (is_exact or not search.is_telling(line)):
                    del rest[at]
            elif is_here:
                earlier[carried[match.at]] = rest.pop(at)
                if match.is_sure:  # it was here before what was approved elsewhere
                    self._claims[line] = [it for it in self._claims[line] if search.wrote_here(it.approval)]
                else:
                    self._unsure.add(line)
            elif source != version.path and not approval.is_undone:  # renamed elsewhere, and merged
                earlier[carried[match.at]] = rest.pop(at)
        return [version._replace(wanted=rest), _Version(source, file.before, earlier)]

    def _carried(self, file: FileRecord, wanted: list[int]) -> dict[int, int]:
        """The lines that the approval did not write: by index after it, that before it."""
        if isinstance(file.origins, int):
            matches = self.matcher.across_approval(file.before, file.after, wanted)
            return {index: match.at for index, match in matches.items()}
        # Among equal lines, the steps tell more than a diff of their sum.
        origins = {index: file.origin_of(index) for index in wanted}
        stayed = {index: index + it.shift for index, it in origins.items() if it.shift is not None}
        matches = self.matcher.across_approval(file.before, file.after, origins.keys() - stayed.keys())
        same = {index: it.at for index, it in matches.items() if it.is_sure or origins[index].step is None}
        taken = set(stayed.values())
        return stayed | {index: at for index, at in same.items() if at not in taken}

    def _through_diffs(self, approval: Approval, version: _Version) -> _Version:
        for line in version.wanted.values():
            if finding := self._search.by_text(approval, version.path, line):
                doubt = finding.doubt or _LOOKALIKE * (line in self._unsure)
                self._claims[line].append(_Claim(finding._replace(doubt=doubt), approval, share=1))
        source = self._search.logged(approval, version.path).source
        return version if approval.is_undone else version._replace(path=source)

    def _finding(self, approval: Approval, path: str, step: Step | None, line: int, doubt: str) -> Finding:
        if step is None and (logged := self._search.by_text(approval, path, line)) and not logged.doubt:
            step = logged.step
        return Finding(approval, step, doubt)

    def _share(self, file: FileRecord, version: _Version) -> float:
        written = set(split(file.after)).difference(split(file.before), self._search.bare)
        return len(written.intersection(split(version.marks))) / len(written) if written else 0

    def _verdict(self, claims: list[_Claim]) -> Finding:
        claims = [self._weighed(claim) for claim in claims]
        sound = [claim for claim in claims if not claim.finding.doubt]
        if not sound:
            return claims[0].finding if claims else Finding()
        own = next((claim for claim in claims if self._search.wrote_here(claim.approval)), None)
        if own and own.finding.doubt == _NO_RECORD and not own.finding.step:  # it only cannot be ruled out
            own = next((claim for claim in sound if self._search.wrote_here(claim.approval)), None)
        most = max(claim.share for claim in sound)
        best = [claim for claim in sound if claim.share == most]
        if own and (own in best or own.approval is self._search.subject.landing):
            return own.finding
        if len(best) == 1 and (own is None or most == _EXACT):
            return best[0].finding
        return (own or best[0]).finding._replace(doubt=_RIVALS)

    def _weighed(self, claim: _Claim) -> _Claim:
        if self._search.wrote_here(claim.approval):
            return claim
        if claim.approval.is_undone:
            return claim._replace(finding=claim.finding._replace(doubt=_UNDONE))
        if claim.share < _LEAST_SHARED:
            return claim._replace(finding=claim.finding._replace(doubt=_UNMERGED))
        return claim
