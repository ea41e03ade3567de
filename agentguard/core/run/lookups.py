"""What the policy's decisions may know of a view and of this host."""

import os
from functools import partial

from agentguard.core.files import View
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.programs import installed, on_path


def lookups_in(view: View) -> Lookups:
    workspace = view.workspace.path

    def locate(path: str, cwd: str) -> str:
        holder, real = view.locate(path, cwd)
        return holder.workspace.name(real)

    def held(real: str) -> tuple[View, str]:
        return view.locate(real) if real.startswith("/") else (view, real)

    return Lookups(
        workspace=workspace,
        home=os.path.expanduser("~"),
        virtual_env=os.environ.get("VIRTUAL_ENV", ""),
        resolve=view.resolve,
        locate=locate,
        type_of=lambda path: node.type if (node := View.stat(*held(path))) else None,
        names=lambda path: View.names(*held(path)),
        installed=partial(installed, workspace=workspace),
        on_path=partial(on_path, workspace=workspace),
    )
