"""Diffs of git's data for the agent. The person's are never changed."""

import hashlib

from agentguard.core.files import View
from agentguard.core.git.formats.packs import object_id
from agentguard.core.git.object_diffs import Differ
from agentguard.core.git.secrets.repack import stub
from agentguard.core.git.secrets.survey import survey_of
from agentguard.core.git.secrets.texts import REWRITES


def for_agent(view: View, diff: Differ) -> Differ:
    """`diff`, of each side as a command would read it."""
    survey = survey_of(view.workspace)

    def shown(label: str, content: bytes | None) -> bytes | None:
        if content is None:
            return None
        kind = survey.kind_of(label)
        if kind in REWRITES:
            return REWRITES[kind](content)
        on_disk = view.workspace.entry(label) if label in survey.excerpts else None
        if on_disk and on_disk.hash == hashlib.sha256(content).hexdigest():
            return stub(on_disk.hash)
        for history in survey.histories(view):
            oid = object_id(history.repository.algorithm, "blob", content)
            if oid in history.withheld or oid in history.absent:
                return stub(oid)
        return content

    return lambda label, old, new: diff(label, shown(label, old), shown(label, new))
