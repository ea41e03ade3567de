"""Which of the files that a command wrote may be a build's products. plan/mtimes.py says why that matters."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence

from agentguard.core import git
from agentguard.core.backend import Effect, Span
from agentguard.core.files import Change, Draft, Entry, Ignored, View
from agentguard.core.files.entries import Built
from agentguard.core.files.recent import is_passed_over

# What a compiler reads. `make format` rewrites these too, while a generator says so at the top of its own.
_CODE = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|hxx|m|mm|s|S|cu|f|f90|rs|go|java|tsx|(?<!\.d\.)ts)$")
_GENERATED = re.compile(rb"generated|do not (edit|modify)|made by GNU Bison", re.IGNORECASE)
_HEADER_BYTES = 1024
_LONG_AGO = 315619200 * 10**9  # in 1980, before which zip takes no file


class Products:
    """`view` is the plan's, before the command."""

    def __init__(self, view: View, builds: Sequence[Span]) -> None:
        self._view, self._builds = view, builds
        self._is_ignored = Ignored(view)

    def mark(self, draft: Draft, *, was_killed: bool) -> None:
        """Those of a command that was killed may be half written, so no build must find them up to date."""
        for path, edit in draft.edits.items():
            if not (edit.is_folder or git.role_of(edit)):
                built = self._verdict(edit)
                is_in_doubt = was_killed and built and edit.new and not is_passed_over(path)
                draft.edits[path] = edit._replace(
                    built=built, mtime_ns=_LONG_AGO if is_in_doubt else edit.mtime_ns
                )

    def edited_sources(self, changes: Iterable[Change]) -> list[Change]:
        """With the present time. Should the plan not take one, scratch may still be built from it."""
        now = time.time_ns()
        edits = (it for it in changes if it.old and it.new and not (it.is_folder or git.role_of(it)))
        return [it._replace(mtime_ns=now) for it in edits if not self._verdict(it)]

    def touched(self, unchanged: Mapping[str, Effect]) -> list[Change]:
        """Of files with their old content, those whose new time a later build must find.

        An install rewrites thousands in this way, and no build goes by those.
        """
        found = []
        for path, (entry, mtime_ns) in unchanged.items():
            node = None if is_passed_over(path) or git.role(path, False) else self._view.stat(path)
            if node and node.type == "file" and node.mtime_ns < mtime_ns:
                change = Change(path, entry, entry, mtime_ns)
                found.append(change._replace(built=self._verdict(change)))
        return found

    def _verdict(self, change: Change) -> Built:
        path, earlier = change.path, self._view.change(change.path)
        if earlier and earlier.new and not earlier.built:  # `make format` leaves a source a source
            return ""
        if is_passed_over(path):
            return "maybe"
        if change.new and any(start < change.mtime_ns <= end for start, end in self._builds):
            is_edit = change.old and not self._is_ignored(path) and self._is_code(path, change.new)
            return "" if is_edit else "surely"
        # A removal has no time, so `make clean` is told by what it removes.
        is_cleaned = not change.new and (
            earlier or (self._builds and not git.tracks(self._view, path, False))
        )
        is_output = self._is_ignored(path) and not (change.new and self._is_code(path, change.new))
        return "maybe" if is_cleaned or is_output else ""

    def _is_code(self, path: str, entry: Entry) -> bool:
        if entry.type != "file" or not _CODE.search(path):
            return False
        return not _GENERATED.search(self._view.blobs.part(entry.hash, min(entry.size, _HEADER_BYTES), 0))
