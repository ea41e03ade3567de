"""Follow links one name at a time, as the kernel does, so that each step on the way can be judged."""

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

_MOST_LINKS = 40

# Given an absolute path, and whether it is the last name: the target to follow there, or None.
LinkAt = Callable[[str, bool], str | None]


def follow(path: str, start: str, link_at: LinkAt) -> tuple[str, bool]:
    """Where `path` leads from the real folder `start`, and whether it got there: not if its links loop."""
    real = "" if path.startswith("/") else start.rstrip("/")
    rest = path.split("/")[::-1]
    followed = 0
    while rest:
        name = rest.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            target = link_at(step, not any(rest))
            if target is None:
                real = step
                continue
            followed += 1
            if followed > _MOST_LINKS:
                return step, False
            if target.startswith("/"):
                real = ""
            rest += reversed(target.split("/"))
    return real or "/", True


def leaves(link: str, target: str) -> bool:
    """Whether the target of a link in a tree is spelt as a path from outside it."""
    return f"{os.path.normpath(os.path.join(os.path.dirname(link), target))}/".startswith(("/", "../"))


class Trail(NamedTuple):
    """The way that a path takes on this host."""

    real: str | None  # None: its links loop
    exists: bool
    steps: list[str]  # those that are not links
    links: dict[str, str]  # each with its target


def trace(path: str) -> Trail:
    steps, missing = [], []
    links: dict[str, str] = {}

    def link_at(step: str, last: bool) -> str | None:
        try:
            links[step] = os.readlink(step)
        except (OSError, ValueError) as error:
            steps.append(step)
            if getattr(error, "errno", None) != errno.EINVAL:  # which says that it is there, and no link
                missing.append(step)
        return links.get(step)

    real, arrived = follow(path, "/", link_at)
    return Trail(real if arrived else None, arrived and not missing, steps, links)
