"""The scratch that may be a file which the command moved there. The guard decides, by its content."""

import os
from collections.abc import Callable, Iterable, Iterator

from agentguard.core.backend import MOST_COMPARED, Job
from agentguard.core.files import Ignored, Node, is_dir, join, node_of, path_fault
from agentguard.core.files.recent import is_passed_over
from agentguard.sandbox.effects.tree import Statuses, is_git_data


def look_alikes(job: Job, gone: Iterable[str], written: Iterable[tuple[str, Node]]) -> dict[str, Node]:
    """Of the scratch that was `written`, which is read only if a file is gone: those of its name or size."""
    view, is_ignored = job.view, Ignored(job.view)
    names, sizes = set(), set()
    for top in (path for path in gone if not (path_fault(path) or is_git_data(path) or is_passed_over(path))):
        beneath = view.walk(top, lambda it: not is_passed_over(it)) if is_dir(view.stat(top)) else ()
        for path in (top, *(path for path, _ in beneath)):
            if not is_ignored(path) and (node := view.stat(path)) and not is_dir(node):
                names.add(os.path.basename(path))
                sizes.add(node.size)
    return {
        path: node
        for path, node in (written if names else ())
        if node.type in ("file", "link")
        and (node.size in sizes or (os.path.basename(path) in names and node.size <= MOST_COMPARED))
    }


def beneath(
    tops: Iterable[tuple[str, Node]], listing: Callable[[str], Statuses], counts: Callable[[Node, str], bool]
) -> Iterator[tuple[str, Node]]:
    """The files in and beneath `tops`: those that count, and all in a folder that does."""
    pending = [(path, node, False) for path, node in tops]
    while pending:
        path, node, is_within_one = pending.pop()
        is_counted = is_within_one or counts(node, path)
        if not is_dir(node):
            yield from [(path, node)] * is_counted
        elif not path_fault(path):
            try:
                pending += [(join(path, name), node_of(it), is_counted) for name, it in listing(path).items()]
            except OSError:  # the command has locked it
                continue
