"""What lasts of a client's home. No review shows it, and it can hold code and instructions.

homes/CLIENT/                   the folders of its transcripts, which every plan's client shares
plans/NAME/homes/ID/CLIENT/     the rest. ID is that of the plan's caches, so a rejection ends both
earlier-homes/CLIENT-ID/        what an earlier release kept beside the transcripts. No sandbox has it
"""

import os
from collections.abc import Collection, Iterator

from agentguard.base.storage import locked, remove_tree
from agentguard.core.backend import Home
from agentguard.core.files import parents
from agentguard.core.plan.notes import new_id
from agentguard.core.session import Session
from agentguard.core.wrap.given import Program


def shared_home(session: Session, program: Program) -> str:
    return f"{session.state}/homes/{program.name}"


def home_for(session: Session, program: Program) -> Home:
    homes = f"{session.plan.folder}/homes"
    current = os.path.basename(os.path.dirname(session.plan.caches.private("ordinary")))
    os.makedirs(homes, 0o700, exist_ok=True)
    for stale in set(os.listdir(homes)) - {current}:
        remove_tree(f"{homes}/{stale}")
    return Home(
        own=f"{homes}/{current}/{program.name}",
        kept=program.kept,
        shared=shared_home(session, program),
        sessions=program.sessions,
    )


def set_earlier_home_aside(session: Session, program: Program) -> list[str]:
    """Leave only the folders of transcripts in the shared home. Returns what the person should know of it."""
    shared, aside = shared_home(session, program), f"{session.state}/earlier-homes/{program.name}-{new_id()}"
    os.makedirs(shared, 0o700, exist_ok=True)
    os.chmod(shared, 0o700)
    with locked(f"{shared}/"):
        folders = [path for path in program.sessions if _is_plain_folder(f"{shared}/{path}")]
        moved = list(all_but(shared, folders))
        for path in moved:
            os.makedirs(os.path.dirname(f"{aside}/{path}"), 0o700, exist_ok=True)
            if _is_plain_folder(f"{shared}/{path}"):  # to move one takes the right to write it
                os.chmod(f"{shared}/{path}", 0o700)
            os.rename(f"{shared}/{path}", f"{aside}/{path}")
        for path in program.sessions:
            os.makedirs(f"{shared}/{path}", 0o700, exist_ok=True)
            os.chmod(f"{shared}/{path}", 0o700)
    note = (
        f"What an earlier release kept in its home, any login included, is no longer used. It is in {aside}."
    )
    return [note] if moved else []


def all_but(home: str, kept: Collection[str], folder: str = "") -> Iterator[str]:
    """The topmost paths that neither are among `kept` nor are a real folder on the way to one."""
    on_the_way = {above for path in kept for above in parents(path)}
    for name in os.listdir(f"{home}/{folder}"):
        path = f"{folder}{name}"
        if path in on_the_way and _is_plain_folder(f"{home}/{path}"):
            os.chmod(f"{home}/{path}", 0o700)
            yield from all_but(home, kept, f"{path}/")
        elif path not in kept:
            yield path


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
