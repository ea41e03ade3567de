"""Judge what a shell starts, while it runs."""

import os
from dataclasses import replace
from functools import cache

from agentguard.base.display import visible_line
from agentguard.core.backend import Exec, Ruling
from agentguard.core.policy import always, machine, shell
from agentguard.core.policy.grammar import Reading
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy
from agentguard.core.policy.starts import asks, credit
from agentguard.errors import GuardError

_SHELLS = ("sh", "bash", "dash")


class Judge:
    """For one run. `agreed`: a person said yes to this very command. `state` is the workspace's folder."""

    def __init__(self, policy: Policy, lookups: Lookups, state: str, *, agreed: bool) -> None:
        self.refusal: GuardError | None = None
        self.unasked: Reading | None = None  # a program that needs a person's yes
        self.only_read = True
        self.rules: dict[str, None] = {}
        self._policy, self._state, self._agreed = policy, state, agreed
        # A loop starts the same few programs, and finding one on the host is most of a ruling's time.
        self._lookups = replace(lookups, installed=cache(lookups.installed), on_path=cache(lookups.on_path))

    def __call__(self, start: Exec) -> Ruling:
        try:
            reading = self._read(self._policy, start)
            if asks(reading.rules) and not (self._agreed or self._is_always_allowed(reading)):
                self.unasked = reading
                return "refused"
        except GuardError as error:
            if error.code != "command_denied":  # the others name only the path
                error.message = f"{visible_line(os.path.basename(start.argv[0]))}: {error.message}"
            self._advise(error, start)
            self.refusal = error
            return "refused"
        self.rules[credit(reading.rules)] = None
        _, rule = reading.rules[0]
        only_starts = rule.wrapper and reading.named[0] not in _SHELLS  # `sh check.sh` is itself a test
        self.only_read &= only_starts or any(passed.read_only for _, passed in reading.rules)
        return "wrapper" if rule.wrapper else "allowed"

    def _is_always_allowed(self, reading: Reading) -> bool:
        is_unlisted = reading.named[0] not in self._policy.commands
        if is_unlisted and machine.decides(self._policy, "approvals.unlisted"):
            return False
        return always.covers(self._state, self._policy, [reading.named])

    def _advise(self, error: GuardError, start: Exec) -> None:
        from agentguard.core.policy.remedies import advise

        advise(error, self._policy, lambda policy: self._read(policy, start), "", self._lookups)

    def _read(self, policy: Policy, start: Exec) -> Reading:
        reading = shell.judge(
            policy, start.argv, start.cwd, start.variables, self._lookups, has_network=self._has_network()
        )
        self._refuse_privileges(reading)
        return reading

    def _has_network(self) -> bool:
        return False

    def _refuse_privileges(self, reading: Reading) -> None:
        shell.refuse_privileges(reading)
