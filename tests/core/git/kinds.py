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


_ALL = plain, worktree, submodule, subfolder, shallow, partial, sparse, lfs, reftable, reftable_worktree
KINDS = {kind.__name__: kind for kind in _ALL}
NEED_CURRENT_GIT = ("reftable", "reftable_worktree")
