"""Which paths are hidden, and why: by a policy's patterns, or as a file that holds credentials."""

import hashlib
from collections.abc import Mapping

from agentguard.base.display import visible_line
from agentguard.core.files.credentials import Credentials
from agentguard.core.files.entries import Type, join
from agentguard.core.policy.credentials import TABLE, Kind, suspect, suspects
from agentguard.core.policy.layers import LayeredRules
from agentguard.core.policy.model import Layer, Policy
from agentguard.core.policy.paths import escape
from agentguard.core.policy.toml import one_line
from agentguard.errors import Denied


def hidden_error(path: str, layer: Layer | None = None) -> Denied:
    hint = f"work without it. An operator can change `hidden` under [paths]{' there' if layer else ''}."
    message = f"{path} is hidden by {layer.title if layer else 'the policy'}"
    return Denied("hidden_path", visible_line(message), hint)


class Hiding:
    def __init__(self, policy: Policy, fold: bool, credentials: Credentials) -> None:
        self.by_name = LayeredRules("hidden", policy.paths.hidden, policy.layers, fold)
        self.credentials = credentials
        rules = ascii((policy.paths.hidden, policy.layers, TABLE))
        self.key = hashlib.sha256(rules.encode()).hexdigest()  # of all that a verdict on a name rests on

    def suspects(self, folder: str, names: Mapping[str, Type]) -> dict[str, Kind]:
        """By path: the files of one folder whose content decides."""
        found = suspects(folder, [name for name, kind in names.items() if kind == "file"])
        if not found:
            return found
        paths = {join(folder, name): kind for name, kind in found.items()}
        return {path: kind for path, kind in paths.items() if self.by_name.not_lifted_by(path)}

    def kind_of(self, path: str) -> Kind | None:
        kind = suspect(path)
        return kind if kind and self.by_name.not_lifted_by(path) else None

    def covers(self, path: str, is_dir: bool) -> bool:
        if self.by_name.matches(path, is_dir):
            return True
        kind = None if is_dir else self.kind_of(path)
        return kind is not None and self.credentials.hides(path, kind)

    def among(self, folder: str, names: Mapping[str, Type]) -> set[str]:
        """Of the names in a folder that is not hidden itself."""
        spelt = [f"{name}/" if kind == "dir" else name for name, kind in names.items()]
        found = {name.removesuffix("/") for name in self.by_name.matching(join(folder, ""), spelt)}
        for path, kind in self.suspects(folder, names).items():
            if self.credentials.hides(path, kind):
                found.add(path.rpartition("/")[2])
        return found

    def note_written(self, hashes: Mapping[str, str]) -> None:
        """By path: what a plan is about to hold."""
        if of_suspects := [digest for path, digest in hashes.items() if self.kind_of(path)]:
            self.credentials.note_written(of_suspects)

    def stand_in(self, path: str) -> bytes | None:
        """For a hidden path. What a pattern hides has none."""
        kind = self.kind_of(path)
        return self.credentials.stand_in(path, kind) if kind and not self.by_name.matches(path) else None

    def error(self, path: str, name: str) -> Denied:
        """`name` is how results spell the path."""
        for is_dir in (False, True):
            if self.by_name.matches(path, is_dir):
                return hidden_error(name, self.by_name.layer_for(path, is_dir))
        kind, holding = self.kind_of(path), self.by_name.not_lifted_by(path)
        message = f"{name} is hidden by default, since it {_WHY[kind or 'secret']}"
        line = one_line("hidden", [f"!{escape(path)}"])
        places = " and ".join(layer.title if layer else "the policy" for layer in holding)
        hint = f"work without it. An operator can open it with `{line}` under [paths] in {places}."
        return Denied("hidden_path", visible_line(message), visible_line(hint))

    def reason(self, path: str) -> str:
        """For a list of the hidden paths on disk."""
        for is_dir in (False, True):
            if self.by_name.matches(path, is_dir):
                layer = self.by_name.layer_for(path, is_dir)
                return f"by {layer.title if layer else 'the policy'}"
        kind = self.kind_of(path)
        return f"it {_WHY[kind]}" if kind else "it cannot be listed"


_WHY: dict[Kind, str] = {
    "secret": "is named like a file of secrets",
    "key": "holds a private key",
    "settings": "holds a credential",
    "registry": "holds a credential",
}
