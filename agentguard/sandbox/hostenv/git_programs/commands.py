"""The settings that hold a command, such as a filter's, as a command's git gets them."""

import os
import re
import shlex

from agentguard.base.display import visible
from agentguard.core import git
from agentguard.sandbox.hostenv.git_programs import texts
from agentguard.sandbox.hostenv.git_programs.needs import Author, Closed, Needs, elsewhere

_FILTER = re.compile(r"(filter\..*)\.(?:clean|smudge|process)")
_SECRET = (
    "its command seems to hold a secret, so it stays out of the sandbox\n"
    "hint: leave these files for the person to commit. They can move the secret to a file, which an operator"
    " can add to `read` under [sandbox]."
)
# Git goes on after a trailer's command has failed, and would commit without the trailer.
_OR_END_GIT = "trap '[ $? = 0 ] || kill $PPID' EXIT; "


def refusal(title: str, obstacle: str) -> str:
    """For a shell. From a merge driver, a lower status would only mean a conflict."""
    lines = visible(f"agentguard: {title} cannot run: {obstacle}").splitlines()
    return "; ".join([*(f"echo {shlex.quote(line)} >&2" for line in lines), "exit 255"])


def command_for(setting: git.Setting, tree: str, author: Author, needs: Needs) -> str:
    """The setting's command, with its scripts opened; or one that fails and says why. It starts in `tree`."""
    if not setting.value:
        return ""
    try:
        command = _opened(setting, tree, author, needs)
    except Closed as closed:
        # Git may add arguments, and expands what follows a per cent sign.
        command = refusal(setting.key, str(closed)).replace("%", "") + " #"
    return _OR_END_GIT + command if setting.key.startswith("trailer.") else command


def _opened(setting: git.Setting, tree: str, author: Author, needs: Needs) -> str:
    command = setting.value
    if texts.command_has_secret(command):
        raise Closed(_SECRET)
    if not (needs.is_local or git.is_seen(setting, needs.workspace.path)):
        raise elsewhere("it is set outside the repository")
    for word in texts.paths_in(command):
        path = os.path.normpath(os.path.join(tree, word))
        if word.startswith(("/", "~")):
            needs.named_file(word, author)
        elif tree and "/" in word and os.path.isfile(path) and not needs.root_of(path):
            needs.program(path, author)
            # From a copy of the workspace, the word would lead elsewhere.
            command = " ".join(shlex.quote(path) if it == word else it for it in command.split(" "))
    return command


def requiring(settings: list[git.Setting]) -> list[git.Setting]:
    """The same, with each filter required. Or git would store a file as it is when its filter fails."""
    values = {setting.key: setting.value for setting in settings}
    filters = {found[1]: setting for setting in settings if (found := _FILTER.fullmatch(setting.key))}
    first, last = [], []
    for name, setting in filters.items():
        if git.is_true(values.get(f"{name}.required", "")):
            continue
        sides = [f"{name}.clean", f"{name}.smudge"]
        is_on = bool(values.get(f"{name}.process", any(map(values.get, sides))))
        last.append(setting._replace(key=f"{name}.required", value=str(is_on).lower()))
        if is_on and f"{name}.process" not in values:  # a required filter must have both sides
            first += [setting._replace(key=side, value="cat") for side in sides if side not in values]
            last += [setting._replace(key=side, value="cat") for side in sides if values.get(side) == ""]
    return [*first, *settings, *last]
