"""A command's variables, and the files in its private home folder."""

import fnmatch
import os
import re
from contextlib import suppress

from agentguard.core.policy.programs import installed
from agentguard.sandbox.hostenv.toolchains import HOMES, is_beyond, tool_home

_GIT_SETTINGS = {
    "gc.auto": "0",  # a repack would make every object part of the plan
    "maintenance.auto": "false",
    "core.fsmonitor": "false",
    "safe.directory": "*",  # other users' IDs are not mapped into the sandbox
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
    "GIT_CONFIG_COUNT": str(len(_GIT_SETTINGS)),
    **{f"GIT_CONFIG_KEY_{index}": key for index, key in enumerate(_GIT_SETTINGS)},
    **{f"GIT_CONFIG_VALUE_{index}": value for index, value in enumerate(_GIT_SETTINGS.values())},
}
# With no network, these would retry for minutes before they used what they have.
OFFLINE = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "GOPROXY": "off", "npm_config_offline": "true"}

# uv judges a project by ctimes and inodes, which no layer or copy keeps, and would reinstall it.
OFFLINE["UV_NO_SYNC"] = "1"

_PASSED = (
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME"),
    *("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "GOROOT", "CONDA_PREFIX"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
# Of the user's git configuration, these say who commits and what is committed. None runs or holds anything.
_GIT_KEYS = ("user.name", "user.email", "core.autocrlf", "core.eol", "init.defaultbranch")
_MAX_FILE_BYTES = 1 << 20
_CREDENTIAL = re.compile(rb"token|password|secret|credential|://[^/\s]*@", re.IGNORECASE)


def inherited(names: tuple[str, ...]) -> dict[str, str]:
    """What a command gets of the host's variables. `names` is `sandbox.env`."""
    homes = {name: tool_home(name) for name in HOMES if name != "CARGO_HOME"}
    return {
        "LANG": "C.UTF-8",
        **QUIET,
        **{name: folder for name, folder in homes.items() if os.path.isdir(folder)},
        **{name: os.environ[name] for name in (*_PASSED, *names) if name in os.environ},
        "PYTHONUSERBASE": os.path.expanduser("~/.local"),
    }


def private(home: str, temporary: str, cache: str) -> dict[str, str]:
    return {
        "HOME": home,
        "TMPDIR": temporary,
        "XDG_CACHE_HOME": cache,
        "npm_config_cache": f"{cache}/npm",
        "GOPATH": f"{cache}/go",
        # Cargo writes lock files into its home, so it gets its own, with links to the user's registry.
        "CARGO_HOME": f"{home}/.cargo",
    }


def through_proxy(port: int) -> dict[str, str]:
    address = f"http://127.0.0.1:{port}"
    return dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), address)


def home_links() -> dict[str, str]:
    parts = {f".cargo/{part}": f"{tool_home('CARGO_HOME')}/{part}" for part in HOMES["CARGO_HOME"][1]}
    return {link: target for link, target in parts.items() if os.path.isdir(target)}


def home_files(workspace: str) -> dict[str, bytes]:
    settings = _global_git_settings(workspace)
    ignore = os.path.expanduser(settings.get("core.excludesfile", _git_folder() + "/ignore"))
    files = {".gitconfig": _git_config(settings)}
    if is_beyond(ignore, workspace):
        files[".config/git/ignore"] = _read(ignore)
    # It says which mirror the registry's crates came from, but it can also hold a token.
    cargo = tool_home("CARGO_HOME") + "/config.toml"
    if is_beyond(cargo, workspace) and not _CREDENTIAL.search(content := _read(cargo)):
        files[".cargo/config.toml"] = content
    return {name: content for name, content in files.items() if content}


def git_config(workspace: str) -> bytes:
    """A ~/.gitconfig with the user's name and email, and no credentials."""
    return _git_config(_global_git_settings(workspace))


def git_config_files() -> list[str]:
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    return [named] if named else [_git_folder() + "/config", os.path.expanduser("~/.gitconfig")]


def _git_folder() -> str:
    return (os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) + "/git"


def _git_config(settings: dict[str, str]) -> bytes:
    text = ""
    for key in filter(settings.__contains__, _GIT_KEYS):
        section, name = key.split(".")
        value = settings[key].replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        text += f'[{section}]\n\t{name} = "{value}"\n'
    return os.fsencode(text)


def _global_git_settings(workspace: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    for file in git_config_files():
        for key, value in _git_settings(file, workspace):
            # Git would judge this by the repository, and it never runs on the workspace outside the sandbox.
            if condition := re.fullmatch(r"includeif\.gitdir(?:/i)?:(.+)\.path", key):
                if _applies(condition[1], f"{workspace}/.git"):
                    included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
                    settings |= _git_settings(included, workspace)
            else:
                settings[key] = value
    return settings


def _applies(pattern: str, git_folder: str) -> bool:
    pattern = os.path.expanduser(pattern) + ("*" if pattern.endswith("/") else "")
    return fnmatch.fnmatchcase(git_folder, pattern if pattern.startswith("/") else "*/" + pattern)


def _git_settings(file: str, workspace: str) -> list[tuple[str, str]]:
    if not re.search(rb"(?i)user|core|init|include", _read(file)):
        return []
    if not (git := installed("git", workspace)):
        return []
    import subprocess

    argv = [git, "config", "--file", file, "--includes", "--null", "--list"]
    home = {"HOME": os.path.expanduser("~")}
    done = subprocess.run(argv, cwd="/", env=home, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return [item.partition("\n")[::2] for item in os.fsdecode(done.stdout).split("\0")]


def _read(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MAX_FILE_BYTES)
    return b""
