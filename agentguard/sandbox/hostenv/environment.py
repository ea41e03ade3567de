"""A command's variables."""

import os
import re
from collections.abc import Mapping

from agentguard.core import git
from agentguard.sandbox.hostenv.toolchains import PREFIXES
from agentguard.sandbox.hostenv.tools import TOOLS, locate


def forcing(more: Mapping[str, str]) -> dict[str, str]:
    """The variables that give git its forced settings, and these after them."""
    settings = {**git.FORCED, **more}
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for index, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables


def for_reader(variables: Mapping[str, str], git_folder: str) -> dict[str, str]:
    """Git LFS stores a file even to compare it. So it gets a temporary store, beside that of `git_folder`."""
    count = int(variables["GIT_CONFIG_COUNT"])
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "lfs.storage",
        f"GIT_CONFIG_VALUE_{count}": f"{variables['TMPDIR']}/lfs",
        **({"GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{git_folder}/objects"} if git_folder else {}),
    }


# Nothing may wait for a person.
QUIET = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "PIP_NO_INPUT": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    **forcing({}),
}
# With no network, these would retry for minutes before they used what they have.
OFFLINE = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "GOPROXY": "off", "npm_config_offline": "true"}
OFFLINE |= {"MISE_OFFLINE": "1", "COREPACK_ENABLE_NETWORK": "0", "YARN_ENABLE_NETWORK": "0"}

# uv judges a project by ctimes and inodes, which no layer or copy keeps, and would reinstall it.
OFFLINE["UV_NO_SYNC"] = "1"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
GIT_AUTHOR = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL")
_PASSED = (
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME"),
    *("RUSTUP_TOOLCHAIN", "GOTOOLCHAIN", "CONDA_PREFIX", "MISE_ENV", "NVM_BIN", "FNM_MULTISHELL_PATH"),
    *("PLAYWRIGHT_BROWSERS_PATH", "PUPPETEER_EXECUTABLE_PATH", "CHROME_BIN"),
    *PREFIXES,
    *GIT_AUTHOR,
)
_VERSION = re.compile(r"(?:(?:ASDF|MISE)_\w+|PYENV|RBENV|NODENV)_VERSION")  # as `pyenv shell` sets


def inherited(names: tuple[str, ...], variables: Mapping[str, str]) -> dict[str, str]:
    """What a command gets of the host's variables. `names` is `sandbox.env`."""
    homes = {tool.variable: locate(tool.places, variables) for tool in TOOLS.values() if not tool.linked}
    versions = filter(_VERSION.fullmatch, os.environ)
    return {
        "LANG": "C.UTF-8",
        **QUIET,
        **({} if git.reads_system_file() else {"GIT_CONFIG_NOSYSTEM": "1"}),
        **{name: folder for name, folder in homes.items() if os.path.isdir(folder)},
        **{name: os.environ[name] for name in (*_PASSED, *versions, *names) if name in os.environ},
        "PYTHONUSERBASE": os.path.expanduser("~/.local"),
    }


def private(home: str, temporary: str, cache: str) -> dict[str, str]:
    return {
        "HOME": home,
        "TMPDIR": temporary,
        "XDG_CACHE_HOME": cache,
        "npm_config_cache": f"{cache}/npm",
        "pnpm_config_store_dir": f"{cache}/pnpm",
        "GOPATH": f"{cache}/go",
        # Cargo writes lock files into its home, so it gets its own, with links to the user's registry.
        "CARGO_HOME": f"{home}/.cargo",
        "GRADLE_USER_HOME": f"{home}/.gradle",
    }


def through_proxy(port: int, allow: tuple[str, ...], *, has_relay: bool = False) -> dict[str, str]:
    """A loopback address means the sandbox's own, unless the policy lists it as a host."""
    listed = {re.sub(r":\d+$", "", entry.lower()).strip("[]") for entry in allow}
    relay = (f"127.0.0.1:{port}",) if has_relay else ()  # some clients would ask for a tunnel to it
    own = _LOOPBACK if listed.isdisjoint(_LOOPBACK) else relay
    address = f"http://127.0.0.1:{port}"
    return {
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), address),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(own)),
        "NODE_USE_ENV_PROXY": "1",
    }
