"""A plan's past: its operations since it was last applied or rejected whole, and how many are kept."""

from collections.abc import Iterable
from itertools import takewhile

from agentguard.core.plan.operations import Operation

KEPT_STEPS = 200
_KEPT_COMMANDS = 100  # that passed, and as many that failed


class Past:
    """Of one plan's operations, oldest first."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._all = list(operations)
        self.operations: list[Operation] = []
        self._ending: Operation | None = None  # of the past before this one
        self._ended: list[Operation] = []  # what that held
        for operation in self._all:
            if operation.ends:
                self._ending, self._ended, self.operations = operation, self.operations, []
            elif operation.kind not in ("undo", "redo"):  # which leave the plan as it is
                self.operations.append(operation)

    @property
    def steps(self) -> list[Operation]:
        return _steps(self.operations)

    @property
    def in_force(self) -> list[Operation]:
        """The steps that no rewind or refusal has taken back, oldest first."""
        line: list[Operation] = []
        lines: dict[str, list[Operation]] = {}  # as they were after each step, by a rewind's name for it
        for operation in self.operations:
            if operation.kind == "step":
                line = lines[f"step {operation.step}"] = [*line, operation]
            elif operation.kind == "rewind":
                line = lines.get(operation.about, [])
            elif operation.kind == "revert" and line and line[-1].after == operation.before:
                line = line[:-1]
        return line[-KEPT_STEPS:]

    @property
    def beginning(self) -> str:
        """Tells this plan from the earlier ones of its name: the id of what ended the last of those."""
        return self._ending.id if self._ending else ""

    @property
    def commands(self) -> list[Operation]:
        """The last run of each, and its last failure on each version of the files."""
        return _commands(self.operations)

    @property
    def edits(self) -> int:
        """How many steps have changed the plan's files."""
        return next((it.edits for it in reversed(self.operations) if it.kind == "step"), 0)

    @property
    def ending(self) -> Operation | None:
        """What ended the plan, if no call has worked in it since."""
        has_begun = any(it.kind in ("step", "command") for it in self.operations)
        return None if has_begun else self._ending

    @property
    def set_aside(self) -> list[Operation]:
        """The past of a plan that was just rejected, which comes back if it is restored.

        Never that of a plan that was applied: its actions have run, and their digests were used.
        """
        return self._ended if self.ending and self.ending.kind == "reject" else []

    def since(self, step: Operation) -> list[Operation]:
        """Those that have changed the plan after it, oldest first."""
        later = self.operations[self.operations.index(step) + 1 :]
        return [operation for operation in later if operation.kind != "command"]

    def submission(self, step: Operation) -> Operation:
        """The agent's last words about the plan as that step left it; or the step, if it said none."""
        return [step, *takewhile(lambda it: it.kind == "submit", self.since(step))][-1]

    @property
    def last_change(self) -> Operation | None:
        """Of the plan's version, also if it ended the plan."""
        return next((it for it in reversed(self._all) if it.kind not in ("command", "undo", "redo")), None)

    def unreached(self, digest: str) -> Operation | None:
        """The last change, if a plan with this digest is still as it was before that."""
        last = self.last_change
        if last is None or last.kind == "apply":  # which is left to its journal
            return None
        if not last.after:  # a migrated one may name no version
            return None
        return last if last.before == digest != last.after else None

    def needed(self) -> list[Operation]:
        """For the steps and the evidence, with those that `restore` would bring back."""
        return [*_needed(self.operations), *_needed(self.set_aside)]

    def outdated(self) -> list[Operation]:
        """The operations that are no part of it any more. Some can still be reversed."""
        kept = {it.id for it in (*self.needed(), self._ending, self.last_change) if it}
        return [it for it in self._all if it.id not in kept]


def _steps(operations: list[Operation]) -> list[Operation]:
    return [operation for operation in operations if operation.kind == "step"][-KEPT_STEPS:]


def _commands(operations: list[Operation]) -> list[Operation]:
    last_runs: dict[tuple[str, str], Operation] = {}
    failures: dict[tuple[str, str, str], Operation] = {}
    for operation in reversed(operations):
        if ran := operation.ran:
            last_runs.setdefault((ran.command, ran.cwd), operation)
            if ran.failed:
                failures.setdefault((ran.command, ran.cwd, ran.files), operation)
    passes = [it for it in last_runs.values() if it.ran and not it.ran.failed]
    kept = {it.id for runs in (passes, list(failures.values())) for it in runs[:_KEPT_COMMANDS]}
    return [operation for operation in operations if operation.id in kept]


def _needed(operations: list[Operation]) -> list[Operation]:
    """An earlier version is found by taking back each later operation, so none of those may be missing."""
    steps = _steps(operations)
    reachable = operations[operations.index(steps[0]) :] if steps else []
    return [*(it for it in reachable if it.kind != "command"), *_commands(operations)]
