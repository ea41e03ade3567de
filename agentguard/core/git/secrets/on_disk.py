"""Where one repository's data lies on disk, and stamps that differ once it has changed."""

import hashlib
import os

from agentguard.core.files import join
from agentguard.core.git import alternates
from agentguard.core.git.repository import Repository, plan_path
from agentguard.core.git.secrets.folders import Watch, stamp
from agentguard.core.git.secrets.stores import FAN_OUT, names_in


class OnDisk:
    """`git_folders` are the repository's own and those of its linked worktrees."""

    def __init__(
        self, watch: Watch, repository: Repository, git_folders: list[str], hidden_files: list[str]
    ) -> None:
        self.watch, self.workspace, self.repository = watch, watch.workspace, repository
        self.git_folders, self.hidden_files = git_folders, hidden_files
        self.common = os.path.join(self.workspace.path, repository.common)
        linked = plan_path(
            self.workspace, os.path.realpath(f"{self.common}/objects")
        )  # as `repo` lays them out
        self.own_store = linked or join(repository.common, "objects")
        borrowed = filter(self.workspace.commands_may_read, alternates.stores_of(self.common))
        self.stores = [os.path.join(self.workspace.path, self.own_store), *borrowed]
        # A verdict on a name rests on all of these.
        self.file = f"{self.workspace.state}/git/{digest(self.workspace.hiding.key, repository)}"

    def store_stamps(self) -> dict[str, str]:
        """By absolute path: each folder of loose objects, and each pack's index."""
        stamps: dict[str, str] = {}
        for store in self.stores:
            inside = plan_path(self.workspace, store)
            folders = [name for name in self._names(store, inside) if FAN_OUT.fullmatch(name)]
            for name in folders:
                self.watch.add(f"{inside}/{name}" if inside else None)
            packs = self._names(f"{store}/pack", inside and f"{inside}/pack")
            parts = [*folders, "pack", *(f"pack/{name}" for name in packs if name.endswith(".idx"))]
            stamps |= {f"{store}/{part}": stamp(f"{store}/{part}") for part in parts}
            stamps[store] = stamp(store)
        return stamps

    def _names(self, absolute: str, inside: str | None) -> list[str]:
        self.watch.add(inside)
        return names_in(absolute)

    def other_stamps(self) -> list[object]:
        """Of the indexes, the refs and the hidden files. Git changes its own by renaming."""
        folders = [*self.git_folders, join(self.repository.common, "reftable")]
        self.watch.add(f"{self.own_store}/info")
        for folder in folders:
            self.watch.add(folder)
        folders += self.watch.folders_under(join(self.repository.common, "refs"))
        paths = [os.path.join(self.workspace.path, path) for path in (*folders, *self.hidden_files)]
        return [(path, stamp(path)) for path in (*paths, f"{self.workspace.state}/written.json")]


def digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
