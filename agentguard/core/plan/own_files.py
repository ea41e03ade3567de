"""Files that the plan's commands wrote and that last as scratch does, but which no backend can keep as that.

They lie at a hidden path, where the workspace's own file must not show; or they are tsc's records, which have
to go at times of their own. The folder has a ledger of `_Own` by path, and a second name for each content.
"""

import os
from itertools import takewhile
from typing import NamedTuple

import msgspec

from agentguard.base.storage import Ledger, remove_tree
from agentguard.core.files import Change, Entry, View, is_dir, parents
from agentguard.core.plan import tsc


class _Own(NamedTuple):
    entry: Entry | None
    mtime_ns: int
    basis: str  # a record of tsc holds only while this does


class OwnFiles:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._ledger = Ledger(f"{folder}/files.jsonl")

    def _load(self) -> dict[str, _Own]:
        return msgspec.convert(self._ledger.load(), dict[str, _Own])

    def keep(self, view: View, changes: list[Change], gone: set[str], base: str) -> None:
        """`base` names the last apply or undo. What lay in or beneath `gone` goes."""
        held = self._load()
        rows: dict[str, _Own | None] = {
            path: None for path in held if not gone.isdisjoint((path, *parents(path)))
        }
        rows |= {it.path: _Own(it.new, it.mtime_ns, _basis(view, it.path, base)) for it in changes}
        if not rows:
            return
        os.makedirs(self._folder, 0o700, exist_ok=True)
        hashes = {own.entry.hash for own in (held | rows).values() if own and own.entry and own.entry.hash}
        present = {name for name in os.listdir(self._folder) if not name.startswith("files.")}
        for hash in hashes - present:
            os.link(view.blobs.path(hash), f"{self._folder}/{hash}")
        self._ledger.update(rows)
        for hash in present - hashes:
            remove_tree(f"{self._folder}/{hash}")

    def shown(self, view: View, base: str) -> dict[str, Change]:
        """To lay over `view`, with the folders that lead to them."""
        found: dict[str, Change] = {}
        for path, own in sorted(self._load().items()):
            is_record = path.endswith(tsc.RECORD)
            if view.change(path) or not (is_record or view.workspace.is_hidden(path, is_dir(own.entry))):
                continue
            entry = None if is_record and own.basis != _basis(view, path, base) else own.entry
            missing = list(takewhile(lambda folder: not is_dir(view.stat(folder)), parents(path)))
            if any(view.change(folder) or view.stat(folder) for folder in missing):
                continue  # the plan has removed its folder, or a file stands there
            if entry or not missing:
                found |= {it: Change(it, None, Entry("dir", 0o755)) for it in missing if it not in found}
                found[path] = Change(path, None, entry, own.mtime_ns)
        return found

    def close(self) -> None:
        self._ledger.close()


def _basis(view: View, path: str, base: str) -> str:
    """Differs once the person has built, or a plan has landed."""
    node = view.workspace.stat(path) if path.endswith(tsc.RECORD) else None
    return f"{base} {node.ctime_ns if node else 0}"
