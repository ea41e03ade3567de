"""What a person is asked to approve, gathered in one go."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from agentguard.core import git
from agentguard.core.files import Change, View, Workspace
from agentguard.core.plan.conflicts import find_conflicts, held_open
from agentguard.core.plan.selection import Select
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import files_among
from agentguard.core.review.diff import diff_bytes
from agentguard.core.review.evidence import Trial, trials
from agentguard.core.review.folds import Fold, folds
from agentguard.results import PlanAction

CLIENT_RUNS = (
    "a client is running, and may be in the middle of a change. What it writes after this stays in the plan"
)


class Review(Struct, frozen=True):
    """One consistent snapshot of a plan. Approving `digest` applies this and nothing else."""

    name: str
    digest: str
    view: View
    changes: list[Change]  # without git's data, and without folders that their files imply
    actions: list[PlanAction] = []
    conflicts: list[str] = []
    summary: str = ""  # the agent's words
    reasons: list[str] = []  # why the plan needs review
    git_lines: list[str] = []
    git_diff: str = ""
    remarks: list[str] = []  # where the outcome differs from what the agent asked for
    submitted: bool = False
    trials: list[Trial] = []
    folds: list[Fold] = []  # their changes are among `changes` too
    clashes: list[str] = []  # the conflicts that a refresh could not merge
    other_sides: list[Change] = []  # of those that it has not seen: what the workspace has gained since
    swept: list[str] = []  # the paths whose uncommitted changes, the person's, a commit holds
    held_open: dict[str, str] = {}  # by path: the process that has it open for writing

    def unfolded(self, all: bool = False) -> list[Change]:
        """The changes that are shown one by one."""
        folded = set() if all else {change.path for fold in self.folds for change in fold.changes}
        return [change for change in self.changes if change.path not in folded]

    @property
    def ignored_folders(self) -> list[Fold]:
        """The folds that no install accounts for. To take one is a question of its own."""
        return [fold for fold in self.folds if not fold.is_install]

    @property
    def empty(self) -> bool:
        return not (self.changes or self.actions or self.git_lines or self.git_diff)

    def narrowed(self, select: Select) -> "Review":
        """Git's data and the actions go only with the whole."""
        changes = [change for change in self.changes if select(change.path)]
        conflicts = list(filter(select, self.conflicts))
        other_sides = [change for change in self.other_sides if select(change.path)]
        files = replace(self, changes=changes, conflicts=conflicts, other_sides=other_sides, folds=[])
        held = {path: writer for path, writer in self.held_open.items() if select(path)}
        return replace(files, actions=[], git_lines=[], git_diff="", swept=[], held_open=held)


def review_of(
    workspace: Workspace, plan: PlanStore, digest: str | None = None, *, for_agent: bool = False
) -> Review:
    version = plan.version() if for_agent else plan.shown(digest)
    view = View(workspace, version.staged)
    files = files_among(version.staged.values())
    conflicts = sorted(find_conflicts(workspace, version))
    summary, reasons = version.notes.summary or "", plan.exposure.taints()
    diff = git.for_agent(view, diff_bytes) if for_agent else diff_bytes
    landing = git.without_strays(view)
    meaning = git.describe(landing, sorted(landing.staged.values()), diff)
    git_lines = meaning.lines + git.signing_lines(view, version.notes.moves)
    if landing is not view:
        git_lines.append("objects that nothing names are left out")
    review = Review(plan.name, version.digest, view, files, version.actions, conflicts, summary, reasons)
    remarks = [
        f"a command connected to port {port} of this machine; what it did there cannot be undone"
        for port in plan.exposure.ports()
    ]
    remarks += [CLIENT_RUNS] * plan.has_client()
    for topic, remark in version.notes.remarks.items():
        lost_its_git_data = topic.startswith(git.SETTING_TOPIC) and not meaning.lines
        if remark and not lost_its_git_data:
            remarks.append(remark)
    review = replace(
        review, submitted=version.submitted, trials=trials(workspace, plan, version), folds=folds(view, files)
    )
    unmerged = set(conflicts).difference(version.notes.clashes)
    unseen = [change for change in files if change.path in unmerged]
    review = replace(
        review, clashes=sorted(version.notes.clashes), other_sides=_other_sides(workspace, unseen)
    )
    review = replace(review, held_open=held_open(workspace, version.staged.values()))
    swept = git.swept(view, version.notes.moves)
    return replace(review, git_lines=git_lines, git_diff=meaning.diff, remarks=remarks, swept=swept)


def _other_sides(workspace: Workspace, changes: list[Change]) -> list[Change]:
    found = []
    for change in changes:
        with suppress(OSError):
            if not workspace.is_hidden(change.path):
                found.append(Change(change.path, change.old, workspace.entry(change.path, keep=True)))
    return [it for it in found if it.old != it.new and (it.new is None or it.new.type in ("file", "link"))]
