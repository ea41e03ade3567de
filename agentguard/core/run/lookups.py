"""What the policy's decisions may know of a view and of this host."""

import os
from functools import partial

from agentguard.base.storage import is_within
from agentguard.core.files import View, parent, parents
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.programs import installed, on_path


def lookups_in(view: View) -> Lookups:
    workspace = view.workspace.path

    def locate(path: str, cwd: str) -> str:
        holder, real = view.locate(path, cwd)
        return holder.workspace.name(real)

    def held(real: str) -> tuple[View, str]:
        return view.locate(real) if real.startswith("/") else (view, real)

    def is_behind_link(path: str) -> bool:
        link = next((up for up in parents(path) if (node := view.stat(up)) and node.type == "link"), None)
        if link is None:
            return False
        spelt = os.path.join(workspace, parent(link), view.readlink(link), path[len(link) + 1 :])
        folder = os.path.realpath(os.path.dirname(spelt))
        is_granted = not is_within(folder, workspace) and view.workspace.commands_may_read(folder)
        return is_granted and os.path.lexists(spelt)

    return Lookups(
        workspace=workspace,
        home=os.path.expanduser("~"),
        virtual_env=os.environ.get("VIRTUAL_ENV", ""),
        resolve=view.resolve,
        locate=locate,
        is_behind_link=is_behind_link,
        type_of=lambda path: node.type if (node := View.stat(*held(path))) else None,
        names=lambda path: View.names(*held(path)),
        installed=partial(installed, workspace=workspace),
        on_path=partial(on_path, workspace=workspace),
    )
