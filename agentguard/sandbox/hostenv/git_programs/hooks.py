"""A folder of hooks that a command's git would not find as bare git does.

Git passes over a missing hook in silence. So it is given a folder of starters instead: one for each hook that
bare git would run, which starts that hook or fails.
"""

import os
import shlex
from collections.abc import Callable
from typing import NamedTuple

from agentguard.core.files import trace
from agentguard.sandbox.hostenv.git_programs.commands import refusal
from agentguard.sandbox.hostenv.git_programs.needs import Author, Closed, Needs, elsewhere
from agentguard.sandbox.hostenv.tools import names_in

_NAMES = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit"),
    *("prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge"),
    *("post-rewrite", "pre-push", "pre-auto-gc", "reference-transaction", "post-index-change"),
    *("sendemail-validate", "pre-receive", "update", "proc-receive", "post-receive", "post-update"),
    "push-to-checkout",
)
_NOT_THERE = (
    "a file that it needs is not in the sandbox, or not where it looks for it\n"
    "hint: `agentguard doctor` says how to get the namespaces backend, where files keep their paths. An"
    " operator can add a file outside the workspace to `read` under [sandbox]."
)


class Hook(NamedTuple):
    path: str  # in a real folder. It may be a link
    needs: tuple[str, ...] = ()  # paths that must open, or the hook might pass without its checks
    obstacle: str = ""


class Hooks(NamedTuple):
    folder: str  # real
    hooks: list[Hook]
    is_found: bool  # by a command's git itself, under any backend


def find_hooks(folder: str, tree: str, author: Author, needs: Needs) -> Hooks:
    """`tree` is where git starts them."""
    trail = trace(folder)
    real = trail.real or folder
    present = [name for name in names_in(folder) if name in _NAMES]
    needs.sources |= {folder, *(f"{folder}/{name}" for name in present)}
    names = [name for name in present if os.access(f"{folder}/{name}", os.X_OK)]
    hooks = []
    for name in names:
        try:
            wanted = _open_hook(f"{folder}/{name}", tree, author, needs)
        except Closed as closed:
            hooks.append(Hook(f"{real}/{name}", obstacle=str(closed)))
        else:
            hooks.append(Hook(f"{real}/{name}", tuple(wanted)))
    paths = [folder, *(hook.path for hook in hooks)]
    is_plain = not any(hook.needs or hook.obstacle for hook in hooks)
    return Hooks(real, hooks, is_plain and all(_stays_in_view(path, needs) for path in paths))


def _open_hook(path: str, tree: str, author: Author, needs: Needs) -> list[str]:
    """Returns its `needs`."""
    folder, name = os.path.split(path)
    real = os.path.realpath(path)
    is_named_as_hook = os.path.basename(real) in _NAMES and name != "update"  # which any script may be called
    needs.program(path, author, is_proven=is_named_as_hook)
    links = []
    if is_named_as_hook or author == "person" or needs.root_of(os.path.realpath(folder)):
        links = needs.folder(folder, author, but=_NAMES)
    if os.path.basename(folder) == "_" and os.path.isfile(own := f"{os.path.dirname(folder)}/{name}"):
        needs.program(own, author, is_proven=not os.path.islink(own))  # husky passes if it finds none there
    in_view = [link for link in links if needs.root_of(link) and os.path.exists(link)]
    return [*(link for link in in_view if not _stays_in_view(link, needs)), *needs.at_top(real, tree)]


def _stays_in_view(path: str, needs: Needs) -> bool:
    """Whether it leads to the same file in a copy of the view, wherever that is put."""
    trail = trace(path)
    root = needs.root_of(trail.real or path)
    return root is not None and all(
        needs.root_of(link) == root and not os.path.isabs(target) for link, target in trail.links.items()
    )


def starter(hook: Hook, moved: Callable[[str], str], is_local: bool) -> bytes:
    """`moved` gives a path of the view as the command has it."""
    title = f"the hook {os.path.basename(hook.path)}"
    lines = ["#!/bin/sh"]
    if not hook.obstacle:
        real = os.path.realpath(hook.path)
        # By its own name if that leads to it, since a script that serves several hooks goes by that.
        paths = dict.fromkeys([moved(hook.path), hook.path if moved(real) == real else moved(real)])
        # Only opening a file tells whether Landlock grants it.
        tests = "".join(f"(: <{shlex.quote(moved(path))}) 2>/dev/null && " for path in hook.needs)
        lines += [f'{tests}[ -x {path} ] && exec {path} "$@"' for path in map(shlex.quote, paths)]
    missing = _NOT_THERE if is_local else str(elsewhere("it needs a file outside the workspace"))
    return os.fsencode("\n".join([*lines, refusal(title, hook.obstacle or missing), ""]))
