"""`gc`: what takes the space in the state folder, and freeing what nothing needs. No tool reaches it.

It waits for no lock, and leaves alone whatever is in use or is not known here. It needs no policy and
writes no event, so it works on a full disk.

It reaches neither a copy on another host nor another workspace's state.
"""

import glob
import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from fnmatch import fnmatchcase

from agentguard.base.display import size, some
from agentguard.base.storage import locked, remove_tree
from agentguard.core import git
from agentguard.core.files import SPARE
from agentguard.core.plan import garbage
from agentguard.core.plan.caches import AT_ONCE
from agentguard.core.plan.history import History
from agentguard.core.plan.idle import between_calls, is_idle
from agentguard.core.plan.jobs import is_held, job_folders
from agentguard.core.plan.store import PlanStore, stored_plans
from agentguard.errors import GuardError
from agentguard.results import Result, error_result

# An earlier release let every command write to these, so none is given them.
_SHARED_CACHES = ("cache", "cache.layers", "cache.podman", "cache.docker", "cache.apptainer")
# Each kind: what it is, and its paths. A * is one name.
_KINDS = {
    "plans": ("changes that wait", "plans/*/*.jsonl journal"),
    "steps": ("earlier versions, for rewind", "history history.jsonl"),
    "undo": ("for undo, redo and restore; `undo.keep` sets how many", ""),
    "log": ("the audit log, its evidence, and who wrote which line", "audit authorship"),
    "sandboxes": ("layers, mirrors and scratch", "plans/*/sandbox plans/*/jobs plans/*/try cache.runs"),
    "caches": (
        "of toolchains, and of hidden paths",
        f"plans/*/caches downloads readable hidden.json withheld.json git {' '.join(_SHARED_CACHES)}",
    ),
    "agents": (
        "conversations; wrapped clients' homes, and what was left out of their plans",
        "plans/*/conversation*.json homes earlier-homes plans/*/homes plans/*/wrap plans/*/left-out-*",
    ),
    "unused": ("content that nothing names", "blobs"),
    "other": ("left alone", ""),
}


def gc(state: str) -> Result:
    try:
        freed, busy = _free(state)
        kept, others = _survey(state)
    except (GuardError, OSError) as error:
        return error_result(error)
    lines = [f"Freed {size(freed)}. {state} now holds {size(kept.total())}:"]
    for kind, (meaning, _) in _KINDS.items():
        names = f": {some([name for name, _ in others.most_common()], 3)}" if kind == "other" else ""
        lines += [f"  {size(kept[kind]):>9}  {kind:<9}  {meaning}{names}"] if kept[kind] else []
    if busy:
        lines.append("A command is running or a review is open, so some was left. Run this again later.")
    return Result("ok", "\n".join(lines), {"freed": freed, "kept": {kind: kept[kind] for kind in _KINDS}})


def _free(state: str) -> tuple[int, bool]:
    """The bytes freed, and whether anything was in use."""
    freed, busy = _free_runs(state), False
    for name in stored_plans(state):
        try:
            with closing(PlanStore(state, name)) as plan, between_calls(plan):
                freed += _free_plan(plan)
        except BlockingIOError:
            busy = True
    try:
        with garbage.alone_with_blobs(state):  # so no command starts meanwhile
            freed += _free_caches(state)
            freed += garbage.collect(state) if os.path.isdir(f"{state}/blobs") else 0
            with closing(History(state)) as history:
                history.remove_strays()
    except BlockingIOError:
        busy = True
    return freed, busy


def _free_caches(state: str) -> int:
    freed = sum(_remove(f"{state}/{name}") for name in _SHARED_CACHES)
    all_idle = True
    for name in stored_plans(state):
        with closing(PlanStore(state, name)) as plan, between_calls(plan):
            if is_idle(plan):
                freed += _used(plan.caches.folder)
                plan.caches.drop()
            else:
                all_idle = False
    if all_idle:  # only then, since a plan in the making may need the packages
        freed += _remove(f"{state}/downloads")
        before = _used(f"{state}/git")
        git.free_scans(state)
        freed += before - _used(f"{state}/git")
    return freed


def _free_plan(plan: PlanStore) -> int:
    freed = 0
    if is_idle(plan):
        freed += _remove(f"{plan.folder}/sandbox")
    for job in job_folders(plan.folder):  # the rest stays, for the next job to log this one as lost
        if not is_held(job) and os.path.exists(f"{job}/job.json"):
            freed += _remove(f"{job}/sandbox")
    with suppress(BlockingIOError), locked(f"{plan.folder}/try.lock", AT_ONCE):
        freed += _remove(f"{plan.folder}/try")
    plan.mend()
    past = plan.past()
    ended = list({*past.set_aside, *past.outdated()})
    freed += sum(_used(plan.history.detail_file(it)) for it in ended if not it.is_reversible)
    plan.history.release(ended)
    return freed


def _free_runs(state: str) -> int:
    """What killed guards left of their commands, and caches that were in use when they were dropped."""
    freed = 0
    with locked(f"{state}/cache.runs.lock"):
        for run in _inside(f"{state}/cache.runs"):
            with suppress(BlockingIOError, FileNotFoundError), locked(f"{run}/", AT_ONCE):
                freed += _remove(run)
    return freed


def _inside(folder: str) -> list[str]:
    with suppress(FileNotFoundError):
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    return []


def _remove(path: str) -> int:
    used = _used(path)
    remove_tree(path)
    return used


def _survey(state: str) -> tuple[Counter[str], Counter[str]]:
    """Bytes by kind, and those of `other` by path."""
    kept, others = Counter[str](), Counter[str]()
    for path in _parts(state):
        known = (kind for kind, (_, paths) in _KINDS.items() for it in paths.split() if fnmatchcase(path, it))
        kind, used = next(known, "other"), _used(f"{state}/{path}")
        kept[kind] += used
        if kind == "other" and used:
            others[path] = used
    with closing(History(state)) as history:
        used = sum(_used(history.detail_file(it)) for it in history.operations() if it.is_reversible)
    kept["undo"], kept["steps"] = used, max(0, kept["steps"] - used)
    uses = garbage.uses(state)
    of_plans = uses.plans | {hash + SPARE for hash in uses.plans}
    named = (of_plans, uses.records, uses.steps, git.disguising_content(state))
    for kind, hashes in zip(("plans", "undo", "steps", "caches"), named, strict=True):
        used = sum(_used(f"{state}/blobs/{hash}") for hash in hashes)
        kept[kind] += used
        kept["unused"] = max(0, kept["unused"] - used)
    return kept, others


def _parts(state: str) -> Iterator[str]:
    yield from (name for name in os.listdir(state) if name != "plans")
    yield from glob.glob("plans/*/*", root_dir=state, include_hidden=True)


def _used(path: str) -> int:
    """By files, and no link is followed. A command may be changing it, or may have closed a part of it."""
    total, pending = 0, [path]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                pending += [f"{path}/{name}" for name in os.listdir(path)]
            else:
                total += status.st_blocks * 512 // max(1, status.st_nlink)
    return total
