"""Which git data may change, and what it means. The rest of agentguard uses only the names here.

A repository's settings and hooks run code, so this reads git's files itself, and runs git only in a sandbox.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from agentguard.core.git.config.by_hand import TOPIC as BY_HAND_TOPIC
from agentguard.core.git.config.effects import config_now, config_on_top_of
from agentguard.core.git.effects.judge import Circumstances, judge
from agentguard.core.git.effects.new_repository import founded, is_setup
from agentguard.core.git.formats.disk import Checkout, checkouts, common_folder
from agentguard.core.git.freshness import refreshed_indexes, refreshing
from agentguard.core.git.held_branch import tables_beside, with_branches_held
from agentguard.core.git.layout import head, lock_for, place, role, role_of
from agentguard.core.git.meaning import describe
from agentguard.core.git.new_commits import NewCommit, commit_changes, new_commits
from agentguard.core.git.on_disk import CommittedFile, StoredCommit, find_commit
from agentguard.core.git.outside import open_workspace, outside_git, unfetched, withheld
from agentguard.core.git.pruned import pruned
from agentguard.core.git.reach import checkouts_of, is_tracked_above
from agentguard.core.git.repository import config_path, index_path, same_index
from agentguard.core.git.rewrite.moves import (
    Moves,
    contested,
    interrupted,
    moved,
    moves_from,
    moves_in,
    taken_back,
)
from agentguard.core.git.rewrite.on_top import on_top_of
from agentguard.core.git.secrets.diffs import for_agent
from agentguard.core.git.secrets.disguise import (
    disguise,
    disguise_under,
    disguised,
    revealing,
    revealing_stores,
    withheld_in,
)
from agentguard.core.git.secrets.landing import stubs_among
from agentguard.core.git.secrets.record import disguising_content, free_scans
from agentguard.core.git.setup.disarming import disarming_variables
from agentguard.core.git.setup.honoured import (
    FORCED,
    PATTERN_FILES,
    carried,
    concerns_programs,
    is_inside,
    is_seen,
    pattern_files,
    treatment,
)
from agentguard.core.git.setup.settings import (
    Setting,
    Settings,
    as_path,
    is_true,
    reads_system_file,
    settings_for,
    user_folder,
)
from agentguard.core.git.setup.triggers import Triggers
from agentguard.core.git.setup.unhonoured import SETTING_TOPIC, unhonoured
from agentguard.core.git.stand_ins import making_way, prepare
from agentguard.core.git.tracking import newly_tracked, tracks
from agentguard.core.git.worktrees import in_git_folder, in_other_worktrees, place_in_repository

# Few calls rewrite commits, and a shell call is mostly start-up. So these are imported on first use.
_LATE = {
    "amending": "amend",
    "catching_up": "CaughtUp catch_up",
    "landing": "landing signing_lines",
    "new_branch": "check_branch_name new_branch",
    "rewriting": "Rewritten",
    "sandboxed": "Ending Sandbox",
    "settling": "Resolution has_put_markers_aside marked_in settle",
    "strays": "without_strays",
    "sweeps": "swept",
    "taking_out": "Cut take_out",
    "undoing": "built_on committed landed landed_unnoted moving_back pushed",
    "unnoted": "unnoted_moves",
}

if TYPE_CHECKING:
    from agentguard.core.git.rewrite.amending import amend
    from agentguard.core.git.rewrite.catching_up import CaughtUp, catch_up
    from agentguard.core.git.rewrite.landing import landing, signing_lines
    from agentguard.core.git.rewrite.new_branch import check_branch_name, new_branch
    from agentguard.core.git.rewrite.rewriting import Rewritten
    from agentguard.core.git.rewrite.sandboxed import Ending, Sandbox
    from agentguard.core.git.rewrite.settling import Resolution, has_put_markers_aside, marked_in, settle
    from agentguard.core.git.rewrite.strays import without_strays
    from agentguard.core.git.rewrite.sweeps import swept
    from agentguard.core.git.rewrite.taking_out import Cut, take_out
    from agentguard.core.git.rewrite.undoing import (
        built_on,
        committed,
        landed,
        landed_unnoted,
        moving_back,
        pushed,
    )
    from agentguard.core.git.rewrite.unnoted import unnoted_moves
else:

    def __getattr__(name: str) -> object:
        for module, names in _LATE.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.rewrite.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
