"""Check a log's chain and evidence, and name the first line that does not hold."""

import os
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import BinaryIO, NoReturn

import msgspec

from agentguard.base.display import count, visible_line
from agentguard.core.log import chain, evidence, read
from agentguard.core.log.chain import Event, Head
from agentguard.errors import Invalid

_HASH_LENGTH = len(b',"hash":""}\n') + 64
_MOST_NOTES = 20


class Verdict(msgspec.Struct, frozen=True):
    """`fault` is None for an intact log. `head` is the last event that holds."""

    events: int
    head: Head
    notes: list[str]
    fault: str | None = None
    file: str = ""
    line: int = 0
    absent: str = ""  # what the checkpoint covers, and was not there to be checked

    def __str__(self) -> str:
        if self.fault is None:
            return f"ok: {count(self.events, 'event')}, chain intact"
        return visible_line(f"broken: {self.file}, line {self.line}: {self.fault}")


class _Broken(Exception):
    pass


def parse_head(text: str) -> Head:
    match = re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip().lstrip("\ufeff").lower())
    if not match:
        hint = "give the whole of what `agentguard audit head` printed: a number, a colon and 64 hex digits."
        raise Invalid("invalid_arguments", f"{text[:100]!r} is not a checkpoint", hint)
    return Head(int(match[1]), match[2])


def verify(path: str, checkpoint: Head | None = None, progress: read.Progress | None = None) -> Verdict:
    """`path` is a log's folder, or one file, which may be a copy without its evidence."""
    if os.path.exists(path) and not os.path.isdir(path):
        folder = os.path.dirname(path)
        has_evidence = os.path.isdir(os.path.join(folder, evidence.FOLDER))
        walk = _Verifier(folder if has_evidence else None, checkpoint)
        with open(path, "rb") as file:
            return walk.over([file], progress)
    return _Verifier(path, checkpoint).over(read.files(path), progress)


class _Verifier:
    def __init__(self, folder: str | None, checkpoint: Head | None) -> None:
        self.folder = folder
        self.checkpoint = checkpoint or Head()
        self.seq, self.hash = 0, Head().hash.encode()
        self.events = self.line = self.unchecked = 0
        self.file = chain.CURRENT
        self.torn: list[bytes] = []  # lines that await their `log_torn` event
        self.notes: list[str] = []
        self.absent = ""

    def over(self, files: Iterable[BinaryIO], progress: read.Progress | None) -> Verdict:
        fault = None
        try:
            for file in files:
                self._file(file, progress)
            self._end()
        except _Broken as broken:
            fault = str(broken)
        notes = self.notes[:_MOST_NOTES]
        if len(self.notes) > _MOST_NOTES:
            notes.append(f"and {len(self.notes) - _MOST_NOTES:,} more notes")
        head = Head(self.seq, self.hash.decode())
        return Verdict(self.events, head, notes, fault, self.file, self.line, self.absent)

    def _file(self, file: BinaryIO, progress: read.Progress | None) -> None:
        if self.torn:
            raise _Broken("the file ends in the middle of a line, and another file follows")
        self.file, self.line = os.path.basename(file.name), 0
        crlf = False
        for lines in read.batches(file, progress):
            if self.line == 0:
                crlf = all(line.endswith(b"\r\n") for line in lines[:2] if line.endswith(b"\n"))
                if crlf and lines[0].endswith(b"\n"):
                    self.notes.append(f"{self.file} gained CRLF line ends, which are ignored")
                if lines[0].startswith(chain.BOM):
                    self.notes.append(f"{self.file} gained a byte order mark (BOM), which is ignored")
                    lines[0] = lines[0].removeprefix(chain.BOM)
            self._lines([line.replace(b"\r\n", b"\n") for line in lines] if crlf else lines)

    def _lines(self, lines: list[bytes]) -> None:
        """The hot loop: a line that holds is never parsed."""
        for line in lines:
            self.line += 1
            digest = sha256(line[:-_HASH_LENGTH]).hexdigest().encode()
            start = b'{"v":%d,"seq":%d,' % (chain.VERSION, self.seq + 1)
            end = b',"prev":"%b","hash":"%b"}\n' % (self.hash, digest)
            follows_on = line.startswith(start) and line.endswith(end)
            if not follows_on and not self._accounts_for(line, digest):
                continue
            if self.torn or b'"evidence":{' in line or b'"log_torn"' in line:
                self._references(_parse(line))
            if self.seq + 1 == self.checkpoint.seq and digest.decode() != self.checkpoint.hash:
                raise _Broken("its hash is not the checkpoint's: the chain was rewritten here or earlier")
            self.seq += 1
            self.events += 1
            self.hash = digest

    def _accounts_for(self, line: bytes, digest: bytes) -> bool:
        """A line that does not follow on. True if it may begin the chain, False if it is torn."""
        # With no event before it, only its start tells a torn line from a file that is no log.
        if _is_torn(line) and (self.events or self.torn or line[:1] in b"{\0"):
            self.torn.append(line)
            if len(self.torn) > 100:
                raise _Broken("too many torn lines in a row to come from crashes")
            return False
        start, end = chain.START.match(line), chain.END.fullmatch(line[-chain.END_LENGTH - 1 : -1])
        if line.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise _Broken("the file was converted to UTF-16; convert it back to UTF-8 and verify that")
        if line.endswith(b"\r\n"):
            raise _Broken("it ends in CRLF, unlike other lines")
        if not start or not end:
            raise _Broken("it is not an event: it was edited, cut or inserted")
        version, seq = int(start["v"]), int(start["seq"])
        if end["hash"] != digest:
            other_cause = "" if version == chain.VERSION else f", or {chain.unknown_version(version)}"
            raise _Broken(f"it does not match its hash: it was edited{other_cause}")
        if version != chain.VERSION:
            raise _Broken(f"{chain.unknown_version(version)}; upgrade agentguard to verify it")
        if self.events == 0 and seq > 1 and _parse(line).get("event") == "log_rotated":
            if 0 < self.checkpoint.seq < seq:
                raise _Broken(f"the log starts at event {seq}, after the checkpoint's {self.checkpoint.seq}")
            self.notes.append(f"the log starts at event {seq}: the files before {self.file} were not checked")
            self.seq, self.absent = seq - 1, f"the events before {seq}"
            return True
        if self.torn:
            self._blame_torn()
        if seq != self.seq + 1:
            cause = "lines were removed or reordered" if seq > self.seq else "it was inserted or moved"
            raise _Broken(f"it holds event {seq} where event {self.seq + 1} belongs: {cause}")
        raise _Broken("its `prev` is not the hash of the event before: one of the two was replaced")

    def _blame_torn(self) -> NoReturn:
        self.line -= len(self.torn)
        raise _Broken("it looks torn, but no event records these bytes: it was edited or inserted")

    def _references(self, event: Event) -> None:
        """What a line vouches for besides itself: torn bytes before it, and evidence."""
        recorded = event.get("sha256") if event.get("event") == "log_torn" else None
        if self.torn:
            if recorded != sha256(b"".join(self.torn)).hexdigest():
                self._blame_torn()
            first = self.line - len(self.torn)
            self.notes.append(f"{self.file}, line {first}: torn by a crash, as event {self.seq + 1} records")
            self.torn = []
        elif recorded:
            raise _Broken("the torn line that it records was removed")
        moved = event.get("evidence")
        for field, name in moved.items() if isinstance(moved, dict) else ():
            if self.folder is None:
                self.unchecked += 1
                if self.seq < self.checkpoint.seq:
                    self.absent = self.absent or "their evidence files"
            elif why := evidence.fault(self.folder, name):
                raise _Broken(f"the evidence of its `{field}` ({evidence.FOLDER}/{name}.json): {why}")

    def _end(self) -> None:
        first_torn = self.line + 1 - len(self.torn)
        if self.seq < self.checkpoint.seq:
            self.line = first_torn
            ends = f"the log ends at event {self.seq}"
            raise _Broken(f"{ends}, before the checkpoint's {self.checkpoint.seq}: its tail was cut")
        if self.torn:
            where = f"{self.file}, line {first_torn}"
            self.notes.append(f"{where}: torn by a crash, or being written now; it is not counted")
        if self.unchecked:
            files = count(self.unchecked, "evidence file")
            self.notes.append(f"{files} not checked: there is no evidence folder here")


def _is_torn(line: bytes) -> bool:
    """A crash leaves the start of a line, never a whole line with something else in place of its end."""
    if line.endswith(chain.TORN):
        return True
    whole = chain.END.fullmatch(line[-chain.END_LENGTH - 1 : -1]) and line[-1] not in b"\0" + chain.TORN[:1]
    return not line.endswith(b"\n") and not whole and len(line) < read.LONGEST_LINE


def _parse(line: bytes) -> Event:
    try:
        event: Event = chain.decode(line)
    except ValueError:
        raise _Broken("it is not JSON") from None
    return event
