"""The commands with which a person signs what a plan's git made unsigned. agentguard never runs them."""

import shlex
from collections.abc import Iterable

from agentguard.core.files import View
from agentguard.core.git.layout import stands_for
from agentguard.core.git.objects import Commit, Objects
from agentguard.core.git.repository import Refs, Repository

_RESIGN = 'git commit-tree -S "$@"'


def for_commits(disk: View, plan: View, repository: Repository, written: list[str]) -> str | None:
    """None if the plan makes no unsigned commit. `written` names the refs that it changes."""
    refs, had, objects = Refs(plan, repository), Objects(disk, repository), Objects(plan, repository)
    head = stands_for(refs.value("HEAD")) or "HEAD"
    # What a fetch brought is other people's to sign.
    remote = [name for name in written if name.startswith("refs/remotes/")]
    fetched = _new(objects, had, map(refs.resolve, remote), {})
    branches = dict.fromkeys([head, *(name for name in written if name.startswith("refs/heads/"))])
    added = {name: _new(objects, had, [refs.resolve(name)], fetched) for name in branches}
    unsigned = [name for name in branches if not all(map(_is_signed, added[name].values()))]
    if not unsigned:
        return None
    commits = {oid: commit for name in unsigned for oid, commit in added[name].items()}
    bases = sorted({parent for commit in commits.values() for parent in commit.parents} - commits.keys())
    if unsigned == [head] and len(commits) == 1:
        return f"{_git(repository)} commit --amend --only --allow-empty --no-edit -S"
    if unsigned == [head] and all(len(commit.parents) < 2 for commit in commits.values()):
        return f"{_git(repository)} rebase --force-rebase --autostash -S {bases[0] if bases else '--root'}"
    # A rebase moves one branch, and would make each merge again without its resolution.
    revisions = [*unsigned, *(f"^{base}" for base in bases)]
    return f"{_git(repository)} filter-branch -f --commit-filter '{_RESIGN}' -- {shlex.join(revisions)}"


def for_tags(
    disk: View, plan: View, repository: Repository, written: list[str], lightweight: bool
) -> dict[str, str]:
    """By the name of each new tag that has no signature."""
    old, refs, objects = Refs(disk, repository), Refs(plan, repository), Objects(plan, repository)
    commands = {}
    for ref in written:
        oid = refs.resolve(ref) if ref.startswith("refs/tags/") else None
        if oid is None or oid == old.resolve(ref):
            continue
        kind, data = objects.read(oid)
        is_unsigned = b"\n-----BEGIN " not in data if kind == "tag" else lightweight
        if is_unsigned:
            name = ref.removeprefix("refs/tags/")
            commands[name] = f"{_git(repository)} tag -f -s -- {shlex.join([name, ref + '^{}'])}"
    return commands


def _git(repository: Repository) -> str:
    return f"git -C {shlex.quote(repository.tree)}" if repository.tree else "git"


def _new(
    objects: Objects, had: Objects, tips: Iterable[str | None], known: dict[str, Commit]
) -> dict[str, Commit]:
    found: dict[str, Commit] = {}
    todo = list(filter(None, tips))
    while todo:
        oid = todo.pop()
        if oid not in found and oid not in known and not had.has(oid) and objects.has(oid):
            found[oid] = objects.commit(oid)
            todo += found[oid].parents
    return found


def _is_signed(commit: Commit) -> bool:
    return "\ngpgsig" in commit.text.partition("\n\n")[0]
