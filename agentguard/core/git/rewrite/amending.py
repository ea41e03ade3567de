"""Put a person's correction of a file into the plan's commits, stashes and index that hold those lines."""

from agentguard.base import text
from agentguard.base.earlier_versions import with_correction
from agentguard.core.files import View
from agentguard.core.git.objects import Leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.moves import Moves
from agentguard.core.git.rewrite.revising import names_in, revise
from agentguard.core.git.rewrite.rewriting import Rewritten, rewriting
from agentguard.core.git.rewrite.taking_out import drop_copies, earlier_names


def amend(view: View, noted: Moves, path: str, whole: bytes, corrected: bytes) -> Rewritten:
    """A commit of which nothing is left goes."""

    def act(plan: GitPlan) -> None:
        if (name := plan.name_of(path)) is None:
            return

        def revised(_: str, base: Leaf | None, leaf: Leaf | None) -> Leaf | None:
            version = plan.store.content(leaf)
            if leaf is None or version is None:
                return leaf
            data = _corrected(plan.store.content(base) or b"", version, whole, corrected)
            return leaf._replace(oid=plan.store.put("blob", data))

        revise(plan, {name} | earlier_names(plan, {name}, names_in(plan)), revised, drops_emptied=True)
        drop_copies(plan)

    return rewriting(view, noted, act)


def _corrected(base: bytes, version: bytes, whole: bytes, corrected: bytes) -> bytes:
    """Git may keep a file in another encoding than the workspace does, and with other line ends."""
    if version == whole:
        return corrected
    lines, back = text.as_lines(version)
    others = [text.as_lines(data)[0] for data in (base, whole, corrected)]
    if b"\r\n" not in lines:
        others = [data.replace(b"\r\n", b"\n") for data in others]
    return back(with_correction(others[0], lines, *others[1:]))
