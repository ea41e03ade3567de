"""Run on another machine, by any transport: send the mirror by difference, run, and bring back what changed.

What comes back is never unpacked on this machine. Names are checked by `listing`, contents go straight
into the store by hash, and the guard judges the effects like any others.
"""

import hashlib
import itertools
import os
import socket
import stat
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress

from msgspec import Struct

from agentguard.base import storage
from agentguard.core.files import FOLDER_BITS, MAX_DEPTH, Entry, Node, is_dir, join
from agentguard.core.plan.mtimes import in_order
from agentguard.errors import Failed
from agentguard.sandbox import shell
from agentguard.sandbox.effects.capture import Captured, Listed, compare, effects_of, is_folder, with_effects
from agentguard.sandbox.effects.mtimes import past_bytecode
from agentguard.sandbox.mirror import Mirror
from agentguard.sandbox.mirror.index import staged_source
from agentguard.sandbox.protocol import Job, Outcome
from agentguard.sandbox.remote import listing
from agentguard.sandbox.remote.connection import Cancelled, Connection

PROBE = "find . -maxdepth 0 -printf '' && tar --warning=none --version"  # succeeds with GNU's only
_CHUNK = 1 << 16
_INDEX_VERSION = 3
_UNPACK = "tar -xpf - --no-same-owner --delay-directory-restore --warning=no-timestamp"
# After printing, so that the true mode is listed and we can still get at what it guards.
_UNLOCK = r"\( -type d ! -perm -700 -exec chmod u+rwx {} \; -o -type f ! -perm -400 -exec chmod u+r {} \; \)"
# In the same tick of the file system's clock, a write would leave a ctime as it is.
_TICK = 'touch tick; until touch tock && [ "$(find tock -newer tick)" ]; do sleep 0.01; done'
# Where the account may make one, a PID namespace also ends descendants that left the process group.
_UNSHARE = "unshare --map-current-user --pid --mount-proc --kill-child"

Listing = dict[str, Listed]


class _Sent(Struct):
    machine: str
    paths: dict[str, list[str]]
    time_ns: int = 0  # of the last push, by our clock


def run(job: Job, connect: Callable[[Job], AbstractContextManager[Connection]]) -> Outcome:
    mirror = Mirror(job)
    # A linked worktree names its git folder by a path of this machine.
    is_linked = mirror.git_path and not job.view.workspace.enclosing_git
    mirror.sync({".git": os.fsencode(mirror.git_pointer())} if is_linked else {})
    try:
        with connect(job) as connection:
            try:
                return _Remote(job, mirror, connection).run()
            except ValueError as error:
                raise connection.failure("make sense of its answer", str(error).encode()) from None
    except Cancelled:
        return Outcome(137, b"", b"", stopped="cancelled")


class _Remote:
    """One job's dealings with the remote copy. Paths are the view's, except on the wire."""

    def __init__(self, job: Job, mirror: Mirror, connection: Connection) -> None:
        self._job, self._mirror, self._connection = job, mirror, connection
        identity = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {job.folder}")).hexdigest()[:16]
        self._folder = shell.quote(os.path.join(".", connection.route.folder, identity))
        self._places = " ".join(map(shell.quote, mirror.places.values()))
        # One level more than a plan can hold, so that the guard can name what it leaves out.
        self._find = f"find {self._places} -maxdepth {MAX_DEPTH + 2} {listing.PRINT}"
        self._index = os.path.join(job.folder, "remote")
        self._sent: dict[str, list[str]] = {}  # path -> [its version in the view, its signature there]
        self._time_ns = time.time_ns()

    def run(self) -> Outcome:
        before = self._push()
        there = self._connection.route.argv
        feeder = there(f"cd {self._folder} && cat >input")
        outcome = shell.converse(self._job, there(self._launch()), self._script(), feeder=feeder)
        self._connection.cancel = None  # from here on, it would only cost what the command has changed
        ended = outcome if outcome.stopped else self._conclude(outcome)
        return ended if self._job.script.read_only else with_effects(ended, lambda: self._pull(before))

    def _conclude(self, outcome: Outcome) -> Outcome:
        status = b""
        with suppress(Failed):
            status = b"".join(
                itertools.islice(
                    self._ask("read the exit status", f"head -c {shell.STATUS_BYTES} status"), 16
                )
            )
        ended = shell.conclude(outcome, status)
        if ended is None:
            doing = "see the command to its end: the connection dropped"
            raise self._connection.failure(doing, outcome.stderr)
        return ended

    def _ask(self, doing: str, command: str, content: Iterable[bytes] = ()) -> Iterator[bytes]:
        return self._connection.run(doing, f"cd {self._folder} && {command}", content)

    def _launch(self) -> str:
        start = f"if {_UNSHARE} true 2>/dev/null; then {_UNSHARE} sh; else sh; fi"
        return f"trap : {shell.SIGNALS}; cd {self._folder} && {start}; kill -s KILL 0"

    def _script(self) -> str:
        project = shell.quote(self._mirror.place(""))
        start = "folder=$(pwd -P)\n"
        if self._job.view.workspace.enclosing_git:
            pointer, top = shell.quote(self._mirror.git_pointer()), shell.quote(self._mirror.top)
            start += f"rm -rf {top}/.git; printf %s {pointer} >{top}/.git\n"
        start += f"cd {project} || exit 126\n"
        workspace = self._job.view.workspace.path
        places = {root or workspace: place for root, place in self._mirror.places.items()}
        return shell.supervised(
            self._job, start + shell.with_git(self._job, {}, '"$folder"', places), "status", stdin="input"
        )

    def _names(self, paths: Iterable[str]) -> Iterator[bytes]:
        return (os.fsencode(self._mirror.place(path)) + b"\0" for path in paths)

    def _parse(self, output: Iterable[bytes]) -> Listing:
        found = listing.parse(output, self._mirror.places.values())
        in_view = {place: root for root, place in self._mirror.places.items()}
        for path in found:  # each comes after its folder
            folder, _, name = path.rpartition("/")
            if path not in in_view:
                in_view[path] = join(in_view[folder], name)
        return {in_view[path]: listed for path, listed in found.items()}

    def _push(self) -> Listing:
        """Make the remote copy equal the mirror, scratch apart. Returns what it then holds."""
        sent = self._take_index()
        held = self._survey(wipe=sent is None)
        self._sent = sent.paths if sent else {}
        staged = self._job.view.staged
        versions = {}
        for path, record in self._mirror.records.items():
            versions[path] = record.source if path in staged and record.source != "dir" else record.copy
        stale = {path for path in versions if not self._is_current(path, versions[path], held.get(path))}
        wanted = {path: version for path, version in versions.items() if path in stale}
        unwanted = []
        for path, now in held.items():
            if path in wanted:
                stays = is_dir(now.node) and is_folder(wanted[path])
            elif path in versions or path in self._mirror.places:
                stays = True
            else:
                stays = path not in self._sent and self._job.is_scratch(path, is_dir(now.node))
            if not stays:
                unwanted.append(path)
        if unwanted:
            _JoinedFiles(self._ask("remove old files", "xargs -0 rm -rf --", self._names(unwanted))).finish()
        command = f"{_UNPACK} && {_TICK} && {self._find} ! -readable -prune"
        archive = self._archive(wanted, held, self._later(wanted, held, sent.time_ns) if sent else {})
        after = self._parse(self._ask("send the files", command, archive))
        self._sent = {path: [versions[path], after[path].signature] for path in versions if path in after}
        self._save_index()
        return after

    def _is_current(self, path: str, version: str, now: Listed | None) -> bool:
        sent_version, signature = self._sent.get(path, ("", ""))
        if now is None or sent_version != version:
            return False
        if is_folder(version):  # the survey may have unlocked it
            return now.signature == version and now.node.mode & 0o700 == 0o700
        return now.signature == signature or self._job.is_scratch(path, is_dir(now.node))

    def _survey(self, wipe: bool) -> Listing:
        folder = self._folder
        steps = [f"{{ chmod -R u+rwX {folder} 2>/dev/null; rm -rf {folder}; }}"] if wipe else []
        steps += [f"umask 077 && mkdir -p {folder} && cd {folder} && rm -f status && mkdir -p {self._places}"]
        steps += ["rm -f input && mkfifo input"] if shell.input_of(self._job) is not None else []
        steps += [f"chmod g-s {self._places}", f"{self._find} {_UNLOCK}"]  # new folders would inherit that
        return self._parse(self._connection.run("list its files", " && ".join(steps)))

    def _later(self, paths: Iterable[str], held: Listing, last_push: int) -> dict[str, int]:
        """Times for what is new since the last push. The clock that dated the builds may be ahead of ours."""
        with self._mirror.tree() as tree:
            mtimes = {path: now.st_mtime_ns for path in paths if (now := tree.lstat(path))}
        built = max(now.node.ctime_ns for now in held.values())
        new = {path: mtime for path, mtime in mtimes.items() if mtime >= last_push}
        return {path: max(new[path], mtime) for path, mtime in in_order(new, built).items()}

    def _archive(self, paths: Iterable[str], held: Listing, later: Mapping[str, int]) -> Iterator[bytes]:
        with self._mirror.tree() as tree:
            for path in paths:
                if (now := tree.lstat(path)) is None:
                    continue
                header = tarfile.TarInfo(self._mirror.place(path))
                header.mode = now.st_mode & 0o777
                earlier = held[path].node.mtime_ns if path in held else 0
                mtime = past_bytecode(path, later.get(path, now.st_mtime_ns), earlier)
                header.pax_headers = {"mtime": f"{mtime // 10**9}.{mtime % 10**9:09}"}
                if stat.S_ISLNK(now.st_mode):
                    header.type, header.linkname = tarfile.SYMTYPE, os.readlink(self._mirror.locate(path))
                    yield header.tobuf()
                    continue
                tree.unlock(path, now.st_mode)
                if stat.S_ISDIR(now.st_mode):
                    header.type, header.mode = tarfile.DIRTYPE, now.st_mode & FOLDER_BITS
                    yield header.tobuf()
                    continue
                header.size = now.st_size
                yield header.tobuf()
                with tree.open(path) as file:
                    yield from iter(lambda: file.read(_CHUNK), b"")
                yield bytes(-now.st_size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _pull(self, before: Listing) -> Captured:
        os.unlink(self._index)  # so that a copy that cannot be read back is thrown out, not met again
        after = self._parse(self._ask("list its files", f"{self._find} {_UNLOCK}"))
        gone, changed = compare(self._job, {path: was.signature for path, was in before.items()}, after)
        # The far side's clock is not ours, and a time from it may be any number.
        mtimes = in_order({path: node.mtime_ns for path, node in changed.items()}, time.time_ns())
        changed = {path: node._replace(mtime_ns=mtimes[path]) for path, node in changed.items()}
        files = [path for path, node in changed.items() if node.type == "file"]
        fetched = self._ask("fetch the changes", "xargs -0 cat --", self._names(files)) if files else iter(())
        stream, blobs = _JoinedFiles(fetched), self._job.view.blobs

        def store(path: str, node: Node) -> Entry:
            if node.type == "link":
                return Entry("link", 0o777, *blobs.put_stream([after[path].target]))
            return Entry("file", node.mode, *blobs.put_stream(stream.take(node.size)))

        effects, special = effects_of(gone, changed, store)
        stream.finish()
        for path, (entry, mtime_ns) in effects.items():
            if entry:
                # Should the plan take it, this is its version in the view, and it need not be sent back.
                signature = after[path].signature
                version = signature if is_dir(entry) else staged_source(entry, mtime_ns)
                self._sent[path] = [version, signature]
        self._save_index()
        return effects, special

    def _take_index(self) -> _Sent | None:
        """It is away while the copy changes, so what a failure leaves half done is thrown out whole."""
        saved = storage.load_if_sound(self._index, _Sent, _INDEX_VERSION)
        storage.remove_tree(self._index)
        return saved if saved and saved.machine == self._connection.route.machine else None

    def _save_index(self) -> None:
        storage.save(
            self._index, _Sent(self._connection.route.machine, self._sent, self._time_ns), _INDEX_VERSION
        )


class _JoinedFiles:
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
