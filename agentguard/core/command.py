"""What the policy's decisions may know of the plan's view and of this host."""

import os
from functools import partial

from agentguard.core.files.view import View
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.programs import installed, on_path


def lookups_in(view: View) -> Lookups:
    workspace = view.workspace.path
    return Lookups(
        workspace=workspace,
        home=os.path.expanduser("~"),
        virtual_env=os.environ.get("VIRTUAL_ENV", ""),
        resolve=view.resolve,
        type_of=lambda path: node.type if (node := view.stat(path)) else None,
        names=view.names,
        installed=partial(installed, workspace=workspace),
        on_path=partial(on_path, workspace=workspace),
    )
