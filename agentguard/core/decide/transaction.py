"""What every decision has around it: the plan's lock, a check of the digest, and the log of a refusal."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentguard.base.display import visible_line
from agentguard.core import git
from agentguard.core.apply.apply import recover
from agentguard.core.decide.status import status
from agentguard.core.files import View
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.version import Version
from agentguard.core.session import Session
from agentguard.errors import Conflict, Failed, GuardError, Invalid, shortage_as_os_error
from agentguard.results import Result, as_guard_error, error_result, refusal_facts

_SHORTEST_DIGEST = 12


class Report(Struct, frozen=True):
    """What was done. With `refusal`, the rest was not."""

    text: str
    data: dict[str, Any] = {}
    refusal: GuardError | None = None


def transaction(
    session: Session, name: str, act: Callable[[], Report], digest: object = None, *, rewrites: bool = True
) -> Result:
    """Run `act` with the plan locked, and make a result of whatever happens. `name` is for the log.

    `digest` is the one that it names, and `rewrites` is whether it may change the plan's commits.
    """
    report = Report("")
    try:
        with shortage_as_os_error():
            session.load()
            session.masker()
            report = _attempt(session, act, None if digest is None else str(digest)[:64], rewrites)
            if report.refusal is None:
                return Result("ok", report.text, report.data, status(session))
            facts = refusal_facts(report.refusal)
            session.record("operation_refused", operation=name, by=session.approver_name, **facts)
            return replace(_refused(report, report.refusal), plan=status(session))
    except (GuardError, OSError) as caught:
        return _refused(report, report.refusal or as_guard_error(caught))


def _attempt(session: Session, act: Callable[[], Report], digest: str | None, rewrites: bool) -> Report:
    try:
        with shortage_as_os_error(), session.writing(digest, rewrites=rewrites):
            recover(session)
            note_moves(session)
            return act()
    except (GuardError, OSError) as caught:
        return Report("", refusal=as_guard_error(caught))


def _refused(report: Report, error: GuardError) -> Result:
    """What was done is still said."""
    return replace(error_result(error), output=f"{report.text}\n{error}".lstrip(), data=report.data)


def note_moves(session: Session) -> None:
    """For a plan that an earlier release stored. Without them, a commit of the person's could go unseen."""
    version = session.plan.version()
    if not version.notes.moves and version.git_data:
        view = View(session.workspace, version.staged)
        session.plan.annotate(Notes(moves=git.unnoted_moves(view, version.notes.branch)))


def occupied(session: Session) -> Version:
    version = session.plan.version()
    if version.empty:
        hint = "`agentguard status` lists plans."
        raise Failed("empty_plan", f"the plan {session.plan.name} is empty", hint)
    return version


def check_digest(version: Version, digest: object, done: str = "applied") -> None:
    if not isinstance(digest, str) or len(digest) < _SHORTEST_DIGEST:
        message = f"a digest needs at least {_SHORTEST_DIGEST} characters"
        raise Invalid("invalid_arguments", message, "`agentguard diff` shows the plan and its digest.")
    if version.empty or not version.digest.startswith(digest.lower()):
        fault = f"the digest {visible_line(digest[:64])} is not that of the plan as it is now"
        raise Conflict("stale_digest", f"{fault}; nothing was {done}", "review it again: `agentguard diff`.")


def check_unmoved(version: Version, digest: str | None) -> None:
    """For a decision that needs no digest, and that can be about an empty plan."""
    if digest not in (None, version.digest):
        check_digest(version, digest, "changed")
