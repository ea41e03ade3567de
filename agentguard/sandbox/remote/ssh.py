"""Run on another host: send the mirror by difference, run, and bring back what changed.

What comes back is never unpacked on this machine. Names are checked by `listing`, contents go straight
into the store by hash, and the guard judges the effects like any others.
"""

import dataclasses
import hashlib
import itertools
import json
import os
import socket
import stat
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from agentguard.core import storage
from agentguard.core.files.entries import Entry, parent
from agentguard.core.policy.model import Policy
from agentguard.errors import Denied, Failed, GuardError
from agentguard.sandbox import shell
from agentguard.sandbox.mirror.copy import Mirror, check_size, fresh_mtime, left_out
from agentguard.sandbox.mirror.tree import place
from agentguard.sandbox.protocol import Effect, Job, Outcome
from agentguard.sandbox.remote import listing
from agentguard.sandbox.remote.connection import Cancelled, Connection, ssh_argv
from agentguard.sandbox.remote.listing import Listed

_NO_HOST = "sandbox.ssh.host is not set"
_CHUNK = 1 << 16
# After printing, so that the true mode is listed and we can still get at what it guards.
_UNLOCK = r"\( -type d ! -perm -700 -exec chmod u+rwx {} \; -o -type f ! -perm -400 -exec chmod u+r {} \; \)"
# In the same tick of the file system's clock, a write would leave a ctime as it is.
_TICK = 'touch tick; until touch tock && [ "$(find tock -newer tick)" ]; do sleep 0.01; done'
# Where the account may make one, a PID namespace also ends descendants that left the process group.
_UNSHARE = "unshare --map-current-user --pid --mount-proc --kill-child"

Listing = dict[str, Listed]


class SshBackend:
    name = "ssh"

    def __init__(self, policy: Policy) -> None:
        self._sandbox = policy.sandbox

    def unavailable(self, workspace: str) -> str | None:
        if not self._sandbox.ssh.host:
            return _NO_HOST
        probe = "find . -maxdepth 0 -printf '' && tar --warning=none --version"
        argv = ssh_argv(self._sandbox.ssh, ["-Snone", *self._sandbox.engine_args], probe)
        try:
            return shell.attempt(argv, workspace)
        except GuardError as error:
            return error.message

    def run(self, job: Job) -> Outcome:
        shell.refuse_network(job, self.name)
        if not self._sandbox.ssh.host:
            raise Failed("sandbox_unavailable", _NO_HOST, "name the host, as [user@]host.")
        mirror = Mirror(job)
        mirror.sync(_git_pointer(job, mirror))
        connection = Connection(job)
        try:
            with connection.opened():
                return _Remote(job, mirror, connection).run()
        except Cancelled:
            return Outcome(137, b"", b"", stopped="cancelled")
        except ValueError as error:
            raise connection.failure("make sense of its answer", str(error).encode()) from None

    def close(self) -> None:
        """Nothing outlives `run`."""


class _Remote:
    """One job's dealings with the remote copy. Paths here are relative to that copy's folder."""

    def __init__(self, job: Job, mirror: Mirror, connection: Connection) -> None:
        self._job, self._mirror, self._connection = job, mirror, connection
        identity = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {job.folder}")).hexdigest()[:16]
        home = job.policy.sandbox.ssh.folder.removeprefix("~/") or ".cache/agentguard"
        self._folder = shell.quote(os.path.join(".", home, identity))
        self._tops = list(mirror.places.values())
        self._find = "find " + " ".join(map(shell.quote, self._tops))
        self._index = os.path.join(job.folder, "remote")
        self._sent: dict[str, list[str]] = {}  # path -> [its version in the view, its signature there]

    def run(self) -> Outcome:
        before = self._push()
        outcome = shell.converse(self._job, self._connection.argv(self._launch()), self._script())
        if outcome.stopped:
            return outcome
        status = b""
        with suppress(Failed):
            status = next(self._ask("read the exit status", "head -c 8 status"), b"")
        ended = shell.conclude(outcome, status)
        if ended is None:
            raise self._connection.failure(
                "see the command to its end: the connection dropped", outcome.stderr
            )
        try:
            return ended if self._job.script.read_only else self._pull(ended, before)
        except Denied:
            return dataclasses.replace(ended, stopped="disk_mb")

    def _ask(self, doing: str, command: str, content: Iterable[bytes] = ()) -> Iterator[bytes]:
        return self._connection.run(doing, f"cd {self._folder} && {command}", content)

    def _launch(self) -> str:
        start = f"if {_UNSHARE} true 2>/dev/null; then {_UNSHARE} sh; else sh; fi"
        return f"trap : {shell.SIGNALS}; cd {self._folder} && {start}; kill -s KILL 0"

    def _script(self) -> str:
        start = shell.git_identity(self._job, '"$PWD"') + f"cd {shell.quote(self._tops[0])} || exit 126\n"
        return shell.supervised(self._job, start + shell.render(self._job, {}), "status")

    def _in_view(self, path: str) -> str:
        root, top = next(pair for pair in self._mirror.places.items() if storage.is_within(path, pair[1]))
        return root + path[len(top) :] if root else path[len(top) + 1 :]

    def _is_scratch(self, path: str, held: Listed) -> bool:
        return path not in self._tops and self._job.is_scratch(self._in_view(path), held.type == "dir")

    def _push(self) -> Listing:
        """Make the remote copy equal the mirror, scratch apart. Returns what it then holds."""
        sent = self._take_index()
        held = self._survey(wipe=sent is None)
        sent = sent or {}
        staged, places = self._job.view.staged, self._mirror.places
        versions = {
            place(places, path): record.source if path in staged and record.source != "dir" else record.copy
            for path, record in self._mirror.records.items()
        }

        def current(path: str) -> bool:
            if path not in held or path not in sent or sent[path][0] != versions[path]:
                return False
            if versions[path].startswith("dir "):  # the survey may have unlocked it
                return held[path].signature == versions[path] and held[path].mode & 0o700 == 0o700
            return sent[path][1] == held[path].signature or self._is_scratch(path, held[path])

        stale = {path for path in versions if not current(path)}
        # The person's builds never saw the staged files, so those must arrive newer.
        if any(self._job.is_scratch(self._in_view(path), False) for path in stale):
            stale.update(place(places, path) for path in staged)
        wanted = {path: None for path in versions if path in stale}
        unwanted = [
            path
            for path, now in held.items()
            if (path in wanted and not (now.type == "dir" and versions[path].startswith("dir ")))
            or (
                path not in versions
                and path not in self._tops
                and (path in sent or not self._is_scratch(path, now))
            )
        ]
        if unwanted:
            _Stream(self._ask("remove old files", "xargs -0 rm -rf --", _names(unwanted))).finish()
        unpack = "tar -xpf - --no-same-owner --delay-directory-restore --warning=no-timestamp"
        command = f"{unpack} && {_TICK} && {self._find} {listing.PRINT} ! -readable -prune"
        after = listing.parse(
            self._ask("send the files", command, self._archive(wanted, held, bool(sent))), self._tops
        )
        self._sent = {
            path: [version, after[path].signature] for path, version in versions.items() if path in after
        }
        self._save_index()
        return after

    def _survey(self, wipe: bool) -> Listing:
        folder, tops = self._folder, " ".join(map(shell.quote, self._tops))
        steps = [f"{{ chmod -R u+rwX {folder} 2>/dev/null; rm -rf {folder}; }}"] if wipe else []
        steps += [f"umask 077 && mkdir -p {folder} && cd {folder} && rm -f status && mkdir -p {tops}"]
        steps += [f"{self._find} {listing.PRINT} {_UNLOCK}"]
        return listing.parse(self._connection.run("list its files", " && ".join(steps)), self._tops)

    def _archive(self, paths: Iterable[str], held: Listing, used: bool) -> Iterator[bytes]:
        # By the far side's clock, which may run ahead of ours. The margin survives rounding to a float.
        built = max(now.ctime_ns for now in held.values()) + 10**6 if used else 0
        with self._mirror.tree() as tree:
            for path in paths:
                local = self._in_view(path)
                if (now := tree.lstat(local)) is None:
                    continue
                header = tarfile.TarInfo(path)
                header.mode, mtime = now.st_mode & 0o777, now.st_mtime_ns
                if used and not self._job.is_scratch(local, False):
                    mtime = fresh_mtime(path, mtime, built, held[path].mtime_ns if path in held else 0)
                header.pax_headers = {"mtime": f"{mtime // 10**9}.{mtime % 10**9:09}"}
                if stat.S_ISLNK(now.st_mode):
                    header.type, header.linkname = tarfile.SYMTYPE, os.readlink(self._mirror.locate(local))
                    yield header.tobuf()
                    continue
                tree.unlock(local, now.st_mode)
                if stat.S_ISDIR(now.st_mode):
                    header.type = tarfile.DIRTYPE
                    yield header.tobuf()
                    continue
                header.size = now.st_size
                yield header.tobuf()
                with tree.open(local) as file:
                    yield from iter(lambda: file.read(_CHUNK), b"")
                yield bytes(-now.st_size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _pull(self, outcome: Outcome, before: Listing) -> Outcome:
        os.unlink(self._index)  # so that a copy that cannot be read back is thrown out, not met again
        after = listing.parse(
            self._ask("list its files", f"{self._find} {listing.PRINT} {_UNLOCK}"), self._tops
        )
        changed = {
            path: now
            for path, now in after.items()
            if (path not in before or before[path].signature != now.signature)
            and path not in self._tops
            and not self._is_scratch(path, now)
        }
        check_size(self._job, (now.size for now in changed.values()))
        effects = {
            self._in_view(path): Effect(None)
            for path, was in before.items()
            if (path not in after or after[path].type == "other")
            and parent(path) in after
            and after[parent(path)].type == "dir"
            and not self._is_scratch(path, was)
        }
        for path, entry in self._fetch(changed):
            # The far side's clock is not ours, and a time from it may be any number.
            effects[self._in_view(path)] = Effect(entry, time.time_ns())
            # Should the plan take it, this is its version in the view, and it need not be sent back.
            version = changed[path].signature if entry.type == "dir" else " ".join(map(str, entry))
            self._sent[path] = [version, changed[path].signature]
        self._save_index()
        odd = [self._in_view(path) for path, now in changed.items() if now.type == "other"]
        return dataclasses.replace(outcome, effects=effects, hints=outcome.hints + left_out(odd))

    def _fetch(self, changed: Listing) -> Iterator[tuple[str, Entry]]:
        blobs = self._job.view.blobs
        files = [path for path, now in changed.items() if now.type == "file"]
        stream = _Stream(
            self._ask("fetch the changes", "xargs -0 cat --", _names(files)) if files else iter(())
        )
        for path, now in changed.items():
            if now.type == "file":
                yield path, Entry("file", now.mode, *blobs.put_stream(stream.take(now.size)))
            elif now.type == "link":
                yield path, Entry("link", 0o777, blobs.put(now.target), len(now.target))
            elif now.type == "dir":
                yield path, Entry("dir", now.mode)
        stream.finish()

    def _take_index(self) -> dict[str, list[str]] | None:
        """It is away while the copy changes, so what a failure leaves half done is thrown out whole."""
        with suppress(OSError, ValueError, KeyError, TypeError), open(self._index, "rb") as file:
            os.unlink(self._index)
            saved = json.load(file)
            if saved["v"] == 1 and saved["to"] == repr(self._job.policy.sandbox.ssh):
                return dict(saved["paths"])
        return None

    def _save_index(self) -> None:
        saved = {"v": 1, "to": repr(self._job.policy.sandbox.ssh), "paths": self._sent}
        storage.write_atomic(self._index, json.dumps(saved).encode())


class _Stream:
    """Files end to end, cut at the sizes that were listed and checked against the limit."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, b""

    def take(self, size: int) -> Iterator[bytes]:
        while size:
            data = self._rest or next(self._chunks, b"")
            if not data:
                raise ValueError("a file was shorter than listed")
            yield data[:size]
            self._rest, size = data[size:], max(0, size - len(data))

    def finish(self) -> None:
        if any(itertools.chain([self._rest], self._chunks)):
            raise ValueError("it sent more than was asked for")


def _names(paths: Iterable[str]) -> Iterator[bytes]:
    return (os.fsencode(path) + b"\0" for path in paths)


def _git_pointer(job: Job, mirror: Mirror) -> Mapping[str, bytes]:
    """A linked worktree names its git folder by a path of this machine."""
    if mirror.git_path is None:
        return {}
    named = os.fsdecode(job.view.read(".git")).removeprefix("gitdir:").strip()
    folder = mirror.locate(os.path.realpath(os.path.join(job.view.workspace.path, named)))
    return {".git": os.fsencode(f"gitdir: {os.path.relpath(folder, mirror.path)}\n")}
