"""The one build tool that goes by its own record, and never looks at what it wrote: `tsc --incremental`.

A record is true only while nothing but tsc has changed its outputs. So it goes, and tsc builds all again,
wherever they have come from the other side: from the plan, for the workspace's, and the reverse.
"""

from collections.abc import Iterable

from agentguard.core import git
from agentguard.core.files import Change, View
from agentguard.core.files.recent import is_passed_over

RECORD = ".tsbuildinfo"
_OUTPUTS = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".map")


def outdated_records(view: View, changes: Iterable[Change]) -> list[str]:
    """The workspace's records that would vouch for other outputs than these changes leave."""
    outputs = (
        it for it in changes if it.built and it.path.endswith(_OUTPUTS) and not is_passed_over(it.path)
    )
    if not any(outputs):
        return []
    view.workspace.hidden()
    records = (path for path in view.workspace.listing().ending_in(RECORD) if view.change(path) is None)
    files = (path for path in records if (node := view.stat(path)) and node.type == "file")
    return [path for path in files if not git.tracks(view, path, False)]
