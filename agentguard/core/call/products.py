"""Which of the files that a command wrote may be a build's products. plan/mtimes.py says why that matters."""

from collections.abc import Mapping, Sequence

from agentguard.core import git
from agentguard.core.backend import Effect, Span
from agentguard.core.files import Change, Draft, Ignored, View
from agentguard.core.files.entries import Built
from agentguard.core.files.recent import is_passed_over


class Products:
    """`view` is the plan's, before the command."""

    def __init__(self, view: View, builds: Sequence[Span]) -> None:
        self._view, self._builds = view, builds
        self._is_ignored = Ignored(view)

    def mark(self, draft: Draft) -> None:
        for path, edit in draft.edits.items():
            if not (edit.is_folder or git.role_of(edit)):
                draft.edits[path] = edit._replace(built=self._verdict(edit))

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
            return "surely"
        # A removal has no time, so `make clean` is told by what it removes.
        is_cleaned = not change.new and (
            earlier or (self._builds and not git.tracks(self._view, path, False))
        )
        return "maybe" if is_cleaned or self._is_ignored(path) else ""
