"""The paths that no change may touch. Checked when a change is staged, and again when it is applied."""

from collections.abc import Sequence

from msgspec import Struct

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.files import Area, Change, Entry, hidden_error, is_dir
from agentguard.core.policy.layers import LayeredRules
from agentguard.core.policy.model import Layer
from agentguard.errors import Denied


def protected_error(path: str, why: str, hint: str) -> Denied:
    return Denied("protected_path", f"{visible_line(path)} is protected: {why}", hint)


def _on_the_way(rules: LayeredRules, folder: str) -> bool:
    return rules.matches(folder, True) or rules.leads_to(folder)


class ProtectedPaths(Struct, frozen=True):
    hidden: tuple[str, ...]
    protected: tuple[str, ...]
    own: tuple[str, ...]  # the guard's files in the workspace: policies and the code of custom tools


class Protections:
    def __init__(self, paths: ProtectedPaths, fold: bool, layers: Sequence[Layer] = ()) -> None:
        self.paths = paths
        self._hidden = LayeredRules("hidden", paths.hidden, layers, fold)
        self._protected = LayeredRules("protected", paths.protected, layers, fold)
        self._fold = fold
        self._own = [path.casefold() if fold else path for path in paths.own]

    def covers(self, path: str) -> bool:
        """Whether a file at this path is protected."""
        error = self.refusal(Change(path, None, Entry("file", 0o644)))
        return error is not None and error.code == "protected_path"

    def refusal(self, change: Change) -> Denied | None:
        path = change.path
        if git.role_of(change) == "protected" and not git.is_setup(change):
            why = "git would run or follow what it holds"
            return protected_error(path, why, "ask the person to change git's configuration and hooks.")
        if Area.of(path) is Area.GIT:
            return None
        kinds = {is_dir(entry) for entry in (change.old, change.new) if entry}
        if any(self._hidden.matches(path, kind) for kind in kinds):
            return hidden_error(path, self._hidden.layer_for(path, True))
        name = path.casefold() if self._fold else path
        # A link in place of a folder would give the guarded paths beneath it any content.
        relinks = change.relinks
        if any(is_within(name, own) or (relinks and is_within(own, name)) for own in self._own):
            return protected_error(path, "it is part of the guard's policy", "ask the person to change it.")
        if relinks and _on_the_way(self._hidden, path):
            return hidden_error(f"a path in {path}")
        protected = any(self._protected.matches(path, kind) for kind in kinds)
        if protected or (relinks and _on_the_way(self._protected, path)):
            layer = self._protected.layer_for(path, True)
            where = " there" if layer else ""
            hint = f"leave it as it is. An operator can change `protected` under [paths]{where}."
            return protected_error(
                path, f"{visible_line(layer.title) if layer else 'the policy'} says so", hint
            )
        return None
