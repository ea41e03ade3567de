"""A client's changes as they were shown to a reviewer, by digest, for as long as the plan has not moved.

The client writes on meanwhile. A decision takes only what was shown, and the rest stays the client's own.
"""

from agentguard.core.files import Entry
from agentguard.core.live.basis import Basis
from agentguard.core.wrap.reading import Reading

_MOST, _MOST_PATHS, _MOST_BYTES = 2000, 200_000, 512 << 20  # in all of them; the newest always stays


class Shown:
    def __init__(self, basis: Basis) -> None:
        self._basis = basis  # which keeps their content stored
        self._readings: dict[str, Reading] = {}
        self._first_bytes = 0  # that were kept with the first of them
        self._glance: str | None = None  # the digest of the newest, if no reviewer has seen that

    def add(self, digest: str, reading: Reading, *, is_glance: bool) -> None:
        """A glance lasts only until the next reading, so that polling never crowds a review out."""
        self._basis.keep(_entries(reading))
        was_reviewed = digest in self._readings and digest != self._glance
        replaced = digest, self._glance
        self._drop([it for it, old in self._readings.items() if it in replaced or old.base != reading.base])
        self._glance = digest if is_glance and not was_reviewed else None
        if not self._readings:
            self._first_bytes = self._basis.kept_bytes
        self._readings[digest] = reading
        while len(self._readings) > 1 and self._is_too_much():
            self._drop([next(iter(self._readings))])

    def find(self, digest: str, base: str) -> Reading | None:
        named = (it for whole, it in self._readings.items() if whole.startswith(digest.lower()))
        return next((reading for reading in named if reading.base == base), None)

    def newest(self, base: str) -> Reading | None:
        self._glance = None
        return self.find(next(reversed(self._readings), "none"), base)

    def clear(self) -> None:
        self._drop(list(self._readings))

    def _drop(self, digests: list[str]) -> None:
        for digest in digests:
            self._basis.release(_entries(self._readings.pop(digest)))

    def _is_too_much(self) -> bool:
        paths = sum(len(reading.draft.edits) for reading in self._readings.values())
        size = self._basis.kept_bytes - self._first_bytes
        return len(self._readings) > _MOST or paths > _MOST_PATHS or size > _MOST_BYTES


def _entries(reading: Reading) -> list[Entry | None]:
    return [
        *(side for edit in reading.draft.edits.values() for side in (edit.old, edit.new)),
        *reading.basis.values(),
        *reading.built_on.values(),
    ]
