"""Which state folder is a workspace's. It is named after the path, and belongs to the folder that is there.

So a renamed project takes its plans, undo and log along, and a new one at the old path gets none of them.
"""

import fcntl
import glob
import os
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from agentguard.base.state_home import named_after, state_home
from agentguard.base.storage import is_within, load_if_sound, locked, remove_tree, save
from agentguard.errors import Failed, Invalid

_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION


class _Owner(Struct):
    path: str
    identity: str


class Stored(NamedTuple):
    """A workspace and its state folder."""

    workspace: str
    state: str

    @property
    def log(self) -> str:
        return f"{self.state}/audit"

    @property
    def is_there(self) -> bool:
        """Not if the folder is gone, or another has taken its path."""
        if (
            self.workspace == self.state
        ):  # an earlier release noted no path, so nobody can say that it is gone
            return True
        return os.path.isdir(self.workspace) and existing_state(self.workspace) == self.state


def state_folder(workspace: str) -> str:
    home, folder = state_home(), named_after(workspace)
    hint = "set AGENTGUARD_STATE_DIR to a writable folder outside the workspace."
    if is_within(home, workspace) or is_within(workspace, home):
        hint = f"run this in a project's folder, or give -C; otherwise {hint}"
        raise Invalid("invalid_state", f"the state folder {home} overlaps the workspace {workspace}", hint)
    owner = _Owner(workspace, _identity(workspace))
    try:
        os.makedirs(home, 0o700, exist_ok=True)
        if _owner(folder) != owner and (owner.identity or not _owner(folder)):
            with locked(f"{home}/"):
                _claim(folder, owner)
        os.makedirs(folder, 0o700, exist_ok=True)
    except OSError as error:
        message = f"cannot make the state folder {folder}: {error.strerror}"
        raise Failed("invalid_state", message, hint) from None
    return folder


def existing_state(workspace: str) -> str | None:
    """Of another workspace, to be read. None if what lies under its name is an earlier folder's."""
    folder = named_after(workspace)
    owner = _owner(folder)
    return folder if owner is None or owner.identity in ("", _identity(workspace)) else None


def stored_workspaces() -> list[Stored]:
    """Each that has a log, whether or not it is still there. One with no known path goes by its state's."""
    folders = sorted(filter(_is_used, glob.glob(f"{glob.escape(state_home())}/*")))
    return [Stored(owner.path if (owner := _owner(folder)) else folder, folder) for folder in folders]


def has_been_used(folder: str) -> bool:
    """Whether agentguard has done anything in it, also under an earlier name."""
    return _is_used(named_after(folder)) or bool(_left_behind(_identity(folder)))


def set_aside(workspace: str) -> list[str]:
    """The state of earlier folders at this path, which waits for them."""
    return sorted(filter(_is_used, glob.glob(f"{glob.escape(named_after(workspace))}.*")))


def _identity(path: str) -> str:
    """An inode's number is soon used again; its generation is not. Empty where the file system has none."""
    with suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return f"{os.fstat(fd).st_ino}-{fcntl.ioctl(fd, _GET_GENERATION, bytes(8)).hex()}"
        finally:
            os.close(fd)
    return ""


def _owner(folder: str) -> _Owner | None:
    return load_if_sound(f"{folder}/workspace.json", _Owner)


def _is_used(folder: str) -> bool:
    return os.path.exists(f"{folder}/audit")


def _left_behind(identity: str) -> str | None:
    """The state of the folder with this identity, if that is no longer at the path where it had it."""
    for folder in glob.glob(f"{glob.escape(state_home())}/*/") if identity else ():
        owner = _owner(folder)
        is_ours = owner and owner.identity == identity and _is_used(folder)
        if (
            owner
            and is_ours
            and (_identity(owner.path) != identity or folder != f"{named_after(owner.path)}/")
        ):
            return folder
    return None


def _claim(folder: str, owner: _Owner) -> None:
    """State with no owner is from a release that noted none, and goes by the path."""
    earlier = _owner(folder)
    if earlier and earlier.identity not in ("", owner.identity):
        os.rename(folder, f"{folder}.{os.urandom(4).hex()}")
    if not os.path.exists(folder) and (ours := _left_behind(owner.identity)):
        for built in glob.glob(f"{glob.escape(ours)}plans/*/sandbox"):  # scratch names the old path
            remove_tree(built)
        os.rename(ours, folder)
    os.makedirs(folder, 0o700, exist_ok=True)
    save(f"{folder}/workspace.json", owner)
