"""A mirror has another path than the workspace. This points at it whatever names the workspace."""

import dataclasses
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from agentguard.base.storage import is_within
from agentguard.core.files import Area, Type, join, parent
from agentguard.sandbox.mirror.copy import Mirror
from agentguard.sandbox.protocol import Effect, Job, Outcome

_MAX_BYTES = 1 << 20
_OPTION = re.compile(r"^(?:[\w.-]+=)?(?:-\w)?")
# Within a venv: its scripts, and the ways in which installers record an editable install.
_IN_VENV = re.compile(
    r"(?:^|/)(?:bin/[^/]+|site-packages/(?:[^/]+\.(?:pth|egg-link)|_[^/]*editable[^/]*\.py|[^/]+/direct_url\.json))$"
)
_VENV_FOLDER = re.compile(r"(?:^|/)(?:bin|site-packages(?:/[^/]+)?)$")  # where those are
_HOOKS = ".git/hooks"  # pre-commit writes the path of the venv's Python there


class Repointing:
    def __init__(self, job: Job, mirror: Mirror, aliases: Mapping[str, str], folder: str) -> None:
        """Each of the workspace's `aliases` becomes a link beneath `folder`, so it comes back as it was."""
        self._job = job
        self._mirror = mirror
        self.links = {folder + alias: _replace(real, mirror.copies) for alias, real in aliases.items()}
        self._there = mirror.copies | {alias: folder + alias for alias in aliases}
        self._back = {copy: path for path, copy in mirror.copies.items()} | {folder: ""}

    def moved(self, text: str) -> str:
        return _replace(text, self._there)

    def known(self, text: str) -> str:
        """The reverse of `moved`."""
        return _replace(text, self._back) if any(copy in text for copy in self._back) else text

    def moved_argument(self, text: str) -> str:
        """Only a path, or an option's. With a workspace like /app, a message or a pattern can mention it."""
        if self._job.script.shell:  # a script's paths can stand anywhere in it
            return self.moved(text)
        path = _OPTION.sub("", text)
        if not any(is_within(path, root) for root in self._there):
            return text
        # A reader makes nothing, so what does not exist is no path of its.
        if self._job.script.read_only and not os.path.lexists(self.moved(path)):
            return text
        return self.moved(text)

    def rewrites(self, folder: str, kinds: Mapping[str, Type]) -> dict[str, bytes]:
        if Area.of(folder) is Area.GIT:
            return self._git_rewrites(f"{folder}/config") if folder in self._mirror.places else {}
        holds_scripts = _VENV_FOLDER.search(folder) or folder == _HOOKS
        found: dict[str, bytes] = {}
        for name, kind in kinds.items():
            if kind == "link" or (kind == "file" and (holds_scripts or name == ".git")):
                with suppress(OSError):
                    found |= self._rewrite_of(join(folder, name), kind)
        return found

    def _rewrite_of(self, path: str, kind: Type) -> dict[str, bytes]:
        """Empty if it can stay as it is."""
        if kind == "file" and not self._names_workspace(path):
            return {}
        if self._job.view.stat(path) is None:
            return {}
        old = self._content(path, kind)
        new = self._rewritten(path, kind, old)
        return {} if new == old else {path: os.fsencode(new)}

    def restored(self, outcome: Outcome) -> Outcome:
        """Nothing that reaches the plan may point into the state folder."""
        blobs, effects = self._job.view.blobs, dict(outcome.effects)
        words = (word for stage in self._job.script.stages for word in stage.argv[1:])
        was_given_paths = self._job.script.shell or any(self.moved_argument(word) != word for word in words)
        for path, (entry, mtime_ns) in outcome.effects.items():
            if entry is None or entry.type == "dir" or entry.size > _MAX_BYTES:
                continue
            if entry.type == "link" or _IN_VENV.search(path) or was_given_paths:
                old = blobs.read(entry.hash)
                if b"\0" not in old and (new := self._restore(old)) != old:
                    effects[path] = Effect(entry._replace(hash=blobs.put(new), size=len(new)), mtime_ns)
        out, err = self._restore(outcome.stdout), self._restore(outcome.stderr)
        if shown := outcome.shown:
            shown = shown._replace(stdout=self._restore(shown.stdout), stderr=self._restore(shown.stderr))
        return dataclasses.replace(outcome, effects=effects, stdout=out, stderr=err, shown=shown)

    def _restore(self, data: bytes) -> bytes:
        return os.fsencode(self.known(os.fsdecode(data)))

    def _names_workspace(self, path: str) -> bool:
        if path == ".git" or path.endswith("/.git") or parent(path) == _HOOKS:
            return True
        if not _IN_VENV.search(path):
            return False
        venv = parent(parent(path))
        return "site-packages/" in path or self._job.view.stat(join(venv, "pyvenv.cfg")) is not None

    def _content(self, path: str, kind: Type) -> str:
        """Empty for what is too large, or not text."""
        if kind == "link":
            return self._job.view.readlink(path)
        with self._job.view.open(path) as file:
            data = file.read(4096)
            data += b"" if b"\0" in data else file.read(_MAX_BYTES)
        return "" if b"\0" in data or len(data) > _MAX_BYTES else os.fsdecode(data)

    def _rewritten(self, path: str, kind: Type, text: str) -> str:
        workspace = self._job.view.workspace.path
        if path == ".git" and text.startswith("gitdir: "):
            text = f"gitdir: {os.path.realpath(os.path.join(workspace, text[8:].rstrip()))}\n"
        elif kind == "link":
            # A relative link that leaves the workspace would lead elsewhere from the mirror.
            inner = os.path.normpath(os.path.join(parent(path), text))
            text = os.path.normpath(os.path.join(workspace, inner)) if inner.startswith("../") else text
        return self.moved(text)

    def _git_rewrites(self, config: str) -> dict[str, bytes]:
        """A submodule's git folder names its checkout, by a path relative to itself."""
        if self._job.view.stat(config) is None:
            return {}
        old = self._content(config, "file")
        new = re.sub(r"(?m)^(\s*worktree\s*=).*$", lambda line: f'{line[1]} "{self._mirror.top_path}"', old)
        return {config: os.fsencode(new)} if new != old else {}


def _replace(text: str, paths: dict[str, str]) -> str:
    names = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.)}}])(?:{names})(?![\w.-])", lambda found: paths[found[0]], text)
