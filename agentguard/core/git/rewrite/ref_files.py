"""Turn a plan's ref moves into git's files again, on top of the refs that the workspace has now."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from agentguard.core.files import Draft, View, is_dir
from agentguard.core.git.formats import reftable
from agentguard.core.git.formats.index import ID_BYTES
from agentguard.core.git.layout import stands_for
from agentguard.core.git.objects import Objects
from agentguard.core.git.repository import Refs, Repository, text_in
from agentguard.core.git.rewrite.moves import STASH, Move, value_of
from agentguard.core.git.rewrite.new_table import Logged, new_table

_LOGGED = re.compile(r"HEAD|refs/(?:heads|remotes|notes)/.*")  # what git keeps a reflog of, unasked


class _Update(NamedTuple):
    name: str
    value: str | None
    logged: list[Logged]  # to add to its reflog
    dropped: set[str]  # the values whose entries leave that


def write_refs(
    draft: Draft, repository: Repository, moves: Mapping[str, Move], logs: Mapping[str, list[Logged]]
) -> None:
    """`logs` holds what the plan's commands added to each reflog, as far as that is known."""
    on_disk = Refs(View(draft.workspace), repository)
    values = {name: move.new for name, move in moves.items() if move.old != move.new}
    maker = _Updates(on_disk, Objects(draft, repository), repository, values)
    updates = [maker.update(name, logs.get(name, [])) for name in sorted({"HEAD", *values})]
    by_folder: dict[str, list[_Update]] = defaultdict(list)
    for update in updates:
        if update.logged or update.dropped or update.value != on_disk.value(update.name):
            by_folder[on_disk.home(update.name)].append(update)
    for folder, own in by_folder.items():
        if repository.has_tables:
            _write_table(draft, folder, repository.algorithm, own)
        else:
            _write_files(draft, folder, own, on_disk)


class _Updates:
    def __init__(
        self, on_disk: Refs, objects: Objects, repository: Repository, values: Mapping[str, str | None]
    ) -> None:
        self._on_disk, self._objects, self._values = on_disk, objects, values
        self._nothing = "00" * ID_BYTES[repository.algorithm]

    def update(self, name: str, logged: list[Logged]) -> _Update:
        if name == STASH:
            return self._stash({entry.new: entry for entry in logged})
        value = self._value(name)
        was, now = self._on_disk.resolve(name), self._value(stands_for(value) or name)
        if now is None or stands_for(now):
            return _Update(name, value, [], set())
        is_logged = logged or (self._on_disk.log("HEAD") and _LOGGED.fullmatch(name))
        if is_logged and now != (logged[-1].new if logged else was):
            logged = [*logged, _entry(now, "moved by a plan")]
        return _Update(name, value, self._chained(was, logged), set())

    def _value(self, name: str) -> str | None:
        return self._values[name] if name in self._values else self._on_disk.value(name)

    def _stash(self, logged: Mapping[str, Logged]) -> _Update:
        old, new = (value_of(self._on_disk, STASH) or "").split(), (self._values[STASH] or "").split()
        stays = list(takewhile(old.__contains__, new))  # one that comes back has its place among the others
        added = [logged.get(it) or _entry(it, self._objects.commit(it).subject) for it in new[len(stays) :]]
        entries = self._chained(stays[-1] if stays else None, added)
        return _Update(STASH, new[-1] if new else None, entries, set(old).difference(stays))

    def _chained(self, start: str | None, entries: list[Logged]) -> list[Logged]:
        """Each starts where the one before it ended, or git would warn of a gap."""
        starts = [start or self._nothing, *(entry.new for entry in entries)]
        return [entry._replace(old=old) for entry, old in zip(entries, starts, strict=False)]


def _entry(value: str, message: str) -> Logged:
    return Logged("", value, f"agentguard <> {int(time.time())} +0000\t{message}")


def _write_files(draft: Draft, folder: str, updates: list[_Update], on_disk: Refs) -> None:
    for name in (update.name for update in updates if update.value is None):  # first: one may be in the way
        draft.remove(f"{folder}/{name}")
        draft.remove(f"{folder}/logs/{name}")
        if name in on_disk.listed:
            line = rf"(?m)^[0-9a-f]+ {re.escape(name)}\n(?:\^.*\n)?"
            packed = re.sub(line, "", text_in(draft, f"{folder}/packed-refs"))
            draft.write(f"{folder}/packed-refs", os.fsencode(packed))
    for name, value, logged, dropped in updates:
        for path in (f"{folder}/{name}", f"{folder}/logs/{name}"):
            if value and is_dir(draft.stat(path)) and all(kind == "dir" for _, kind in draft.walk(path)):
                draft.remove(path)  # as git does, with what is left of the refs beneath that name
        if value and value != on_disk.value(name):
            draft.write(f"{folder}/{name}", os.fsencode(f"{value}\n"))
        if value and (logged or dropped):
            lines = [line for line in on_disk.log(name).split("\n")[:-1] if line.split()[1] not in dropped]
            lines += map(" ".join, logged)
            draft.write(f"{folder}/logs/{name}", os.fsencode("".join(f"{line}\n" for line in lines)))


def _write_table(draft: Draft, folder: str, algorithm: str, updates: list[_Update]) -> None:
    listing = text_in(draft, f"{folder}/{reftable.LIST}")
    stack = [draft.read(f"{folder}/reftable/{name}") for name in reftable.names_in(listing)]
    by_name = {update.name: update for update in updates}

    def is_dropped(name: str, value: str) -> bool:
        return name in by_name and (by_name[name].value is None or value in by_name[name].dropped)

    refs, logs = {it.name: it.value for it in updates}, {it.name: it.logged for it in updates}
    name, data = new_table(stack, algorithm, refs, logs, is_dropped)
    draft.write(f"{folder}/reftable/{name}", data)
    draft.write(f"{folder}/{reftable.LIST}", f"{listing}{name}\n".encode())
