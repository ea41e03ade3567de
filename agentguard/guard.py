"""What a host program holds: an agent's calls on one side, the person's decisions on the other."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, cast

from msgspec.structs import replace

from agentguard import equipment
from agentguard.base.storage import is_awaited
from agentguard.core import git
from agentguard.core.apply.apply import applying, ready, take_interruptions
from agentguard.core.backend import Outcome, Terminal
from agentguard.core.call import jobs
from agentguard.core.call.atomic import atomic
from agentguard.core.call.command import check
from agentguard.core.call.context import Approver, FromShell
from agentguard.core.call.path import call, run_action
from agentguard.core.decide.decision import Approval, Comment, Decision, Hunks, Rejection
from agentguard.core.decide.export import export
from agentguard.core.decide.refresh import refresh
from agentguard.core.decide.resolve import resolve
from agentguard.core.decide.restore import restore
from agentguard.core.decide.rewind import rewind
from agentguard.core.decide.status import status, wait
from agentguard.core.decide.transaction import Report, transaction
from agentguard.core.decide.undo import undo
from agentguard.core.decide.verdicts import decide
from agentguard.core.files import View
from agentguard.core.log.redact import redact_value
from agentguard.core.plan.operations import RESTORABLE, WRITES, Detail, Operation
from agentguard.core.plan.past import Past
from agentguard.core.plan.rivals import rivals
from agentguard.core.plan.selection import Only, selection
from agentguard.core.plan.store import plan_names
from agentguard.core.policy import always
from agentguard.core.policy.always import Words
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy
from agentguard.core.review.editing import Correction
from agentguard.core.run import publish, refused
from agentguard.core.run.lookups import lookups_in
from agentguard.core.session import Session
from agentguard.errors import GuardError
from agentguard.results import Answer, ClientInfo, JobInfo, Plan, RefusedHost, Result, Step, error_result
from agentguard.tools.registry import ToolRegistry
from agentguard.tools.tool import Tool

if TYPE_CHECKING:
    from socket import socket

    from agentguard.core.review.snapshot import Review
    from agentguard.core.wrap.given import Console, Program, Sight, Wrapped
    from agentguard.sandbox.local.read_only import ReadOnlyProject


class Guard:
    """An agent's tools over one workspace. Safe to share between threads.

    `approver` returns True, False, or None when nobody answered.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        policy: str | os.PathLike[str] | None = None,
        plan: str = "default",
        approver: Approver | None = None,
        *,
        tools: Iterable[Tool] = (),
    ) -> None:
        policy_name = os.fspath(policy) if policy else None
        self._session = Session(workspace, policy_name, plan, equipment.with_tools(tools))
        self._approver = approver
        self._client = ClientInfo(via="python")

    def call(
        self,
        tool: str,
        arguments: dict[str, Any] | None = None,
        *,
        approver: Approver | None = None,
        cancel: threading.Event | None = None,
        client: ClientInfo | None = None,
    ) -> Result:
        """Run one tool. A refusal is a result, never an exception. Setting `cancel` ends a command."""
        try:
            return call(
                self._session, tool, arguments, approver or self._approver, cancel, client or self._client
            )
        except (GuardError, OSError) as error:
            return error_result(error)

    def check(self, command: str | list[str], cwd: str | None = None) -> Result:
        """Runs nothing: `ok` if the command would start now, `pending` if it would wait for a person."""
        try:
            with self.reading():
                return check(ready(self._session), command, cwd or ".")
        except (GuardError, OSError) as error:
            return error_result(error)

    def tools(self) -> list[Tool]:
        """The tools that the policy exposes."""
        return self.registry().exposed(self._session.policy)

    def status(self) -> Plan | None:
        """The whole plan, or None when it is empty."""
        with self.reading():
            return status(ready(self._session), version=self._session.plan.shown())

    def diff(self, *paths: str, patch: bool = False, all: bool = False) -> str:
        """The review: a summary with the digest, then every change, or those that match `paths`.

        With `patch`, text for `git apply`. With `all`, nothing is folded.
        """
        return "".join(self.diff_parts(paths, patch, all))

    def approve(
        self, digest: str, *, only: Only = (), actions: bool = False, branch: str | None = None
    ) -> Result:
        """Apply the plan that has this digest, and run its actions.

        With `only`, just apply the matching paths. With `actions`, just run those, on the plan as it is.
        With `branch`, write it as commits on a new branch of that name, and touch no file.
        """
        return self.decide(
            Decision(digest=digest, approval=Approval(only=only, actions=actions, branch=branch))
        )

    def reject(
        self, message: str = "", *, only: Only = (), hunks: Hunks = (), digest: str | None = None
    ) -> Result:
        """Drop the plan, the matching paths, or hunks (`PATH:N`, with `digest`). The agent is told."""
        return self.decide(Decision(digest=digest, rejection=Rejection(message, only=only, hunks=hunks)))

    def comment(self, place: str, text: str, *, digest: str | None = None, on_old: bool = False) -> Result:
        """Say something about `PATH` or `PATH:LINE`. It reaches the agent once, as a notice."""
        return self.decide(Decision(digest=digest, comments=[Comment(place, text, on_old=on_old)]))

    def correct(self, path: str, first: int, last: int, text: str, *, digest: str) -> Result:
        """Put your own text in place of these lines of the plan's file, and in the commits that hold them."""
        return self.decide(Decision(digest=digest, corrections=[Correction(path, first, last, text)]))

    def steps(self) -> list[Step]:
        """The calls that changed the plan, oldest first."""
        return [Step(it.step, it.time, it.by, it.after, it.title) for it in self.past().steps]

    def rewind(self, step: int, *, digest: str | None = None) -> Result:
        """Make the plan what it was after that step. Later steps stay reachable."""
        return self._transaction(rewind, step, digest, on=digest)

    def wait(self, timeout: float | None = None, *, any_plan: bool = False) -> Plan | None:
        """The plan, once it is submitted; None if `timeout` seconds pass first."""
        return wait(ready(self._session), timeout, any_plan)

    def jobs(self) -> list[JobInfo]:
        """The jobs and wrapped clients in any of the workspace's plans, whichever process started them."""
        return publish.listed(self._session)

    def stop_job(self, job: str) -> Result:
        return jobs.stop(self._session, job)

    def refused_hosts(self) -> list[RefusedHost]:
        """Those that programs lately reached for in vain, in any of the workspace's plans."""
        return refused.refused_hosts(ready(self._session))

    def restore(self, *, digest: str | None = None) -> Result:
        """Bring back what was last rejected."""
        return self._transaction(restore, digest, on=digest)

    def refresh(self, *, digest: str | None = None) -> Result:
        """Merge the person's changes into the plan, and replay its commits on theirs."""
        return self._transaction(refresh, digest, on=digest)

    def resolve(self, path: str, keep: str, *, digest: str | None = None) -> Result:
        """Settle what clashes in a file, by keeping `mine` or `plan`. Its other changes stay."""
        return self._transaction(resolve, path, keep, digest, on=digest)

    def export(self, folder: str | os.PathLike[str]) -> Result:
        """Write the workspace as the plan would leave it into a new folder."""
        return self._transaction(export, folder)

    def undo(
        self,
        *,
        redo: bool = False,
        digest: str | None = None,
        plan: str | None = None,
        even_if_pushed: bool = False,
    ) -> Result:
        """Take back a plan's last apply; with `redo`, its last undo. With `digest`, only if it had that one.

        Without `plan`, that is this guard's plan; for a guard on `default`, whichever came last.
        """
        if plan is None and self.plan_name != "default":
            plan = self.plan_name
        return self._transaction(undo, redo, digest, plan, even_if_pushed)

    def gc(self) -> Result:
        """Free what no plan, undo record, job or log needs, and say what takes the rest of the space."""
        from agentguard.core.decide.gc import gc

        return gc(self._session.state)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _transaction(
        self, act: Callable[..., Report], /, *arguments: object, on: str | None = None
    ) -> Result:
        """`on` is the digest of the plan that it is about."""
        return transaction(self._session, act.__name__, partial(act, self._session, *arguments), on)

    # The rest serves agentguard's own front ends. It is not in the manual, and may change.

    def run(self, arguments: dict[str, Any], shell: FromShell) -> Result:
        """`run_command` for the person, on their own streams. The result has only the guard's words."""
        return call(self._session, "run_command", arguments, self._approver, None, self._client, shell)

    def decide(self, decision: Decision, *, has_drafts: bool = False) -> Result:
        """A person's verdicts on one digest, as one transaction. With `has_drafts`, a failure sends none."""
        return decide(self._session, decision, run_action, has_drafts=has_drafts)

    def reading(self) -> AbstractContextManager[None]:
        """Held from `review` until the last look at its content, which `gc` then leaves alone."""
        return self._session.reading()

    @property
    def plan_name(self) -> str:
        return self._session.plan.name

    @property
    def is_waiting(self) -> bool:
        """For another call on the plan to end."""
        return self._session.plan.is_waiting

    @property
    def is_awaited(self) -> bool:
        """Whether another call waits for the plan."""
        return is_awaited(self._session.plan.lock)

    @property
    def activity(self) -> str:
        """For a progress line: long work that a call does before its own, if any is going on."""
        return self._session.workspace.activity if self._session.policy_hash else ""

    def between_applies(self) -> AbstractContextManager[None]:
        return applying(self._session)

    def take_interruptions(self) -> list[str]:
        """What became of each apply or undo that was cut short. The person is told once."""
        return take_interruptions(self._session)

    @property
    def plan_folder(self) -> str:
        """For what a front end keeps with the plan."""
        return self._session.plan.folder

    def mask(self, value: Any) -> Any:
        """A copy of text or JSON data, masked as for the log."""
        return redact_value(value, ready(self._session).masker())

    def take_notices(self) -> list[str]:
        """For a front end that can tell the model now, and not with its next result."""
        return ready(self._session).plan.inbox.take()

    def plans(self) -> list[str]:
        """The names of the workspace's plans that hold something."""
        return plan_names(ready(self._session).state)

    def glance(self) -> Plan | None:
        """`status`, for polling: a running client does not keep that version for a decision."""
        with self.reading():
            return status(ready(self._session), version=self._session.plan.shown(is_glance=True))

    def has_shown(self, digest: str) -> bool:
        """Whether a decision can name it."""
        return ready(self._session).plan.has_shown(digest.lower())

    def refuse_jobs(self) -> None:
        """For a process that ends with its one call."""
        self._session.keeps_jobs = False

    def hold_plan(self) -> None:
        """For a long-lived server, which must not share its plan with another."""
        self._session.hold_name()

    def take_pictures(self) -> None:
        """For a front end that can show one to the model: `read_file` then gives a `PictureResult`."""
        self._session.takes_pictures = True

    def limit_pages(self, size: int | None) -> None:
        """For a front end that can give the model only so many bytes of a result."""
        self._session.page_bytes = size

    def review(self, only: Only = (), *, digest: str | None = None) -> "Review":
        """Of the plan as it is now; or as it was shown under `digest`, while a decision can name that."""
        from agentguard.core.review.snapshot import review_of

        with self.reading():
            review = review_of(ready(self._session).workspace, self._session.plan, digest)
        others = rivals(self._session.state, review.name, review.changes)
        review, select = replace(review, remarks=review.remarks + others), selection(only, review.view.staged)
        return review.narrowed(select) if select else review

    def diff_parts(self, paths: Sequence[str] = (), patch: bool = False, all: bool = False) -> Iterator[str]:
        """`diff`, a little at a time."""
        from agentguard.core.review.patch import patch as make_patch
        from agentguard.core.review.summary import render

        with self.reading():
            if patch:
                view = View(ready(self._session).workspace, self._session.plan.shown().staged)
                files = [change for change in view.staged.values() if not git.role_of(change)]
                if select := selection(paths, view.staged):
                    files = [change for change in files if select(change.path)]
                yield from map(bytes.decode, make_patch(files, view.blobs))
            elif not (review := self.review(paths)).empty:
                yield from render(review, all)

    def line_steps(self, path: str, digest: str) -> list[int | None]:
        """For each line of the plan's file, the step that wrote it. The caller holds `reading`."""
        from agentguard.core.review.writers import line_steps

        return line_steps(ready(self._session).workspace, self._session.plan, path, digest)

    def past(self) -> Past:
        return ready(self._session).plan.past()

    def last_words(self) -> str:
        """The agent's summary. A wrapped client's can change while the digest stays."""
        return self._session.plan.version().notes.summary or ""

    def detail(self, operation: Operation) -> Detail:
        return self._session.plan.history.detail(operation)

    def reversible(self) -> list[Operation]:
        """What can be undone, redone or restored, in any of the workspace's plans. Newest first."""
        return ready(self._session).plan.history.reversible((*WRITES, *RESTORABLE))

    def undo_operation(self, id: str, digest: str, *, redo: bool, even_if_pushed: bool) -> Result:
        return self._transaction(undo, redo, digest, None, even_if_pushed, id)

    def restore_operation(self, id: str, digest: str | None) -> Result:
        return self._transaction(restore, digest, id, on=digest)

    def atomic(self) -> AbstractContextManager[None]:
        return atomic(ready(self._session))

    def name_client(self, client: ClientInfo) -> None:
        """Who the log says that calls come from, unless one names another."""
        self._client = client

    def name_approver(self, name: str) -> None:
        """Who the log says that approvals come from."""
        self._session.approver_name = name

    def policy(self) -> Policy:
        return ready(self._session).policy

    def lookups(self) -> Lookups:
        """For putting commands to a policy that is not in force."""
        return lookups_in(ready(self._session).view())

    def registry(self) -> ToolRegistry:
        """Every tool, exposed or not. A changed policy brings a new one."""
        return cast(ToolRegistry, ready(self._session).tools)

    def trust(self, agrees: Callable[[str], bool]) -> list[str]:
        from agentguard.core.decide.trust import trust

        return trust(self._session, agrees)

    def hidden_files(self) -> dict[str, str]:
        """The hidden paths on disk, each with the reason."""
        return ready(self._session).workspace.hidden_with_reasons()

    def ask_about_hosts(self, ask: Callable[[str, str, threading.Event], Answer]) -> None:
        """A person is there: `ask(command, host, ended)` when an action reaches for an unlisted host."""
        self._session.host_approver = ask

    def try_out(
        self, argv: list[str], terminal: Terminal | None, cwd: str = ".", published: Sequence["socket"] = ()
    ) -> Outcome:
        from agentguard.core.run.try_out import try_out

        return try_out(ready(self._session), argv, terminal, cwd, published)

    def plan_to_publish(self, ports: Sequence[int], named: str | None) -> str:
        return publish.plan_to_publish(self._session, ports, named)

    def publishing(
        self, plan: str, listeners: Sequence["socket"], tell: Callable[[str], None]
    ) -> AbstractContextManager[None]:
        """Meanwhile each listener leads to the same port of that plan's jobs, or of its client."""
        return equipment.publishing(self._session, plan, listeners, tell)

    def sight(self) -> "Sight":
        """What a wrapped client's sandbox will have of this host."""
        from agentguard.sandbox.hostenv.sight import SandboxSight

        return SandboxSight(ready(self._session))

    def wrap(self, program: "Program", console: "Console") -> "Wrapped":
        from agentguard.core.wrap.client import wrap

        return wrap(ready(self._session), program, console)

    def allow_host(self, host: str) -> None:
        refused.allow(ready(self._session), host)

    def dismiss_host(self, host: str) -> None:
        refused.dismiss(self._session, host)

    def always_rules(self) -> list[str]:
        return always.saved(self._session.state).shown()

    def always_offer(self) -> Sequence[Words]:
        """What "always" would add to those, as the answer to the plan's actions."""
        session = ready(self._session)
        actions = session.plan.version().notes.actions.values()
        return always.offer_for([action.script for action in actions], session.policy)

    def forget_always(self, rule: str) -> None:
        self._session.change_always(remove=always.saved(self._session.state).shown_as(rule))

    def doctor(self) -> tuple[dict[str, Any], bool]:
        from agentguard.sandbox.doctor.checkup import examine

        return examine(self._session.path, self._session.policy_name, self._session.state)

    def record(self, event: str, /, **fields: Any) -> None:
        """Add an event to the log."""
        self._session.masker()  # its text can hold a value that no call has loaded yet
        self._session.record(event, **fields)

    @contextmanager
    def listening(self, listener: Callable[[dict[str, Any]], object]) -> Iterator[None]:
        """Hand `listener` each event that this thread writes to the log."""
        thread, listeners = threading.get_ident(), ready(self._session).log.listeners

        def own(event: dict[str, Any]) -> None:
            if threading.get_ident() == thread:
                listener(event)

        listeners.append(own)
        try:
            yield
        finally:
            listeners.remove(own)

    def work_trees(self) -> list[str]:
        """The tops of the git work trees that hold the workspace, nearest first."""
        return [checkout.tree for checkout in git.checkouts(self._session.path)]

    def git_variables(self) -> dict[str, str]:
        """For a client on the host: with these, its git runs no program that the repository names."""
        return git.disarming_variables(self._session.path)

    def read_only_project(self, top: str, project: str, left_out: Sequence[str]) -> "ReadOnlyProject":
        """For a client on the host. `top` holds `project`, whose hidden files are left out too."""
        return equipment.read_only_project(ready(self._session), top, project, left_out)
