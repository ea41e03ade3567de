"""What the person is told before a wrapped client takes the terminal."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from agentguard.base.display import visible_line
from agentguard.cli.terminal.output import say
from agentguard.core.wrap.given import Program, has_model_tools
from agentguard.guard import Guard


def show_banner(guard: Guard, program: Program, hosts: Sequence[str]) -> None:
    reached = [*(urlsplit(server.url).netloc for server in program.servers), *hosts]
    lines = [f"Changes collect in the plan {guard.plan_name}. It reaches {', '.join(reached) or 'no host'}."]
    if program.without_key:
        lines.append("It has no key, so it reaches a model only on a listed host.")
        lines.append(f"hint: {program.without_key}")
    elif program.servers and has_model_tools(guard.policy()):
        lines.append("Its provider may search and fetch, which reaches any host.")
    if guard.policy().approvals.unlisted != "allow":
        lines.append("The policy will refuse the programs that it does not list. `--policy dev` runs them.")
    lines += program.notes
    say("\n".join(map(visible_line, lines)), err=True)
