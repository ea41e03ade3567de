"""Where version managers and package tools keep their files, and which parts hold no credentials."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple


class HostTool(NamedTuple):
    places: str  # the first whose variable is set is the tool's folder
    read: str = "."  # patterns of the parts that are granted, read-only
    installs: str = ""  # the pattern of the versions among those, each a prefix
    # A command finds the parts by the first variable of `places`. A tool that writes beside them finds links
    # to them instead, in this folder of the private home.
    linked: str = ""

    @property
    def variable(self) -> str:
        return self.places.split()[0].removeprefix("$")


class Cache(NamedTuple):
    """A folder that its tool writes to. Where a backend can, it is copy-on-write."""

    places: str
    programs: str  # a command that names one of these gets it
    variable: str = ""  # tells such a command where it is
    linked: str = ""  # or where the private home has it
    lasting: bool = True  # once written to, every command gets it, for a build under `make`


_XDG = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
}
CARGO = "$CARGO_HOME ~/.cargo"
_COREPACK = "$COREPACK_HOME $XDG_CACHE_HOME/node/corepack"
_GO = "$GOMODCACHE $GOPATH/pkg/mod ~/go/pkg/mod"
_MAVEN = "$localRepository ~/.m2/repository"
_NPM = "$npm_config_cache/{0} $NPM_CONFIG_CACHE/{0} ~/.npm/{0}"
_RBENV_PARTS = "versions version shims bin libexec plugins *env.d"

TOOLS = {
    "asdf": HostTool("$ASDF_DATA_DIR ~/.asdf", "installs shims plugins", "installs/*/*"),
    "asdf's scripts": HostTool("$ASDF_DIR ~/.asdf", "bin lib version.txt"),
    "fnm": HostTool("$FNM_DIR $XDG_DATA_HOME/fnm", "node-versions aliases", "node-versions/*/installation"),
    "mise": HostTool(
        "$MISE_DATA_DIR $XDG_DATA_HOME/mise", "installs shims plugins migrations", "installs/*/*"
    ),
    "nodenv": HostTool("$NODENV_ROOT ~/.nodenv", _RBENV_PARTS, "versions/*"),
    "nvm": HostTool("$NVM_DIR ~/.nvm", "versions alias nvm.sh nvm-exec", "versions/*/*"),
    "pyenv": HostTool("$PYENV_ROOT ~/.pyenv", installs="versions/*"),
    "rbenv": HostTool("$RBENV_ROOT ~/.rbenv", _RBENV_PARTS, "versions/*"),
    "rustup": HostTool("$RUSTUP_HOME ~/.rustup", installs="toolchains/*"),
    "sdkman": HostTool("$SDKMAN_DIR ~/.sdkman", "candidates bin src", "candidates/*/*"),
    "uv": HostTool("$UV_PYTHON_INSTALL_DIR $XDG_DATA_HOME/uv/python", installs="*"),
    "volta": HostTool("$VOLTA_HOME ~/.volta", "bin tools layout.v*", "tools/image/node/*"),
    "cargo": HostTool(CARGO, "registry git", linked=".cargo"),
    "corepack": HostTool(_COREPACK),
    "gem": HostTool("~/.gem", "ruby", linked=".gem"),
    "gem, by XDG": HostTool("$XDG_DATA_HOME/gem", "ruby", linked=".local/share/gem"),
    "go": HostTool(_GO),
    "gradle": HostTool("$GRADLE_RO_DEP_CACHE $GRADLE_USER_HOME/caches ~/.gradle/caches", "modules-2"),
    # The wrapper locks a file beside its distribution.
    "gradlew": HostTool(
        "$GRADLE_USER_HOME ~/.gradle",
        "wrapper/dists/*/*/gradle-*[0-9] wrapper/dists/*/*/*.ok",
        linked=".gradle",
    ),
    "maven": HostTool(_MAVEN, linked=".m2/repository"),
    "mvnw": HostTool("$MAVEN_USER_HOME ~/.m2", "wrapper/dists", linked=".m2"),
    "pnpm": HostTool("$PNPM_HOME $XDG_DATA_HOME/pnpm", ".tools", linked=".local/share/pnpm"),
    "poetry": HostTool(
        "$POETRY_VIRTUALENVS_PATH $POETRY_CACHE_DIR/virtualenvs $XDG_CACHE_HOME/pypoetry/virtualenvs",
        installs="*",
    ),
    "yarn": HostTool("$YARN_GLOBAL_FOLDER ~/.yarn/berry", "cache"),
    "cypress": HostTool("$CYPRESS_CACHE_FOLDER $XDG_CACHE_HOME/Cypress"),
    # Playwright's MCP server keeps logged-in profiles beside the browsers.
    "playwright": HostTool(
        "$PLAYWRIGHT_BROWSERS_PATH $XDG_CACHE_HOME/ms-playwright", "chromium* firefox* webkit* ffmpeg*"
    ),
    "puppeteer": HostTool("$PUPPETEER_CACHE_DIR ~/.cache/puppeteer"),
}
# Go's build cache is not among them: it holds what every project embedded and its tests printed.
CACHES = {
    "cargo-git": Cache("$CARGO_HOME/git ~/.cargo/git", "cargo", linked=".cargo/git"),
    "cargo": Cache("$CARGO_HOME/registry ~/.cargo/registry", "cargo", linked=".cargo/registry"),
    "corepack": Cache(_COREPACK, "corepack pnpm yarn", "COREPACK_HOME"),
    "go": Cache(_GO, "go", "GOMODCACHE"),
    "maven": Cache(_MAVEN, "mvn mvnw", linked=".m2/repository"),
    "npm": Cache(_NPM.format("_cacache"), "npm npx", "npm_config_cache", ".npm/_cacache", lasting=False),
    "npx": Cache(_NPM.format("_npx"), "npx", "npm_config_cache", ".npm/_npx", lasting=False),
    "pnpm": Cache(
        "$PNPM_HOME/store $XDG_DATA_HOME/pnpm/store", "pnpm", "pnpm_config_store_dir", lasting=False
    ),
    "uv": Cache("$UV_CACHE_DIR $XDG_CACHE_HOME/uv", "uv uvx", "UV_CACHE_DIR", lasting=False),
    "yarn": Cache("$YARN_GLOBAL_FOLDER/cache ~/.yarn/berry/cache", "yarn", linked=".yarn/berry/cache"),
}


def locate(places: str, variables: Mapping[str, str] = os.environ) -> str:
    """Empty when the variable that decides names no absolute path."""
    for place in places.split():
        first, slash, rest = place.partition("/")
        if first.startswith("$"):
            # GOPATH is a list.
            first = variables.get(first[1:], "").partition(":")[0] or _XDG.get(first[1:], "")
        if first:
            path = os.path.expanduser(first + slash + rest)
            return os.path.normpath(path) if os.path.isabs(path) else ""
    return ""


def matching(folder: str, patterns: str) -> list[str]:
    """What exists. `glob` takes longer to import than this takes to run."""
    found: list[str] = []
    for pattern in patterns.split() if os.path.isdir(folder) else ():
        paths = [folder]
        for step in pattern.split("/"):
            if "*" in step:
                paths = [f"{up}/{name}" for up in paths for name in names_in(up) if fnmatchcase(name, step)]
            elif step != ".":
                paths = [f"{up}/{step}" for up in paths]
        found += filter(os.path.exists, paths)
    return found


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
