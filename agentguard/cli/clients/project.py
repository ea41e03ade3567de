"""What a launched client gets of the project. Never the settings there, which can name programs to run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.core.policy.layers import project_files
from agentguard.errors import Denied, Failed
from agentguard.guard import Guard
from agentguard.integrations.clients import KnownClient


class Project(Protocol):
    def enter(self) -> None:
        """For the client's process, between fork and exec."""

    def refresh(self) -> None:
        """Follow the project's changes. Raises if the client must not go on."""

    def close(self) -> None: ...


class AsItIs:
    """The real project, for a machine that can give no other. It has to be free of the client's settings."""

    def __init__(self, client: KnownClient, folders: list[str], why: str) -> None:
        self._client, self._folders = client, folders
        self.why = why
        self.refresh()

    def enter(self) -> None:
        os.chdir(self._folders[0])

    def refresh(self) -> None:
        settings = (path for folder in self._folders for path in _settings_in(self._client, folder))
        if found := next(settings, None):
            title = self._client.title
            message = (
                f"{title} would act on {visible_line(found)}, which can name programs to run on the host,"
                f" and this machine cannot hide that from it ({self.why})"
            )
            hint = (
                "move it out of the project. `agentguard doctor` says what this machine lacks, if anything."
            )
            raise Denied("sandbox_unavailable", message, hint)

    def close(self) -> None:
        pass


def _settings_in(client: KnownClient, folder: str) -> Iterator[str]:
    for name in client.project_settings:
        path = f"{folder}/{name}"
        if name.endswith("/"):
            yield from _files_in(path)
        elif os.path.exists(path) and not os.path.isdir(path):  # a venv can be called .env
            yield path


def _files_in(folder: str) -> Iterator[str]:
    for place, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(place, name))]
        yield from (os.path.join(place, name) for name in sorted(files + links))


def _folders_around(workspace: str) -> list[str]:
    """From the workspace upwards. It stops below the home and /tmp: the client has to write there."""
    needed = [os.path.realpath(Path.home()), os.path.realpath("/tmp")]
    above = map(str, Path(workspace).parents)
    return [workspace, *(folder for folder in above if not any(is_within(path, folder) for path in needed))]


def project_top(guard: Guard, workspace: str) -> str:
    """The outermost folder that lies in one of the workspace's repositories, or under one of its policies."""
    policies = filter(os.path.lexists, project_files(workspace))
    outermost = min([workspace, *guard.work_trees(), *map(os.path.dirname, policies)], key=len)
    return [folder for folder in _folders_around(workspace) if is_within(folder, outermost)][-1]


def project_folders(client: KnownClient, workspace: str, top: str) -> list[str]:
    """From the workspace up to `top`, and on to the last with the client's settings: some look that far."""
    folders = _folders_around(workspace)
    while folders[-1] != top and not any(_settings_in(client, folders[-1])):
        folders.pop()
    return folders


def open_project(guard: Guard, client: KnownClient, folders: list[str], top: str) -> Project:
    machines = client.launch.root_settings
    if os.geteuid() != 0 and os.path.isdir(machines):  # in a user's namespace, root's files are nobody's
        return AsItIs(client, folders, f"in a user namespace it would skip the settings in {machines}")
    settings = [f"{folder}/{name.rstrip('/')}" for folder in folders for name in client.project_settings]
    try:
        return guard.read_only_project(folders[-1], top, settings)
    except Failed as failure:
        return AsItIs(client, folders, failure.message)
