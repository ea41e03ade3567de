"""Load checks: nothing grows with the number of calls, or with the size of the plan."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from bench import projects
from bench.pipes import McpServer
from bench.stage import Stage
from bench.timing import Pace, Sample, expect, interleave, timed

MB = 1 << 20
MEMORY_SLACK_MB = 8  # an allocator does not hand everything back
SAME_COST = 1.5


class Finding(NamedTuple):
    check: str
    measured: str
    holds: bool


def _round(number: int) -> list[tuple[str, dict[str, Any], str]]:
    """Ten calls, with the status that each must have. They leave the plan empty."""
    note = f"notes/{number}.txt"
    return [
        ("list_files", {}, "ok"),
        ("read_file", {"path": projects.source_file(number % 50, 50)}, "ok"),
        ("run_command", {"command": "true"}, "ok"),
        ("write_file", {"path": note, "content": f"draft {number}\n"}, "pending"),
        ("edit_file", {"path": note, "old": "draft", "new": "final"}, "pending"),
        ("run_command", {"command": f"cp {note} notes/copy.txt"}, "pending"),
        ("search_files", {"pattern": f"final {number}"}, "ok"),
        ("run_command", {"command": f"unlisted-{number}"}, "denied"),
        ("show_plan", {}, "ok"),
        ("discard_changes", {"path": "notes"}, "ok"),
    ]


def _call(server: McpServer, tool: str, arguments: dict[str, Any], status: str) -> Any:
    result = server.call(tool, arguments)["structuredContent"]
    expect(result["status"] == status and not result["data"].get("exit_code"), f"{tool}: {result['output']}")
    return result


def _census(stage: Stage, server: McpServer) -> dict[str, int]:
    time.sleep(1)  # the last sandbox is cleared away, and the next prepared, after the answer
    root = psutil.Process(server.process.pid)
    family = [root, *root.children(recursive=True)]
    alive = [one for one in family if one.status() != psutil.STATUS_ZOMBIE]
    kept = [path for path in stage.state.rglob("*") if path.is_file() and "audit" not in path.parts]
    return {
        "descriptors": sum(one.num_fds() for one in alive),
        "processes": len(family),
        "mounts": sum(len(Path(f"/proc/{one.pid}/mountinfo").read_bytes().splitlines()) for one in alive),
        "temporary files": len(list(stage.temporary.rglob("*"))),
        "state files, the log apart": len(kept),
        "memory in MB": sum(one.memory_info().rss for one in alive) // MB,
    }


def many_calls(stage: Stage, quick: bool) -> Iterator[Finding]:
    server = stage.server(projects.tree(stage.folder / "workspace", 50))
    # A round adds four steps. A plan keeps 200, and drops older ones 50 at a time, each with its content.
    # So both counts are taken once that history is full, and just after a drop: at a multiple of 25 rounds.
    warming, rounds = (50, 25) if quick else (100, 1000)
    counts = []
    for numbers in (range(warming), range(warming, warming + rounds)):
        for number in numbers:
            for call in _round(number):
                _call(server, *call)
        counts.append(_census(stage, server))
    for what, before in counts[0].items():
        after, slack = counts[1][what], MEMORY_SLACK_MB if what == "memory in MB" else 0
        yield Finding(f"{rounds * 10:,} mixed calls: {what}", f"{before} to {after}", after <= before + slack)


def large_plan(stage: Stage, quick: bool) -> Iterator[Finding]:
    servers = {size: stage.server(projects.tree(stage.folder / f"plan-{size}", 1000)) for size in (1, 1000)}
    for size, server in servers.items():
        for number in range(size):
            edit = {"path": projects.source_file(number, 1000), "old": "first version", "new": "version 0"}
            total = _call(server, "edit_file", edit, "pending")["plan"]["total"]
        expect(total == size, f"the plan has {total} changes, not {size}")
    path = projects.source_file(0, 1000)

    def sampler(server: McpServer, tools: list[str]) -> Sample:
        def sample() -> float:
            version = f"version {time.monotonic_ns()}\n"
            calls = {
                "read_file": ({"path": path}, "ok"),
                "write_file": ({"path": path, "content": version}, "pending"),
                "run_command": ({"command": "true"}, "ok"),
            }
            return [timed(_call, server, tool, *calls[tool])[0] for tool in tools][-1]

        return sample

    # The last case is the agent's usual one: the sandbox must catch up with a plan that has just changed.
    for tools in (["read_file"], ["write_file"], ["run_command"], ["write_file", "run_command"]):
        contenders = {str(size): sampler(server, tools) for size, server in servers.items()}
        one, many = interleave(contenders, Pace(2 if quick else 10, burst=10)).values()
        expect(one.seconds and many.seconds, one.failure or many.failure)
        yield Finding(
            " after ".join(f"`{tool}`" for tool in reversed(tools)) + ", 1,000 changes in the plan against 1",
            f"{many.median * 1000:.2f} ms against {one.median * 1000:.2f} ms",
            many.median <= SAME_COST * one.median,
        )
