"""The two questions, each answered as data: who wrote this line, and who wrote this commit."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256

from agentguard.base.display import count, visible_line
from agentguard.base.line_diff import kept
from agentguard.core import git
from agentguard.core.apply.authorship import Step
from agentguard.core.policy.in_force import load_policy
from agentguard.core.policy.model import Policy
from agentguard.core.review.writers import LARGEST, lines_in
from agentguard.core.state import Stored
from agentguard.errors import GuardError, Invalid
from agentguard.reports.why import facts
from agentguard.reports.why.approvals import Approval, Approvals
from agentguard.reports.why.facts import Facts
from agentguard.reports.why.follow import Finding, Subject, follow
from agentguard.reports.why.from_diffs import LoggedFile

_CLOCK_SECONDS = 1  # a commit's time is rounded down to this, and a file's can be
_OVERWRITTEN = "the commit came with a plan whose later steps changed this line again"


def of_line(own: Stored, path: str, number: int) -> Facts:
    data, changed = _read(own.workspace, path)
    lines = lines_in(data)
    if not 1 <= number <= len(lines):
        what = f"has {count(len(lines), 'line')}" if lines or b"\0" not in data else "is not text"
        hint = (
            "lines are counted from 1, in the file as it is on disk. Without a line, `why` lists its changes."
        )
        raise Invalid("not_found", f"{visible_line(path)} {what}, so it has no line {number}", hint)
    subject = Subject(path, data, changed + _CLOCK_SECONDS)
    (finding,) = follow(Approvals(own), subject, [number - 1]).values()
    text = lines[number - 1].decode(errors="surrogateescape")
    return {"path": path, "line": number, "text": text, **facts.of_finding(finding, path, text)}


def _read(workspace: str, path: str) -> tuple[bytes, float]:
    """With the time of its last change."""
    name, hint = visible_line(path), "without a line, `why` lists what the log has on a path."
    try:
        found = os.stat(f"{workspace}/{path}")
        if not stat.S_ISREG(found.st_mode):
            raise Invalid("invalid_arguments", f"{name} is not a file, so it has no lines", hint)
        if found.st_size > LARGEST:
            message = f"{name} is larger than {LARGEST // 10**6} MB, so its lines are not followed"
            raise Invalid("invalid_arguments", message, hint)
        with open(f"{workspace}/{path}", "rb") as file:
            return file.read(), found.st_ctime
    except (FileNotFoundError, NotADirectoryError):
        raise Invalid("not_found", f"there is no file {name} in {visible_line(workspace)}", hint) from None


def of_commit(own: Stored, name: str) -> Facts | None:
    """None if there is no such commit. It is known by its lines, so by any id that it has come to have."""
    policy = Policy()
    with suppress(GuardError):  # it only says which borrowed object stores may be read
        policy = load_policy(own.workspace, None, own.state, git.in_other_worktrees)
    with closing(git.open_workspace(own.workspace, policy, own.state)) as workspace:
        if (stored := git.find_commit(workspace, name)) is None:
            return None
        approvals, commit = Approvals(own), stored.commit
        landing = _landing(approvals, commit)
        written: defaultdict[Finding, dict[str, list[list[int]]]] = defaultdict(dict)
        for file in stored.files:
            changed = stored.committed + _CLOCK_SECONDS
            subject = Subject(file.path, file.content or b"", changed, is_committed=True, landing=landing)
            for finding, indexes in _writers(approvals, subject, file).items():
                written[finding][file.path] = _ranges(indexes)
    landed = None
    if landing:
        call = landing.record.commits.get(commit.identity)
        landed = facts.of_step(landing, Step(call=call) if call else None)
        landed["approval"] = facts.of_approval(landing)
    return {
        "commit": commit.oid,
        "subject": commit.message.partition("\n")[0],
        "author": commit.author,
        "landed": landed,
        "writers": [{"lines": lines, **facts.of_finding(finding)} for finding, lines in written.items()],
    }


def _landing(approvals: Approvals, commit: git.NewCommit) -> Approval | None:
    """The approval that brought this very commit; or else the only one that brought its like."""
    ending = f"/objects/{commit.oid[:2]}/{commit.oid[2:]}"
    stored = [at for path in approvals.paths() if path.endswith(ending) for at in approvals.indexes_for(path)]
    if stored:
        return approvals.all[max(stored)]
    with_objects = {
        at for path in approvals.paths() if "/objects/" in path for at in approvals.indexes_for(path)
    }
    alike = [approvals.all[at] for at in with_objects if commit.identity in approvals.all[at].record.commits]
    return alike[0] if len(alike) == 1 else None


def _writers(approvals: Approvals, subject: Subject, file: git.CommittedFile) -> dict[Finding, list[int]]:
    """The lines that the commit adds to the file, by what wrote them."""
    lines = lines_in(subject.data) if len(subject.data) <= LARGEST else []
    added = set(range(len(lines)))
    for parent in file.parents if lines else ():
        added.difference_update(kept(lines_in(parent or b""), lines).values())
    if not added and len(file.parents) > 1:  # a merge only put other commits' lines together
        return {}
    if not added:
        return {finding: [] for finding in _of_whole_file(approvals, subject, file)}
    by_finding: defaultdict[Finding, list[int]] = defaultdict(list)
    for index, finding in follow(approvals, subject, sorted(added)).items():
        if finding == Finding() and subject.landing and file.path in subject.landing.changes:
            finding = _overwritten(subject.landing, file.path, lines[index])
        by_finding[finding].append(index)
    return by_finding


def _overwritten(landing: Approval, path: str, line: bytes) -> Finding:
    """An approval's record has only the plan's last version of a file, and its commits can have others."""
    steps = LoggedFile(landing, path).adding(line)
    if not steps:
        return Finding()
    return Finding(landing, steps[0], doubt="" if len(steps) == 1 and steps[0] else _OVERWRITTEN)


def _of_whole_file(approvals: Approvals, subject: Subject, file: git.CommittedFile) -> Iterator[Finding]:
    """For a deletion, a move, a binary file, or one that only lost lines: by its content's hash."""
    after = None if file.content is None else sha256(file.content).hexdigest()
    for approval in (approvals.all[at] for at in reversed(approvals.indexes_for(file.path))):
        is_in_time = approval is subject.landing or (
            approval.time <= subject.changed and not approval.is_undone
        )
        logged = LoggedFile(approval, file.path) if is_in_time else None
        if logged and logged.after == after:
            steps: list[Step | None] = [edit.step for edit in (*logged.moves, *logged.edits)]
            yield from (Finding(approval, step) for step in dict.fromkeys(steps or [None]))
            return
        if logged and approval.wrote_here:
            parents = [None if it is None else sha256(it).hexdigest() for it in file.parents]
            if logged.after not in parents and logged.before in parents:
                yield Finding(approval, doubt="the file was changed both by a plan and outside one")
                return
            break
    yield Finding()


def _ranges(indexes: list[int]) -> list[list[int]]:
    """Each the number of its first line and of its last."""
    ranges: list[list[int]] = []
    for number in (index + 1 for index in indexes):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges
