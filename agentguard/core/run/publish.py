"""Where a port that the person publishes leads: to a job or a wrapped client. No tool reaches this."""

from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from agentguard.base.display import some
from agentguard.core.backend import PROXY_PORT
from agentguard.core.plan import jobs
from agentguard.core.plan.store import stored_plans
from agentguard.core.run.sockets import listens_on, own_ports
from agentguard.core.session import Session
from agentguard.errors import Denied, Failed, Invalid
from agentguard.results import JobInfo


def _running(session: Session, plan: str | None) -> list[jobs.Listing]:
    names = [name for name in stored_plans(session.state) if plan in (None, name)]
    return [it for name in names for it in jobs.with_client(f"{session.state}/plans/{name}")]


def listed(session: Session, plan: str | None = None) -> list[JobInfo]:
    return [replace(it.info, ports=own_ports(it.pid) if it.pid else []) for it in _running(session, plan)]


def refuse_openings(ports: Collection[int], host_ports: Collection[int]) -> None:
    for port in ports:
        if port == PROXY_PORT or port in host_ports:
            what = "agentguard's proxy" if port == PROXY_PORT else "this machine's, by network.host_ports"
            message = f"port {port} cannot be published: in the sandbox it is {what}"
            raise Denied("command_denied", message, "start the app on another port.")


def plan_to_publish(session: Session, ports: Sequence[int], named: str | None) -> str:
    """The one in which something runs; among several, the one that listens."""
    if not (running := _running(session, named)):
        message = "no job or wrapped client is running" + (f" in the plan {named}" if named else "")
        hint = f"to start the app yourself: agentguard try --publish {ports[0]} -- COMMAND"
        raise Failed("not_found", message, hint)
    listening = [it for it in running if any(listens_on(it.pid, port) for port in ports)]
    plan, *others = sorted({it.info.plan for it in listening or running})
    if others:
        message = f"the port could lead to several plans: {some([plan, *others])}"
        hint = f"name one, as in `agentguard --plan {plan} jobs --publish {ports[0]}`."
        raise Invalid("invalid_arguments", message, hint)
    refuse_openings(ports, {port for it in running if it.info.plan == plan for port in it.host_ports})
    return plan


class Publication:
    """Each connection is led anew, so a server can start later, or again. `tell` is for the person."""

    def __init__(
        self, session: Session, plan: str, ports: Sequence[int], tell: Callable[[str], None]
    ) -> None:
        self._session, self._plan, self._tell = session, plan, tell
        self._silent: set[int] = set()  # the ports of which the person knows that nothing listens
        session.record("ports_published", sync=True, plan=plan, by=session.approver_name, ports=list(ports))
        for port in ports:
            self._server_at(port)

    def open_loopback(self, port: int) -> int | None:
        server = self._server_at(port)
        return server.open_loopback() if server else None

    def _server_at(self, port: int) -> jobs.Listing | None:
        # A job that started since may have other openings.
        for it in _running(self._session, self._plan):
            if port != PROXY_PORT and port not in it.host_ports and listens_on(it.pid, port):
                self._silent.discard(port)
                return it
        if port not in self._silent:
            self._silent.add(port)
            others = sorted({other for it in listed(self._session, self._plan) for other in it.ports})
            instead = f" Something does on {some(list(map(str, others)))}." if others else ""
            self._tell(f"Nothing listens on port {port} in the plan {self._plan} yet.{instead}")
        return None
