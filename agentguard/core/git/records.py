"""What git's text files may hold. Git obeys the state of a stopped operation later, on the host."""

import re

from agentguard.core.files import View
from agentguard.core.git.index import BadData
from agentguard.core.git.layout import NAME, OID
from agentguard.core.git.repository import text_in

# Of the steps that a stopped rebase or cherry-pick has left, `exec` is the one that runs a command.
_STEPS = (
    "p|pick|revert|r|reword|e|edit|s|squash|f|fixup|d|drop|b|break|l|label|t|reset|m|merge|u|update-ref|noop"
)
# Whatever `core.commentChar` is, a line that starts with no letter is a comment or an error, never a step.
_COMMENT = r"[^\x00-\x20A-Za-z][^\n]*"
_TODO = rf"(?>(?:[ \t]*(?:{_COMMENT}|(?:{_STEPS})(?: [^\n]*)?)?\n)*)"
# Not strategy, strategy-option or gpg-sign, which choose a program or its arguments.
_OPTIONS = (
    "no-commit|edit|signoff|record-origin|mainline|default-msg-cleanup"
    "|allow-(?:ff|empty|empty-message|rerere-auto)|(?:drop|keep)-redundant-commits"
)
_BRANCH = f"refs/heads{NAME}+"
_CONTENT = {
    "logs/.*": (rf"(?>(?:{OID} {OID} [^\n]*\n)*)", "is not a reflog"),
    r"rebase-merge/(?:git-rebase-todo.*|done)|sequencer/todo": (_TODO, "holds a step that runs a command"),
    "sequencer/opts": (
        rf"(?:\[options\]\n(?>(?:\t(?:{_OPTIONS}) = [a-z0-9]+\n)*))?",
        "holds an option that may choose a program: a strategy, its options or a signing key",
    ),
    "rebase-merge/head-name": (rf"(?:{_BRANCH}|detached HEAD)\n?", "does not name a branch"),
    "rebase-merge/update-refs": (rf"(?>(?:{_BRANCH}\n{OID}\n{OID}\n)*)", "is not a list of branches"),
    "rebase-merge/refs-to-delete": (rf"(?>(?:refs/rewritten{NAME}+\n)*)", "is not a list of labels"),
    "rebase-merge/autostash": (rf"{OID}\n?", "does not name a stash"),
    "MERGE_HEAD|shallow": (rf"(?>(?:{OID}\n)+)", "is not a list of commits"),
    "MERGE_RR": (rf"(?>(?:{OID}(?:\.[0-9]+)?\t[^\x00]+\x00)*)", "is not a list of conflicts"),
    "FETCH_HEAD": (rf"(?>(?:{OID}\t[^\n]*\n)*)", "is not a list of commits"),
    r"objects/pack/.*\.promisor": (rf"(?>(?:{OID} [^\x00-\x20]+\n)*)", "is not a list of refs"),
}


def check(view: View, path: str, name: str) -> None:
    for names, (pattern, fault) in _CONTENT.items():
        if re.fullmatch(names, name) and not re.fullmatch(pattern, text_in(view, path)):
            raise BadData(f"{path} {fault}")
