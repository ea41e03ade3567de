"""What in a plan deserves a second look. These are hints for the reviewer; they refuse nothing."""

from collections.abc import Callable, Mapping
from functools import cache

from agentguard.core.files import Change, Entry, View, parent
from agentguard.core.log.redact import looks_secret
from agentguard.core.plan import tsc
from agentguard.core.plan.conflicts import unwritable
from agentguard.core.review.diff import added_text, adds_binary
from agentguard.errors import GuardError

_MOST_SCANNED = 4_000_000  # bytes of what one file gains
_OPENED = "in a read-only folder (applying opens it for a moment)"
_BARRED = "in a folder that you may not write to (applying will fail)"
_RECORDS = "tsc's record of other outputs (applying removes it, so that tsc builds again)"

# Files that run, or choose what runs, later and outside the sandbox.
_BUILD_FILES = """
    .github/ .gitlab-ci.yml .gitlab/ .circleci/ .buildkite/ .ci/ .travis.yml .drone.yml .woodpecker*
    Jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml
    Makefile GNUmakefile *.mk CMakeLists.txt *.cmake meson.build configure configure.ac justfile Taskfile.yml
    BUILD.bazel MODULE.bazel *.bzl flake.nix Dockerfile* Containerfile docker-compose*.y*ml compose.y*ml
    pyproject.toml setup.py setup.cfg tox.ini noxfile.py conftest.py requirements*.txt *.pth sitecustomize.py
    package.json package-lock.json pnpm-lock.yaml .npmrc .yarnrc* *.lock
    Cargo.toml build.rs .cargo/ go.mod go.sum pom.xml *.gradle *.gradle.kts Gemfile Rakefile
    .pre-commit-config.yaml .husky/ .githooks/ .gitattributes .gitmodules
    .envrc .vscode/ .devcontainer/ .mcp.json agentguard.toml
"""
# An agent's client runs the hooks, plugins and servers that these name, on the host.
_CLIENT_FILES = ".claude .codex .gemini .opencode opencode.json opencode.jsonc .cursor .agents"


def own_risks(view: View, change: Change) -> list[str]:
    """Those that follow from the change alone, whatever happens in the workspace."""
    return [label for label, applies in _OWN_RISKS.items() if applies(view, change)]


def risks(
    view: View, changes: list[Change], git_diff: str, known: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Each kind of risk, with the paths that carry it. `known` has the `own_risks` of some paths."""
    found: dict[str, list[str]] = {label: [] for label in (*_OWN_RISKS, *_RISKS_IN_PLACE)}
    for change in changes:  # one at a time, since only the last few comparisons are cached
        own = known[change.path] if change.path in known else own_risks(view, change)
        for label in (*own, *(it for it, applies in _RISKS_IN_PLACE.items() if applies(view, change))):
            found[label].append(change.path)
    closed = unwritable(view.workspace, changes)
    for change in changes if closed else ():
        if (folder := parent(change.path)) in closed:
            found.setdefault(_OPENED if closed[folder] else _BARRED, []).append(change.path)
    found[_RECORDS] = tsc.outdated_records(view, changes)
    if looks_secret("\n".join(line[1:] for line in git_diff.split("\n") if line.startswith("+"))):
        found["looks like a secret"].append("git's data")
    return found


def _deleted(view: View, change: Change) -> bool:
    """Also a file that gives way to a folder or a link: its content is gone just the same."""
    return change.old is not None and (change.new is None or change.new.type != change.old.type)


def _executable(entry: Entry | None) -> bool:
    return entry is not None and entry.type == "file" and bool(entry.mode & 0o111)


def _newly_executable(view: View, change: Change) -> bool:
    return _executable(change.new) and not _executable(change.old)


def _link_refusal(view: View, change: Change) -> str | None:
    """The whole chain is followed, through the plan's other links too."""
    if change.new is not None and change.new.type == "link":
        try:
            view.resolve(f"./{change.path}")  # a bare name could start with ~/
        except GuardError as error:
            return error.code
    return None


@cache
def _matcher(patterns: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns.lower().split(), backend="re2").match_file


def _is_among(patterns: str, change: Change) -> bool:
    # pathspec stops at a line feed, and RE2 takes only UTF-8.
    path = change.path.casefold().encode("ascii", "replace").decode().replace("\n", "?")
    return _matcher(patterns)(f"{path}/" if change.is_folder else path)


def _adds_secret(view: View, change: Change) -> bool:
    return change.kind in ("add", "modify") and looks_secret(added_text(change, view.blobs, _MOST_SCANNED))


def _splits_hard_link(view: View, change: Change) -> bool:
    if change.old is None or change.new is None or change.old.type != "file":
        return False
    node = view.workspace.stat(change.path)
    return node is not None and node.type == "file" and node.links > 1


_OWN_RISKS: dict[str, Callable[[View, Change], bool]] = {
    "deleted": _deleted,
    "newly executable": _newly_executable,
    "CI or build file": lambda view, change: _is_among(_BUILD_FILES, change),
    "settings of an agent's client": lambda view, change: _is_among(_CLIENT_FILES, change),
    "binary (the diff cannot show what it does)": lambda view, change: adds_binary(change, view.blobs),
    "looks like a secret": _adds_secret,
}
_RISKS_IN_PLACE: dict[str, Callable[[View, Change], bool]] = {
    "link that leads outside": lambda view, change: _link_refusal(view, change) == "outside_workspace",
    "link to a hidden path": lambda view, change: _link_refusal(view, change) == "hidden_path",
    "hard link is split (its other names keep the old content)": _splits_hard_link,
}
