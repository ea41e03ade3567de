"""The folders that git may read from the disk itself, because no layer has anything for them.

Each command's overlay is new, so it looks every file up anew, and that doubles the time of `git status`.
"""

import os
from contextlib import suppress

from agentguard.core.files import Root, join
from agentguard.sandbox.protocol import Job

_MOST = 64  # each takes a mount


def only_git_reads(job: Job) -> bool:
    """Git can be told to cross from one mount to another. `find -xdev` would leave folders out."""
    rules = job.script.rules
    return job.script.read_only and bool(rules) and all(rule.startswith("git ") for rule in rules)


def untouched_folders(root: Root, layers: list[str]) -> list[str]:
    """Absolute paths, the shallowest first."""
    found: list[str] = []
    waiting = [("", layers)]
    for folder, holders in waiting:  # it grows
        if len(found) >= _MOST or len(waiting) > _MOST:
            break
        with suppress(OSError):
            held = {layer: _entries(f"{layer}/{folder}") for layer in holders}
            for name, kind in root.names(folder).items():
                if kind != "dir":
                    continue
                touching = [layer for layer in holders if name in held[layer]]
                if not touching:
                    found.append(f"{root.path}/{join(folder, name)}")
                elif all(held[layer][name] for layer in touching):
                    waiting.append((join(folder, name), touching))
    return found[:_MOST]


def _entries(folder: str) -> dict[str, bool]:
    """Each name, and whether it is a folder."""
    with os.scandir(folder) as items:
        return {item.name: item.is_dir(follow_symlinks=False) for item in items}
