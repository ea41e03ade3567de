"""The kinds of repository that the differential test runs in. Each makes `ws` from `origin`."""

from tests.support import git


def _clone(origin, ws, *options):
    git(origin.parent, "clone", "-q", *options, origin.as_uri(), str(ws))


def plain(origin, ws):
    _clone(origin, ws)


def worktree(origin, ws, *options):
    outer = ws.with_name("outer")
    _clone(origin, outer, *options)
    git(outer, "switch", "-qc", "trunk")
    git(outer, "worktree", "add", "-q", str(ws), "main")


def submodule(origin, ws):
    git(ws.parent, "init", "-q")
    git(ws.parent, "-c", "protocol.file.allow=always", "submodule", "add", "-q", origin.as_uri(), ws.name)


def subfolder(origin, ws):
    _clone(origin, ws.parent)


def shallow(origin, ws):
    _clone(origin, ws, "--depth=2")


def partial(origin, ws):
    _clone(origin, ws, "--filter=blob:none")


def sparse(origin, ws):
    _clone(origin, ws)
    git(ws, "sparse-checkout", "set", "--cone", "--sparse-index", "src")


def sparse_partial(origin, ws):
    _clone(origin, ws, "--filter=blob:none", "--sparse")
    git(ws, "sparse-checkout", "set", "src")


def split_index(origin, ws):
    _clone(origin, ws, "--config=core.splitIndex=true")


def borrowing(origin, ws):
    git(origin.parent, "clone", "-q", "--shared", str(origin), str(ws))


def separate(origin, ws):
    _clone(origin, ws, f"--separate-git-dir={ws.with_name('store')}")
    git(ws, "config", "core.worktree", str(ws))


def inside_bare(origin, ws):
    _clone(origin, ws.parent, "--bare")
    git(ws.parent, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
    git(ws.parent, "worktree", "add", "-q", ws.name, "main")
    git(ws.parent, "worktree", "add", "-q", "other")


def maintained(origin, ws):
    _clone(origin, ws)
    for task in ("prefetch", "commit-graph", "incremental-repack"):
        git(ws, "maintenance", "run", f"--task={task}")


def lfs(origin, ws):
    _clone(origin, ws)
    git(ws, "lfs", "install", "--local")
    (ws / ".gitattributes").write_text("*.bin filter=lfs -text\n")
    git(ws, "add", "--renormalize", ".")
    git(ws, "add", ".gitattributes")
    git(ws, "commit", "-qm", "track")


def reftable(origin, ws):
    _clone(origin, ws, "--ref-format=reftable")


def reftable_worktree(origin, ws):
    worktree(origin, ws, "--ref-format=reftable")


_ALL = (
    *(plain, worktree, submodule, subfolder, shallow, partial, sparse, lfs, reftable, reftable_worktree),
    *(sparse_partial, split_index, borrowing, separate, inside_bare, maintained),
)
KINDS = {kind.__name__: kind for kind in _ALL}
NEED_CURRENT_GIT = ("reftable", "reftable_worktree")
