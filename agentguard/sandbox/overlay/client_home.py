"""A wrapped client's home. It can plant links there, so none is followed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from agentguard.base.storage import remove_tree
from agentguard.core.backend import Home
from agentguard.core.files import Root, parents
from agentguard.core.wrap.home import all_but
from agentguard.sandbox.effects.tree import write_entry

_PROGRAM_STARTS = (b"#!", b"\x7fELF")


@contextmanager
def furnished(home: Home, links: Mapping[str, str], files: Mapping[str, bytes]) -> Iterator[None]:
    """`links` lead to what every command's home has, such as git's settings."""
    _clear(home)
    with closing(Root(home.own)) as root:
        for folder in home.sessions:  # to be mounted on
            os.makedirs(f"{home.own}/{folder}", 0o700)
        for folder in sorted({folder for path in (*links, *files) for folder in parents(path)}):
            with suppress(OSError), root.parent(folder) as (above, name):
                os.mkdir(name, 0o700, dir_fd=above)
        for path in (*files, *links):
            # What the client put there stays.
            with suppress(OSError), root.parent(path) as (above, name):
                if path in files:
                    runs = files[path].startswith(_PROGRAM_STARTS) or path.endswith(".sh")
                    write_entry(name, "file", 0o700 if runs else 0o600, [files[path]], above)
                else:
                    os.symlink(links[path], name, dir_fd=above)
        try:
            yield
        finally:
            _clear(home)
            _take_back(root, files)


def _clear(home: Home) -> None:
    os.makedirs(home.own, 0o700, exist_ok=True)
    os.chmod(home.own, 0o700)  # whatever mode the last run gave it
    for path in () if home.kept is None else all_but(home.own, home.kept):
        remove_tree(f"{home.own}/{path}")


def _take_back(root: Root, files: Mapping[str, bytes]) -> None:
    """A copy that the client has not changed would stand in the way of the person's newer file."""
    for path, content in files.items():
        with suppress(OSError), root.file(path) as file, root.parent(path) as (above, name):
            if file.read(len(content) + 1) == content:
                os.unlink(name, dir_fd=above)
