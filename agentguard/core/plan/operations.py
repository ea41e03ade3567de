"""An operation, one entry in the history: who did what to which plan, from which version to which."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, field

from agentguard.core import git
from agentguard.core.files import Change
from agentguard.core.plan.notes import new_id

Kind = Literal[
    "step",  # a call changed the plan
    "command",  # one ran on it
    "submit",  # it got a summary
    "revert",  # a call was taken back, after a no or a failed rehearsal
    "reject",
    "restore",
    "rewind",
    "refresh",
    "resolve",
    "actions",  # they left the plan, to run
    "apply",
    "undo",
    "redo",
]
UNDOABLE: tuple[Kind, ...] = ("apply", "redo")
REDOABLE: tuple[Kind, ...] = ("undo",)
WRITES = (*UNDOABLE, *REDOABLE)  # to the workspace
RESTORABLE: tuple[Kind, ...] = ("reject", "step", "refresh")  # the last two, if they dropped git data
LONGEST_COMMAND = 4000  # characters that an operation keeps; the log has all of a longer one


def shortened(text: str, longest: int = LONGEST_COMMAND) -> str:
    """Its end is kept, which can be `|| true`."""
    half = longest // 2
    return f"{text[:half]} [...] {text[-half:]}" if len(text) > longest else text


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Statuses = tuple[int, ...]  # of a pipeline's stages


class Ran(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a command ended, and on what."""

    command: str
    cwd: str
    exit_code: int | None  # None if a client did not report one
    stopped: str | None = None
    pipelines: tuple[Statuses, ...] = ()  # those in which a stage failed
    files: str  # the revision of the plan's files that it left
    base: str  # the last operation that had written to the workspace when it started
    changed: str = ""  # the files that it changed itself; escaped
    ctime_ns: int = 0  # whatever changed in the workspace after its start has this or a greater one
    listing: str = ""  # the hash of the workspace's names at its start
    claimed: bool = False  # a wrapped client ran it, and the command, status and output are only its word
    output: str = ""  # the end of what a claimed one printed, redacted

    @property
    def failed(self) -> bool:
        """Also when it is not known to have passed."""
        return bool(self.exit_code != 0 or self.stopped or self.pipelines)


class Operation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)
    kind: Kind
    by: str  # a person, "policy", or the agent's tool
    plan: str = ""
    before: str = ""  # a digest; for an undo or redo, of the plan that had been applied
    after: str = ""
    call: str = ""  # its id in the log
    about: str = ""  # the command, the paths, or the branch that an apply made or a refresh switched to
    prompt: str = ""  # of a wrapped client's turn, as the client reported it; redacted
    moves: git.Moves = {}  # the refs that it moved in the workspace
    first_commits: dict[str, list[str]] = {}  # by repository: those that an apply's other commits build on
    step: int = 0
    edits: int = 0  # how many of the plan's steps had changed its files by then
    ends: bool = False  # the whole plan was applied or rejected, so the next step starts a new past
    is_reversible: bool = False  # by `undo`, `undo --redo` or `restore`
    restores: str = ""  # the id of the rejection that a restore brought back
    size: int = 0  # of the content that `restore` would bring back
    git_left: str = ""  # the revision of the git data that it left, if `restore` can take it back
    spent: tuple[str, ...] = ()  # the stored keys of actions that have run, and must never come back
    ran: Ran | None = None

    @property
    def title(self) -> str:
        return self.prompt or self.about

    def __hash__(self) -> int:
        return hash(self.id)


class Detail(Struct, frozen=True, omit_defaults=True):
    """The bulk of an operation. `earlier` and `notes` lead from the version after it to the one before."""

    earlier: dict[str, Change | None] = {}  # what the plan held for each path that the operation touched
    notes: dict[str, Any] = {}  # all of the earlier version's, as they were stored
    made: list[Change] = []  # to the workspace, if it wrote there; else to the files that the agent sees
