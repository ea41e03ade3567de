"""A plan's paths, on the folders that hold them: the workspace's own, or a run's mounts of them."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import BinaryIO

from agentguard.core.files.blobs import Blobs
from agentguard.core.files.entries import Entry, Node, Type
from agentguard.core.files.root import Root


class Disk(ABC):
    """Its methods see the disk as it is, hidden paths included, and follow no link."""

    blobs: Blobs

    @abstractmethod
    def split(self, path: str) -> tuple[Root, str]:
        """The folder that holds the path, and the path within that."""

    def stat(self, path: str) -> Node | None:
        root, inner = self.split(path)
        return root.stat(inner)

    def entry(self, path: str, *, keep: bool = False) -> Entry | None:
        root, inner = self.split(path)
        return root.entry(inner, self.blobs if keep else None)

    def names(self, folder: str) -> dict[str, Type]:
        root, inner = self.split(folder)
        return root.names(inner)

    def readlink(self, path: str) -> str:
        root, inner = self.split(path)
        return root.readlink(inner)

    def file(self, path: str) -> BinaryIO:
        root, inner = self.split(path)
        return root.file(inner)

    def open(self, path: str, flags: int) -> int:
        root, inner = self.split(path)
        return root.open(inner, flags)

    def parent(self, path: str) -> AbstractContextManager[tuple[int, str]]:
        root, inner = self.split(path)
        return root.parent(inner)
