"""Write out the workspace as the plan would leave it."""

import os

from agentguard.base.display import count, visible_line
from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within, real_path
from agentguard.core.decide.refresh import as_refreshed
from agentguard.core.decide.transaction import Report
from agentguard.core.files import View
from agentguard.core.session import Session
from agentguard.errors import Invalid


def export(session: Session, folder: str | os.PathLike[str]) -> Report:
    from agentguard.core.files.export import export_view

    target = real_path(folder)
    if is_within(target, session.path) or is_within(target, state_home()):
        message = f"{visible_line(target)} is inside the workspace or the state folder"
        raise Invalid("invalid_arguments", message, "name a folder outside them.")
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        hint = "name a new or empty folder."
        raise Invalid("invalid_arguments", f"{visible_line(target)} is not empty", hint)
    session.record("plan_exported", by=session.approver_name, folder=target)
    files = export_view(View(session.workspace, as_refreshed(session).staged), target)
    return Report(f"Wrote {count(files, 'file')} to {visible_line(target)}.", {"folder": target})
