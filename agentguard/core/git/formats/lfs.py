"""Git LFS: a commit holds a pointer, and `lfs/objects` the content, named by its SHA-256."""

import re

from agentguard.core.files import View
from agentguard.core.git.formats.index import BadData

_POINTER = re.compile(rb"version https://[^\n]*\n(?:ext-[^\n]*\n)*oid sha256:([0-9a-f]{64})\nsize ")


def is_stored(name: str) -> bool:
    """Whether this name in a git folder belongs to the store."""
    return name.partition("/")[0] == "lfs"


def pointer(digest: str, size: int) -> bytes:
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n".encode()


def pointed_to(content: bytes) -> str:
    """The digest in a pointer. Empty for any other content."""
    found = _POINTER.match(content)
    return found[1].decode() if found else ""


def name_of(digest: str) -> str:
    """Within the git folder."""
    return f"lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}"


def verify(view: View, path: str) -> None:
    entry = view.entry(path)
    digest = entry.hash if entry else ""
    if not path.endswith(f"/{digest[:2]}/{digest[2:4]}/{digest}"):
        raise BadData(f"the Git LFS object {path} is damaged or forged")
