"""Keep another program's git from running what a repository names, when it looks at the work tree."""

import os
import re
from collections.abc import Iterator

from agentguard.core.git.formats import disk
from agentguard.core.git.objects import SUBMODULE
from agentguard.core.git.setup.settings import settings_for
from agentguard.core.git.tracking import listing_on_disk

_RUN_BY_LOOKING = re.compile(
    r"core\.fsmonitor|diff\.external|diff\..*\.(textconv|command)|filter\..*\.(clean|smudge|process)"
)
_ALWAYS = {
    "safe.bareRepository": "explicit",  # a clone can bring a folder that is shaped like one, with settings
    "diff.autoRefreshIndex": "false",  # writing the index runs a hook
}


def disarming_variables(workspace: str) -> dict[str, str]:
    """To add to this process's. The user's own programs stay, and so do the hooks of a commit."""
    forced = dict(_ALWAYS)
    for key in filter(_RUN_BY_LOOKING.fullmatch, _repository_keys(workspace)):
        forced[key] = ""
        if key.startswith("filter."):  # so git fails, where it would store a file that is not encrypted
            forced[f"{key.rpartition('.')[0]}.required"] = "true"
    count = os.environ.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    variables = {"GIT_OPTIONAL_LOCKS": "0", "GIT_CONFIG_COUNT": str(first + len(forced))}
    for number, (key, value) in enumerate(forced.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _repository_keys(workspace: str) -> Iterator[str]:
    """Of the repositories around the workspace, and of their submodules, into which `git status` goes."""
    waiting, seen = list(disk.checkouts(workspace)), set()
    while waiting:
        checkout = waiting.pop()
        if checkout.folder in seen:
            continue
        seen.add(checkout.folder)
        yield from (
            setting.key for setting in settings_for(checkout.tree).entries if setting.scope == "repository"
        )
        waiting += _submodules(checkout)


def _submodules(checkout: disk.Checkout) -> Iterator[disk.Checkout]:
    listing = listing_on_disk(checkout)
    for item in listing.index.items if listing else ():
        if item.mode == SUBMODULE:
            tree = os.path.join(checkout.tree, os.fsdecode(item.path))
            if folder := disk.git_folder(tree):
                yield disk.Checkout(tree, folder)
