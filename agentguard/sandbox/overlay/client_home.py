"""The home that an agent's client keeps from run to run. It can plant links there, so none is followed."""

import os
from collections.abc import Mapping
from contextlib import suppress

from agentguard.core.files import Root, parents
from agentguard.sandbox.effects.tree import write_entry


def furnish(home: str, links: Mapping[str, str], files: Mapping[str, bytes]) -> None:
    """`links` lead to what every command's home has, such as git's settings."""
    os.makedirs(home, 0o700, exist_ok=True)
    os.chmod(home, 0o700)  # whatever mode the last run gave it
    root = Root(home)
    for path in (*links, *files):
        for folder in reversed(parents(path)):
            with suppress(OSError), root.parent(folder) as (above, name):
                os.mkdir(name, 0o700, dir_fd=above)
        with suppress(OSError), root.parent(path) as (above, name):  # what the client put there stays
            if path in links:
                os.symlink(links[path], name, dir_fd=above)
            else:
                write_entry(name, "file", 0o600, [files[path]], above)
