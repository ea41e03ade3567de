"""Which of the user's settings a command's git went without, where that bears on what it wrote."""

import os
from contextlib import suppress
from typing import NamedTuple

from agentguard.core.files import Draft
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import is_planned, place, stands_for
from agentguard.core.git.repository import Refs, Repository, by_repository
from agentguard.core.git.setup.honoured import carried, is_inside, is_seen, pattern_files, treatment
from agentguard.core.git.setup.settings import SYSTEM_FILE, Setting, as_path, settings_for

SETTING_TOPIC = "setting:"
_FOR_TEMPLATE = ", but for running its hooks. After approval, copy the template with: git init"


class Remark(NamedTuple):
    fact: str
    remedy: str = ""  # for the person; it continues the fact


def unhonoured(draft: Draft, sees_system: bool) -> dict[str, Remark]:
    """By topic. `draft` holds what one command left. No value is quoted, since one may hold a credential."""
    written = [place(path, False) for path, edit in draft.edits.items() if not edit.is_folder]
    remarks = {}
    for repository in by_repository(draft, list(filter(None, written))):
        if repository is not None:
            with suppress(BadData, OSError):  # the review says what it cannot read
                for topic, remark in _SettingsGap(draft, repository, sees_system).remarks().items():
                    remarks[f"{SETTING_TOPIC}{repository.folder}:{topic}"] = remark
    return remarks


class _SettingsGap:
    """Of what bare git would read in one repository with what the command's git did."""

    def __init__(self, draft: Draft, repository: Repository, sees_system: bool) -> None:
        self._draft, self._repository, self._sees_system = draft, repository, sees_system
        self._workspace = workspace = draft.workspace.path
        self._tree = repository.top(workspace)
        branch = stands_for(Refs(draft, repository).value("HEAD")).removeprefix("refs/heads/")
        own, outer = settings_for(self._tree), settings_for(workspace)
        wanted = own.on(branch)
        system = [setting for setting in wanted if sees_system and setting.file == SYSTEM_FILE]
        handed = outer._replace(entries=carried(outer, workspace)).on(branch)
        seen = [setting for setting in wanted if is_seen(setting, workspace)]
        self._wanted = {setting.key: setting for setting in wanted}
        self._given = {setting.key: setting for setting in (*system, *handed, *seen)}
        self._copies = pattern_files(outer, workspace)

    def remarks(self) -> dict[str, Remark]:
        where = f"in {self._repository.tree}: " if self._repository.tree else ""
        remarks = {}
        missed = {key for key, setting in self._wanted.items() if self._was_missed(setting)}
        missed |= self._given.keys() - self._wanted.keys()  # meant for the repository around this one
        for key in sorted(missed):
            remedy = _FOR_TEMPLATE if key == "init.templatedir" else ""
            remarks[key] = Remark(f"{where}the user's git setting {key} was not honoured", remedy)
        return remarks

    def _was_missed(self, setting: Setting) -> bool:
        given = self._given.get(setting.key)
        differs = given is None or given.value != setting.value
        match treatment(setting):
            case "carry" | "withhold":
                return differs
            case "template":
                return is_planned(self._draft.workspace, self._repository.folder)
            case "copy":
                path = os.path.join(self._tree, as_path(setting.value))
                is_public = self._sees_system and os.path.realpath(path).startswith(("/etc/", "/usr/"))
                is_found = not differs and (is_public or is_inside(path, self._workspace))
                is_copied = given is None and path in self._copies.values()
                return os.path.exists(path) and not (is_found or is_copied)
        return False
