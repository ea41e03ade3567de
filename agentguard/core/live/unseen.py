"""The hidden names that a lasting run's layers take out beforehand: the kernel shows a new file at once."""

import re

from agentguard.core.files import Workspace, join, parent
from agentguard.core.files.recent import is_passed_over
from agentguard.core.policy.credentials import TABLE
from agentguard.core.policy.model import Policy

_LITERAL = re.compile(r"/?([\w.-]+(?:/[\w.-]+)*)/?")
_STAGES = (
    "local",
    "development",
    "development.local",
    "dev",
    "production",
    "production.local",
    "prod",
    "test",
)
_OF_VARIABLES = (
    ".env",
    ".envrc",
    ".dev.vars",
    *(f".env.{stage}" for stage in (*_STAGES, "test.local", "staging")),
)
_OF_A_PACKAGE = (
    "package.json",
    "pyproject.toml",
    "Cargo.toml",
    "go.mod",
    "Gemfile",
    "composer.json",
    "Dockerfile",
)
_MOST_PACKAGES = 200


def names_to_come(workspace: Workspace, policy: Policy) -> set[str]:
    """Each path that the rules spell out; and in a package or beside a `.env`, the files of variables.

    One that comes and is not hidden after all is pushed like any other.
    """
    patterns = (*policy.paths.hidden, *" ".join(TABLE["secret"].values()).split())
    found = {match[1] for match in map(_LITERAL.fullmatch, patterns) if match}
    listing, packages = workspace.listing(), [""]
    for folder in sorted(listing.folders, key=lambda folder: folder.count("/")):
        if len(packages) > _MOST_PACKAGES:
            break
        listed = None if not folder or is_passed_over(folder) else listing.folder(folder)
        if listed and ("/.env" in listed.names or any(f"/{name}/" in listed.names for name in _OF_A_PACKAGE)):
            packages.append(folder)
    found.update(join(folder, name) for folder in packages for name in _OF_VARIABLES)
    return {path for path in found if parent(path) in listing.folders and not listing.holds(path)}
