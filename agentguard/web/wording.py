"""The core's sentences name commands and flags. The page names its own buttons in their place."""

import re

from agentguard.base.display import visible, visible_line
from agentguard.errors import GuardError
from agentguard.results import Error

_REPLACEMENTS = [
    (r" `agentguard (undo|restore|rewind)[^`\n]*` (\w+ that back|removes the branch)\.", ""),
    (r"`agentguard reject` drops that", "Reject it there, or approve it later"),
    (r" \(`agentguard (refresh|resolve)[^`]*` \w+\)", ""),
    (r"\(`agentguard rewind` takes it back\)", "(rewind to an earlier step to take it back)"),
    (r"`agentguard resolve PATH[^`]*` chooses", "choose a side at the file"),
    (r"`agentguard refresh` merges both sides;.*", 'press "Merge my changes", or reject the file.'),
    (r"`agentguard refresh`", '"Merge my changes"'),
    (r"leave that out with `agentguard [^`]*`", "reject that file"),
    (r"`agentguard reject --only \.git`", 'rejecting "Git\'s data"'),
    (r"`agentguard reject --only( PATH)?`", 'the file\'s "Reject"'),
    (r"`agentguard rewind`", "rewind"),
    (r"`agentguard approve --actions`", '"Run now, apply nothing"'),
    (r"apply the files alone: `approve --only :/`", "send the plan back"),
    (r"`git check-ref-format --branch`", "git"),
    (r"to start the app yourself: agentguard try .*", "have the agent start the app again."),
    (r"without --branch", "into your workspace"),
    (r"first run `agentguard --plan \S+ undo --redo`", "first redo that one, in the history"),
    (r"first run `agentguard --plan \S+ undo`", "first undo that one, in the history"),
    (r"`agentguard --plan \S+ undo --even-if-pushed`", '"Undo here"'),
    (r"`agentguard audit show` has the past", "the history has what can still be taken back"),
    (r"review it again: `agentguard diff`", "show the new version, and decide again"),
    (r"`agentguard diff` shows them; --only takes a whole file", "reject the whole file"),
    (r"`agentguard (status|steps)[^`]*` (lists|shows) [\w ]+", "reload the page"),
    (r"`agentguard diff --all`", '"Show all"'),
    (r"(?m)^The agent gets .* with its next result\.\n|\nThe agent gets .* with its next result\.$", ""),
    (r"\nDigest [0-9a-f]{64}", ""),
]


def for_page(sentences: str) -> str:
    for pattern, words in _REPLACEMENTS:
        sentences = re.sub(pattern, words, sentences)
    return sentences


def refusal(error: GuardError | Error) -> dict[str, str]:
    message, hint = (for_page(visible(part)) for part in (error.message, error.hint))
    return {"code": error.code, "message": message, "hint": hint}


def name_of(path: str) -> str:
    """No two paths have the same: a backslash is doubled, so that it cannot pass for an escape."""
    return visible_line(path.replace("\\", "\\\\"))
