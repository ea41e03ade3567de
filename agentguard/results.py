"""What a call returns, and what an approver is shown."""

import os
from typing import Any, Literal

import msgspec

from agentguard.errors import GuardError, Status, from_os_error

Kind = Literal["add", "modify", "delete", "mode"]
Answer = bool | Literal["always"] | None  # an approver's; None: nobody answered


class ClientInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Who makes a call, as the log names them."""

    via: Literal["python", "cli", "mcp", "launch", "wrap", "agent", "action"]
    id: str = msgspec.field(default_factory=lambda: os.urandom(6).hex())  # of the connection or run
    name: str = ""
    version: str = ""
    model: str = ""

    def for_log(self) -> dict[str, str]:
        return dict(msgspec.to_builtins(self))


class PlanChange(msgspec.Struct, frozen=True):
    path: str
    kind: Kind


class PlanAction(msgspec.Struct, frozen=True):
    """A command that waits for approval. `reason` says why it could not simply be rehearsed."""

    command: str
    cwd: str
    reason: str


class Evidence(msgspec.Struct, frozen=True):
    """How a command ended. `current`: neither the plan's files nor the workspace's have changed since."""

    command: str
    exit_code: int | None  # None if a wrapped client reported none; that counts as `failed`
    current: bool
    failed: bool = False  # by its exit code, or in a stage of a pipeline
    pipelines: list[list[int]] = []  # the stages' statuses, of each in which one failed
    drifted: list[str] = []  # the workspace's files that have changed since
    claimed: bool = False  # the command, its status and `output` are only a wrapped client's word
    output: str = ""  # the end of it, for a claimed one


class Step(msgspec.Struct, frozen=True):
    """A call that changed the plan, and the digest that it left."""

    step: int
    time: str
    tool: str
    digest: str
    title: str = ""  # a wrapped client's prompt, else the command or the paths


class JobInfo(msgspec.Struct, frozen=True):
    """A command that runs in the background, or a `wrapped` client. `time` is its start."""

    job: str
    plan: str
    command: str
    cwd: str
    time: str
    ports: list[int] = []  # on which it listens
    wrapped: bool = False


class RefusedHost(msgspec.Struct, frozen=True):
    """A `HOST:PORT` that a program reached for in vain. `barred` says why no person can allow it."""

    host: str
    plan: str
    program: str
    barred: str = ""


class Plan(msgspec.Struct, frozen=True):
    name: str
    digest: str
    total: int
    changes: list[PlanChange]
    actions: list[PlanAction]
    conflicts: list[str]
    submitted: bool = False
    evidence: list[Evidence] = []
    held_open: dict[str, str] = {}  # by path: the process that has it open for writing
    client_running: bool = False


class Error(msgspec.Struct, frozen=True):
    code: str
    message: str
    hint: str

    @staticmethod
    def of(error: GuardError) -> "Error":
        return Error(error.code, error.message, error.hint)


class Result(msgspec.Struct, frozen=True):
    status: Status
    output: str
    data: dict[str, Any] = {}
    plan: Plan | None = None
    notices: list[str] = []
    error: Error | None = None

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Picture(msgspec.Struct, frozen=True):
    media_type: str
    content: bytes


class PictureResult(Result, frozen=True):
    """Only a front end that asked for pictures gets one."""

    picture: Picture | None = None


class ApprovalRequest(msgspec.Struct, frozen=True):
    """A yes covers `digest` and nothing else: the plan's, or for a single call, that call's.

    `always` holds what the answer "always" would save: commands that start so are not asked about again.
    """

    tool: str
    arguments: dict[str, Any]
    summary: str
    diff: str
    digest: str
    always: tuple[str, ...] = ()


def as_guard_error(caught: GuardError | OSError) -> GuardError:
    return caught if isinstance(caught, GuardError) else from_os_error(caught)


def refusal_facts(error: GuardError) -> dict[str, Any]:
    """For the log."""
    return {"status": error.status, "error": msgspec.to_builtins(Error.of(error))}


def error_result(caught: GuardError | OSError) -> Result:
    error = as_guard_error(caught)
    return Result(error.status, str(error), error=Error.of(error))
