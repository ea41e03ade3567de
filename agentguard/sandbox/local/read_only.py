"""The project as a launched client sees it: read-only, with no hidden path and none of the client's settings.

A folder that holds something to leave out is rebuilt name by name, so whatever appears in it stays unseen
until `refresh` has judged it. Every other folder is the real one, bound whole.
"""

import _socket
import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within
from agentguard.core.files import parents
from agentguard.errors import Failed
from agentguard.sandbox.launcher import linux
from agentguard.sandbox.launcher.read_only import Layout
from agentguard.sandbox.launcher.wire import Message, receive, send
from agentguard.sandbox.local.spawn import take_launcher

_ANSWER_SECONDS = 60.0


class ReadOnlyProject:
    """Paths are absolute. Raises `Failed` where the machine cannot give this.

    `disguise` gives, for each of git's files that holds a secret, the stored file in its place or None.
    """

    def __init__(
        self,
        top: str,
        workspace: str,
        git_folders: Sequence[str],
        hidden: Callable[[], Collection[str]],
        left_out: Collection[str],
        disguise: Callable[[], Mapping[str, str | None]],
    ) -> None:
        self._workspace, self._hidden_now, self._disguise_now = workspace, hidden, disguise
        self._tops: list[str] = [top]
        for folder in sorted(git_folders):
            if not any(is_within(folder, it) or is_within(it, folder) for it in self._tops):
                self._tops.append(folder)
        self._left_out = set(left_out)  # it only grows: a save can take a hidden file away for a moment
        self._way = {workspace, *parents(workspace)}
        self._layouts: dict[str, Layout] = {}
        self._open = contextlib.ExitStack()
        try:
            self._start(git_folders)
            self.refresh()
        except BaseException:
            self.close()
            raise

    def _start(self, git_folders: Sequence[str]) -> None:
        launcher, control = take_launcher()
        self._open.callback(os.waitpid, launcher, 0)
        self._open.callback(control.close)  # which ends it
        self._channel, theirs = _socket.socketpair()
        self._open.callback(self._channel.close)
        self._channel.settimeout(_ANSWER_SECONDS)
        spec = {
            "backend": "read_only",
            "host_loopback": True,
            "file_bytes": 0,
            "uid": os.geteuid(),
            "gid": os.getegid(),
            "tops": self._tops,
            "read_only": list(git_folders),
            "state": state_home(),
        }
        with contextlib.closing(theirs), contextlib.suppress(OSError):  # then there is no answer either
            send(control, spec, theirs.fileno())
        self._namespaces = self._answer()
        for fd in self._namespaces:
            self._open.callback(os.close, fd)

    def _answer(self, request: Message | None = None) -> list[int]:
        try:
            if request:
                send(self._channel, request)
            message, fds = receive(self._channel)
        except (OSError, EOFError):
            message, fds = {"error": "the launcher did not answer"}, []
        if "error" in message:
            hint = "`agentguard doctor` shows what this machine lacks."
            raise Failed("sandbox_unavailable", message["error"], hint)
        return fds

    def enter(self) -> None:
        """For a child, between fork and exec."""
        for fd in self._namespaces:
            linux.call("setns", fd, 0)
        os.chdir(self._workspace)
        linux.drop_bounding_set()  # or root could take the mounts away
        linux.drop_privileges()

    def refresh(self) -> None:
        """Follow what has changed in the project."""
        self._note_hidden()
        layouts = self._list()
        while self._note_hidden():  # one came meanwhile, and may have been listed
            layouts = self._list()
        if layouts != self._layouts:
            self._answer({"layouts": layouts})
            self._layouts = layouts

    def _note_hidden(self) -> bool:
        """Whether any is new."""
        before = len(self._left_out)
        self._left_out.update(self._hidden_now())
        return len(self._left_out) > before

    def _list(self) -> dict[str, Layout]:
        disguise = self._disguise_now()
        rebuilt = self._way.union(*map(parents, {*self._left_out, *disguise}))
        return {top: self._layout_of(top, rebuilt, disguise) for top in self._tops}

    def _layout_of(self, top: str, rebuilt: set[str], disguise: Mapping[str, str | None]) -> Layout:
        layout: Layout = {
            path[len(top) + 1 :]: ("stored", os.path.relpath(stored, state_home()))
            for path, stored in disguise.items()
            if stored and is_within(path, top)
        }
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            for entry in _entries(folder):
                if entry.path in disguise or self._is_left_out(entry.path, folder):
                    continue
                name = entry.path[len(top) + 1 :]
                if entry.path in rebuilt and entry.is_dir(follow_symlinks=False):
                    layout[name] = ("folder", "")
                    waiting.append(entry.path)
                elif entry.is_symlink():
                    with contextlib.suppress(OSError):  # it has just been replaced
                        layout[name] = ("link", os.readlink(entry))
                else:
                    layout[name] = ("bound", str(entry.inode()))
        return layout

    def _is_left_out(self, path: str, folder: str) -> bool:
        """The way to the workspace stays, even through a folder that is left out, such as .gemini/."""
        if path in self._way:
            return False
        if folder in self._way and folder != self._workspace:
            return not self._left_out.isdisjoint([path, *parents(path)])
        return path in self._left_out

    def close(self) -> None:
        self._open.close()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):  # since its parent was listed
        return []
