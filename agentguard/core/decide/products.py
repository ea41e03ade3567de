"""The products that go with a source which the person rejects or edits."""

from collections.abc import Iterable, Sequence
from functools import cache

from agentguard.core import git
from agentguard.core.files import Change, Entry, Ignored, View, parents
from agentguard.core.files.recent import is_passed_over
from agentguard.core.plan.version import files_among

_LARGEST = 8_000_000  # bytes of a file that is searched
_SHORTEST_LINE = 8  # a shorter one is in many files by chance


def built_from(view: View, rejected: Iterable[Change], left: Sequence[Change] = ()) -> set[str]:
    """Those that may hold what these changes lose, and that the review would not show.

    `left` is what stays of their files. Packages are no products.
    """
    sources = [it for it in rejected if not (it.built or it.is_folder or git.role_of(it))]
    if not sources:
        return set()
    is_ignored = Ignored(view)
    is_venv = cache(lambda folder: view.stat(f"{folder}/pyvenv.cfg"))
    products = {it.path for it in view.staged.values() if it.built == "surely" and not it.installed}
    unseen = {*filter(is_ignored, products), *_folded_copies(view, sources, left)}
    return {it for it in unseen if not (any(map(is_venv, parents(it))) or git.tracks(view, it, False))}


def _folded_copies(view: View, sources: list[Change], left: Sequence[Change]) -> list[str]:
    """What no known build tool wrote may be a result that is worth keeping, so its lines decide."""
    from agentguard.core.review.folds import folds

    found = folds(view, files_among(view.staged.values()))
    folded = {it.path: it for fold in found if not fold.is_install for it in fold.changes}
    if not (candidates := [it for it in folded.values() if not is_passed_over(it.path)]):
        return []
    kept, gone = {it.path: it.new for it in left}, set[bytes]()
    for it in sources:
        if it.path not in folded:
            gone |= _lines(view, it.new) - _lines(view, it.old) - _lines(view, kept.get(it.path))
    return [it.path for it in candidates if gone and not gone.isdisjoint(_lines(view, it.new))]


def _lines(view: View, entry: Entry | None) -> set[bytes]:
    if entry is None or entry.type != "file" or entry.size > _LARGEST:
        return set()
    lines = map(bytes.strip, view.blobs.read(entry.hash).splitlines())
    return {line for line in lines if len(line) >= _SHORTEST_LINE}
