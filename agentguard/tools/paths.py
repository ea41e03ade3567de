"""Finding what a tool's path names, or saying why it will not do."""

import contextlib

from agentguard.base.display import visible_line
from agentguard.core import git
from agentguard.core.files import Node, View, is_dir, join
from agentguard.errors import Failed, Invalid

_NOUNS = {"dir": "a folder", "link": "a link", "other": "a special file"}
_MOST_COMPARED = 5000


def label(path: str) -> str:
    return visible_line(path) or "."


def as_on_disk(view: View, request: str) -> str:
    """A name that is not there stands for the one that differs from it only in Unicode's normal form."""
    if request.isascii():
        return request
    from unicodedata import normalize

    found = "."
    for name in view.resolve(request, follow=False).split("/"):
        folder = view.resolve(found)
        if is_dir(view.stat(folder)) and not view.stat(join(folder, name)):
            twins = [
                other for other in view.names(folder) if normalize("NFC", other) == normalize("NFC", name)
            ]
            if len(twins) > 1:
                message = f"{label(join(folder, name))} could mean {len(twins)} names that look the same"
                raise Invalid("invalid_arguments", message, "copy the name from list_files.")
            name = twins[0] if twins else name
        found = join(found, name)
    return found


def for_reading(view: View, request: str) -> tuple[View, str]:
    """The plan's view or a readable folder's, as the agent may see it, and the request as that takes it."""
    found, path = view.locate(request)
    return git.disguised(found, path), request if found is view else f"./{path}"


def existing(view: View, request: str, *, follow: bool = True) -> tuple[str, Node]:
    path = view.resolve(as_on_disk(view, request), follow=follow)
    if node := view.stat(path):
        return path, node
    change = view.change(path)
    if change and change.old:
        raise Failed("not_found", f"{label(path)} is deleted in the plan", "discard_changes brings it back.")
    near, name = _near(git.disguised(view, path), path), view.workspace.name
    hint = f"did you mean {label(name(near))}?" if near else "list_files shows what there is."
    raise Failed("not_found", f"{label(name(path))} does not exist", hint)


def existing_file(view: View, request: str) -> tuple[str, Node]:
    path, node = existing(view, request)
    if node.type != "file":
        raise not_a_file(view.workspace.name(path), node)
    return path, node


def not_a_file(path: str, node: Node) -> Failed:
    hint = "name a file in it; list_files shows them." if is_dir(node) else "name a regular file."
    return Failed("not_a_file", f"{label(path)} is {_NOUNS[node.type]}", hint)


def _near(view: View, path: str) -> str | None:
    """An existing path whose every name is close to that of `path`."""
    import difflib
    import unicodedata

    def plain(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold()

    found = ""
    with contextlib.suppress(OSError):
        for name in path.split("/"):
            names = view.names(found)
            if name not in names:
                known = {plain(other): other for other in sorted(names)[:_MOST_COMPARED]}
                close = difflib.get_close_matches(plain(name), known, 1, 0.65)
                if not close:
                    return None
                name = known[close[0]]
            found = join(found, name)
        return found
    return None
