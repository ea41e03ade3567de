"""Which settings may land: those that can run nothing, and name no host that the repository did not have."""

import os
import re
from collections.abc import Iterator

from agentguard.core.git.config.text import Values, changes_between, section_of, values_in, with_values
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import NAME
from agentguard.core.git.setup.honoured import treatment
from agentguard.core.git.setup.settings import Setting

_OF_BRANCH = re.compile(r"branch\.(?P<branch>.+)\.(?P<name>[^.]+)", re.DOTALL)
_REMOTES = ("remote", "pushremote")  # git takes a value that is no remote's name for an address
_BRANCH_VALUES = {
    "merge": f"refs{NAME}+",
    "rebase": "true|false|merges|interactive",
    "description": r"[^\x00-\x08\x0b-\x1f\x7f]*",
    # VS Code and GitHub's client note these, and `git branch -m` takes them along.
    "vscode-merge-base": r"\w[\w./-]*",
    "gh-merge-base": r"\w[\w./-]*",
}
_FORMATS = {
    "core.repositoryformatversion": ("0", "1"),
    "core.bare": ("false",),
    "core.logallrefupdates": ("true", "false", "always"),
    "extensions.objectformat": ("sha1", "sha256"),
    "extensions.refstorage": ("files", "reftable"),
    "lfs.repositoryformatversion": ("0",),
}


def may_land(changes: Values, config: Values, *, is_new: bool) -> Values:
    """Of the changes to `config`. A repository that the plan creates may also have what shapes a commit."""
    landing = {
        key: values
        for key, values in changes.items()
        if _is_of_branch(key, values, config) or (is_new and all(is_inert(key, value) for value in values))
    }
    # Or the branch would track that name on the remote that it had before.
    halves = {
        f"{section_of(key)}.merge" for key in changes.keys() - landing.keys() if key.endswith(".remote")
    }
    return {key: values for key, values in landing.items() if key not in halves}


def _is_of_branch(key: str, values: list[str], config: Values) -> bool:
    found = _OF_BRANCH.fullmatch(key)
    if not (found and re.fullmatch(f"{NAME}+", f"/{found['branch']}")):
        return False
    if found["name"] in _REMOTES:
        return all(_is_remote(value, config) for value in values)
    pattern = _BRANCH_VALUES.get(found["name"])
    return all(pattern and re.fullmatch(pattern, value) for value in values)


def _is_remote(name: str, config: Values) -> bool:
    return name == "." or any(config.get(f"remote.{name}.url", ()))


def is_inert(key: str, value: str) -> bool:
    """Of what the user's own settings may carry into a sandbox, only filters and drivers run anything."""
    is_carried = treatment(Setting(key, value, "repository", "")) == "carry"
    is_plain = f"{key}{value}".isprintable()
    return value in _FORMATS.get(key, ()) or (is_carried and is_plain and not key.startswith("filter."))


def merged_config(old: bytes, new: bytes, now: bytes) -> bytes | None:
    """`now`, with the keys that `new` changes in `old`. None if one of those has been changed another way."""
    before, after, present = (values_in(os.fsdecode(text)) for text in (old, new, now))
    ours, theirs = changes_between(before, after), changes_between(before, present)
    if any(ours[key] != theirs[key] for key in ours.keys() & theirs.keys()):
        return None
    remotes = [name for key in ours if key.rpartition(".")[2] in _REMOTES for name in ours[key]]
    if any(_is_remote(name, after) and not _is_remote(name, present) for name in remotes):
        return None
    try:
        return os.fsencode(
            with_values(os.fsdecode(now), {key: ours[key] for key in ours if key not in theirs})
        )
    except BadData:
        return None


def described(old: str, new: str) -> Iterator[str]:
    """A line for each change. A value that was there before is never quoted: it may hold a credential."""
    after = values_in(new)
    changes = changes_between(values_in(old), after)
    for section in dict.fromkeys(map(section_of, changes)):
        remote, merge = f"{section}.remote", f"{section}.merge"
        keys = [key for key in changes if section_of(key) == section]
        branch = section.removeprefix("branch.")
        is_upstream = remote in keys or merge in keys
        if is_upstream and merge not in after and remote not in after:
            yield f"removes the upstream of {branch}"
        elif is_upstream and (upstream := _upstream(after.get(remote, []), after.get(merge, []), after)):
            yield f"sets the upstream of {branch} to {upstream}"
        else:
            is_upstream = False
        for key in keys:
            if not (is_upstream and key in (remote, merge)):
                yield f"sets {key} to {', '.join(changes[key])}" if changes[key] else f"unsets {key}"


def _upstream(remotes: list[str], merges: list[str], config: Values) -> str:
    """Empty unless it is one branch of one known remote."""
    if len(remotes) != 1 or len(merges) != 1 or not _is_remote(remotes[0], config):
        return ""
    name = merges[0].removeprefix("refs/heads/")
    return name if remotes == ["."] else f"{remotes[0]}/{name}"
