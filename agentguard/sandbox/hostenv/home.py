"""The files in a command's private home folder: the user's settings, without their credentials."""

import os
import re
from contextlib import suppress

from agentguard.core.policy.paths import PathRules
from agentguard.core.policy.programs import installed
from agentguard.sandbox.hostenv.toolchains import HOMES, is_beyond, tool_home

# Of the user's git configuration, these say who commits and what is committed. None runs or holds anything.
_GIT_KEYS = ("user.name", "user.email", "core.autocrlf", "core.eol", "init.defaultbranch")
_MAX_FILE_BYTES = 1 << 20
_CREDENTIAL = re.compile(rb"token|password|secret|credential|://[^/\s]*@", re.IGNORECASE)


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
            if condition := re.fullmatch(r"includeif\.gitdir(/i)?:(.+)\.path", key):
                if _applies(condition[2], f"{workspace}/.git", fold=bool(condition[1])):
                    included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
                    settings |= _git_settings(included, workspace)
            else:
                settings[key] = value
    return settings


def _applies(condition: str, git_folder: str, fold: bool) -> bool:
    pattern = os.path.expanduser(condition)
    if condition.endswith("/"):
        pattern += "**"
    if not pattern.startswith("/"):
        pattern = f"**/{pattern}"
    # Unlike an ignore rule, it must match the path itself and not a folder above.
    return PathRules([pattern, "!*/"], fold).matches(git_folder.removeprefix("/"), False)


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
