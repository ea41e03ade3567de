"""Rows for the file tools."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import projects
from bench.peers.launch import file_server
from bench.pipes import McpServer
from bench.stage import Stage
from bench.timing import OURS, Sample, expect, run, timed

SERVER = "MCP filesystem"


def _called(server: McpServer, tool: str, arguments: dict[str, Any], right: Callable[[str], bool]) -> Sample:
    def sample() -> float:
        seconds, text = timed(server.text, tool, arguments)
        expect(right(text), f"wrong answer: {text[:200]}")
        return seconds

    return sample


def _one_file(stage: Stage, text: str) -> Path:
    path = projects.tree(stage.folder / "workspace", 50) / "file.txt"
    path.write_text(text)
    return path


def read(stage: Stage, size: int, *, over_mcp: bool) -> dict[str, Sample]:
    lines = [f"line {number:05} ".ljust(63, ".") + "\n" for number in range(size // 64)]
    text = "".join(lines)
    path = _one_file(stage, text)
    theirs = _called(file_server(stage, path.parent), "read_text_file", {"path": str(path)}, text.__eq__)
    arguments = {"path": path.name}
    if over_mcp:
        ours = _called(stage.server(path.parent), "read_file", arguments, lambda got: lines[-1] in got)
        return {OURS: ours, SERVER: theirs}
    guard = stage.guard(path.parent)

    def in_process() -> float:
        seconds, result = timed(guard.call, "read_file", arguments)
        expect(result.data.get("text") == text, result.output)
        return seconds

    return {OURS: in_process, SERVER: theirs}


def edit(stage: Stage, lines: int) -> dict[str, Sample]:
    marked = lines // 2
    path = _one_file(stage, "".join(f"v{n} = {'OLD' if n == marked else n % 97}\n" for n in range(lines)))
    server = stage.server(path.parent)

    def shows_all(diff: str) -> bool:
        return diff.count(" = OLD\n") == diff.count(" = NEW\n") == 1

    def edit_and_diff() -> str:
        server.text("edit_file", {"path": path.name, "old": "OLD", "new": "NEW"})
        return server.text("show_plan", {})

    def ours() -> float:
        nonlocal turn
        # New bytes each time, so that no stored copy or diff of an earlier sample can serve.
        with path.open("r+") as file:
            file.write(f"{(turn := turn + 1):06}")
        seconds, diff = timed(edit_and_diff)
        expect(shows_all(diff), f"wrong diff: {diff[:200]}")
        server.text("discard_changes", {"path": path.name})
        return seconds

    turn = 0
    edits = [{"oldText": "OLD", "newText": "NEW"}]
    dry_run = {"path": str(path), "edits": edits, "dryRun": True}
    return {OURS: ours, SERVER: _called(file_server(stage, path.parent), "edit_file", dry_run, shows_all)}


def _all_needles(text: str) -> bool:
    return text.count("/needle_") == projects.NEEDLES


def find(stage: Stage, files: int) -> dict[str, Sample]:
    workspace = projects.shared_tree(stage, files)
    arguments = {"path": str(workspace), "pattern": "**/needle_*.py"}
    return {
        OURS: _called(stage.server(workspace), "list_files", {"glob": "needle_*.py"}, _all_needles),
        SERVER: _called(file_server(stage, workspace), "search_files", arguments, _all_needles),
    }


def search(stage: Stage, files: int) -> dict[str, Sample]:
    workspace, pattern = projects.shared_tree(stage, files), r"needle_\d+"
    guard = stage.guard(workspace)

    def ours() -> float:
        seconds, result = timed(guard.call, "search_files", {"pattern": pattern})
        expect(len(result.data.get("matches", ())) == projects.NEEDLES, result.output)
        return seconds

    def ripgrep() -> float:
        seconds, output = timed(run, ["rg", "--no-config", "--line-number", pattern, "."], workspace)
        expect(_all_needles(output), output)
        return seconds

    return {OURS: ours, "rg": ripgrep}
