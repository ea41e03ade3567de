"""A running client among the plan's jobs, so that the person can see and publish its ports."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentguard.core.plan import jobs
from agentguard.core.plan.operations import now
from agentguard.core.session import Session
from agentguard.results import JobInfo


@contextmanager
def listed(session: Session, call: str, command: str, loopback: int, pid: int) -> Iterator[None]:
    folder, command = session.plan.wrap_folder, session.masker().mask(command)
    info = JobInfo(job=call, plan=session.plan.name, command=command, cwd=".", time=now(), wrapped=True)
    # Not shared, since any command could then use its relay.
    jobs.enlist(folder, info, loopback, pid, session.policy.network.host_ports, is_shared=False)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.unlink(f"{folder}/job.json")
