"""move_file and delete_file. Both act on a link itself, never on what it points to."""

from agentguard.base.display import count
from agentguard.core.call.context import Context, Reply
from agentguard.core.files import Entry, Node, View, is_dir, join, path_fault
from agentguard.errors import Denied, Failed, Invalid
from agentguard.tools import seen
from agentguard.tools.editing import writer
from agentguard.tools.paths import as_on_disk, existing, label, not_a_file


def _target(view: View, request: str, verb: str) -> tuple[str, Node]:
    path, node = existing(view, request, follow=False)
    if not path:
        raise Invalid("invalid_arguments", f"the workspace itself cannot be {verb}", "name a path inside it.")
    if node.type == "other":
        raise not_a_file(path, node)
    return path, node


def _contents(view: View, path: str, node: Node) -> dict[str, Entry]:
    """`path` and all beneath it, each folder before what it holds."""
    paths = [path, *(inner for inner, _ in view.walk(path))] if is_dir(node) else [path]
    return {inner: entry for inner in paths if (entry := view.entry(inner))}


@writer
def move_file(context: Context, source: str, destination: str) -> Reply:
    """Move or rename a file or folder. `destination` is its whole new path, which must not exist."""
    view = context.view
    old, node = _target(view, source, "moved")
    new = view.resolve(as_on_disk(view, destination), follow=False)
    there = view.stat(new)
    if f"{new}/".startswith(f"{old}/"):
        hint = "name another path."
        raise Invalid("invalid_arguments", f"{label(old)} cannot be moved to or into itself", hint)
    inside = f"to move into it, give the whole path: {label(join(new, old.rpartition('/')[2]))}"
    if there:
        hint = inside if is_dir(there) else "delete it first."
        raise Failed("already_exists", f"{label(new)} already exists", hint)
    if destination.endswith("/") and not is_dir(node):
        raise Invalid("invalid_arguments", f"{label(destination)} names a folder", inside)
    contents = _contents(view, old, node)
    for path, entry in contents.items():
        if entry.type == "other":
            raise Failed("not_a_file", f"{label(path)} is a special file", "move what is beside it instead.")
        if fault := path_fault(new + path[len(old) :]):
            hint = "use a shorter destination."
            raise Invalid("invalid_arguments", f"a path in {label(new)} {fault}", hint)
    if not view.remove(old):
        message = f"{label(old)} holds files that the policy hides, so it cannot be moved"
        raise Denied("hidden_path", message, "move the files that you can see, one by one.")
    for path, entry in contents.items():
        view.put(new + path[len(old) :], entry)
    moves = {path: (entry.hash, new + path[len(old) :]) for path, entry in contents.items() if entry.hash}
    seen.note_removed(context, moves)
    summary = f"Move of {label(old)} to {label(new)}: {count(len(moves), 'file')}."
    return Reply(summary, None, {"source": old, "destination": new, "files": len(moves)})


@writer
def delete_file(context: Context, path: str, recursive: bool = False) -> Reply:
    """Delete a file or an empty folder. With `recursive`, a folder and all in it."""
    view = context.view
    path, node = _target(view, path, "deleted")
    if is_dir(node) and not recursive and view.names(path):
        hint = "set recursive to delete all in it."
        raise Failed("not_empty", f"the folder {label(path)} is not empty", hint)
    versions = {inner: entry.hash for inner, entry in _contents(view, path, node).items() if entry.hash}
    whole = view.remove(path)
    if not view.edits:
        raise Denied("hidden_path", f"{label(path)} holds only hidden or special files", "leave it in place.")
    seen.note_removed(context, {inner: (version, None) for inner, version in versions.items()})
    summary = f"Deletion of {label(path)}: {count(len(versions), 'file')}."
    if not whole:
        summary += " The folder itself stays, for the hidden or special files in it."
    return Reply(summary, None, {"path": path, "files": len(versions)})
