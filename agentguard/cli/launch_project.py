"""What a launched client gets of the project. Never the settings there, which can name programs to run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from agentguard.core.display import visible_line
from agentguard.core.storage import is_within
from agentguard.errors import Denied, Failed
from agentguard.guard import Guard
from agentguard.integrations.clients import Client


class Project(Protocol):
    def enter(self) -> None:
        """For the client's process, between fork and exec."""

    def refresh(self) -> None:
        """Follow the project's changes. Raises if the client must not go on."""

    def close(self) -> None: ...


class AsItIs:
    """The real project, for a machine that can give no other. It has to be free of the client's settings."""

    def __init__(self, client: Client, folders: list[str], why: str) -> None:
        self._client, self._folders = client, folders
        self.why = why
        self.refresh()

    def enter(self) -> None:
        os.chdir(self._folders[0])

    def refresh(self) -> None:
        if found := next(self._settings(), None):
            title = self._client.title
            message = (
                f"{title} would act on {visible_line(found)}, which can name programs to run on the host,"
                f" and this machine cannot hide that from it ({self.why})"
            )
            hint = (
                "move it out of the project. `agentguard doctor` says what this machine lacks, if anything."
            )
            raise Denied("sandbox_unavailable", message, hint)

    def _settings(self) -> Iterator[str]:
        for folder in self._folders:
            for name in self._client.project_settings:
                path = f"{folder}/{name}"
                if name.endswith("/"):
                    yield from _files_in(path)
                elif os.path.exists(path) and not os.path.isdir(path):  # a venv can be called .env
                    yield path

    def close(self) -> None:
        pass


def _files_in(folder: str) -> Iterator[str]:
    for place, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(place, name))]
        yield from (os.path.join(place, name) for name in sorted(files + links))


def project_folders(guard: Guard, workspace: str) -> list[str]:
    """From the workspace up to its outermost repository's top.

    It stops below the home and /tmp, even if they are in a repository: the client has to write there.
    """
    outermost = [workspace, *guard.work_trees()][-1]
    needed = [os.path.realpath(Path.home()), os.path.realpath("/tmp")]
    folders = [workspace]
    for folder in map(str, Path(workspace).parents):
        if is_within(folder, outermost) and not any(is_within(path, folder) for path in needed):
            folders.append(folder)
    return folders


def open_project(guard: Guard, client: Client, folders: list[str]) -> Project:
    machines = client.launch.root_settings
    if os.geteuid() != 0 and os.path.isdir(machines):  # in a user's namespace, root's files are nobody's
        return AsItIs(client, folders, f"in a user namespace it would skip the settings in {machines}")
    settings = [f"{folder}/{name.rstrip('/')}" for folder in folders for name in client.project_settings]
    try:
        return guard.read_only_project(folders[-1], settings)
    except Failed as failure:
        return AsItIs(client, folders, failure.message)
