"""What a command is given of this host, found once and kept for as long as it holds."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from agentguard.core import git
from agentguard.core.files import join, parents
from agentguard.core.policy.programs import trusted_path
from agentguard.core.policy.script import Stage
from agentguard.core.storage import is_within
from agentguard.sandbox.hostenv import environment, home
from agentguard.sandbox.hostenv.toolchains import Grants, find_grants
from agentguard.sandbox.launcher import stages
from agentguard.sandbox.protocol import Job

_VENVS = (".venv", "venv", ".env", "env")
_FRESH_SECONDS = 60.0  # the stamp covers the likely changes; a new search covers the rest


class Provisions(NamedTuple):
    grants: Grants
    path: list[str]
    variables: dict[str, str]
    home_files: dict[str, bytes]
    home_links: dict[str, str]
    # A bind mount keeps showing a folder that was replaced, and a cover falls off a file that was.
    stamp: list[tuple[int, int] | None]


class ProvisionsCache:
    def __init__(self) -> None:
        self._kept: Provisions | None = None
        self._key: object = None
        self._watched: list[str] = []
        self._expiry = 0.0

    def for_job(self, job: Job) -> Provisions:
        workspace, options = job.view.workspace.path, job.policy.sandbox
        venvs = {venv for stage in job.script.stages for venv in _venvs_for(stage, workspace)}
        pythons = [f"{workspace}/{venv}/bin/python" for venv in venvs]
        found = sorted((python, stamp) for python in pythons if (stamp := _stamp(python)))
        named = [os.environ.get(name) for name in ("PATH", "HOME", *options.env)]
        key = (workspace, found, options, named)
        fresh = key == self._key and time.monotonic() < self._expiry
        if self._kept and fresh and self._kept.stamp == list(map(_stamp, self._watched)):
            return self._kept
        path = list(trusted_path(workspace))
        grants = find_grants(workspace, path, [python for python, _ in found], options.read)
        self._watched = [*grants.read, *sorted(set(map(os.path.dirname, grants.secret)))]
        settings = git.settings_for(workspace)
        self._watched += settings.sources
        self._key, self._expiry = key, time.monotonic() + _FRESH_SECONDS
        self._kept = Provisions(
            grants,
            path,
            environment.inherited(options.env),
            home.home_files(workspace, settings),
            home.home_links(),
            list(map(_stamp, self._watched)),
        )
        return self._kept


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _venvs_for(stage: Stage, workspace: str) -> list[str]:
    """Nearest first."""
    folders = dict.fromkeys([stage.cwd, *parents(stage.cwd), ""])
    found = [join(folder, name) for folder in folders for name in _VENVS]
    prefix, last = os.path.split(os.path.dirname(stage.program or ""))
    if last == "bin" and prefix != workspace and is_within(prefix, workspace):
        found.insert(0, os.path.relpath(prefix, workspace))
    return found


def _is_venv(job: Job, folder: str) -> bool:
    settings = f"{folder}/pyvenv.cfg"
    likely = settings in job.view.staged or os.access(f"{job.view.workspace.path}/{settings}", os.F_OK)
    return likely and job.view.stat(settings) is not None


def pipelines(
    job: Job,
    provisions: Provisions,
    private: Mapping[str, str],
    moved: Callable[[str], str] = str,
    moved_argument: Callable[[str], str] = str,
) -> stages.Pipelines:
    """The script as the launcher takes it. `moved` gives a text with the workspace's path in the sandbox."""
    workspace = job.view.workspace.path
    root = moved(workspace)
    variables = {**provisions.variables, **private}

    def convert(stage: Stage) -> stages.Stage:
        venv = next((venv for venv in _venvs_for(stage, workspace) if _is_venv(job, venv)), None)
        folder = os.path.join(root, stage.cwd).rstrip("/")
        own = {"PWD": folder, "PATH": ":".join(provisions.path)}
        if venv:
            # A reader is taken at its word, so nothing in the workspace may stand in for what it starts.
            host, project = own["PATH"], f"{root}/{venv}/bin"
            own["PATH"] = f"{host}:{project}" if job.script.read_only else f"{project}:{host}"
            own["VIRTUAL_ENV"] = f"{root}/{venv}"
        own |= {name: moved(value) for name, value in stage.env}
        own |= {name: job.secrets[name] for name in stage.secrets if name in job.secrets}
        redirections = [
            (each.fd, str(each.mode), each.target if each.mode == "dup" else os.path.join(root, each.target))
            for each in stage.redirects
        ]
        program = stage.program and moved(stage.program)
        return tuple(map(moved_argument, stage.argv)), program, folder or "/", variables | own, redirections

    return [(pipeline.after, list(map(convert, pipeline.stages))) for pipeline in job.script.pipelines]
