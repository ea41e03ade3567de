"""What git's text files may hold. Git obeys the state of a stopped operation later, on the host."""

import re

from agentguard.core.files import View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import NAME, OID
from agentguard.core.git.repository import text_in

# Of the steps that a stopped rebase or cherry-pick has left, `exec` is the one that runs a command.
_STEPS = (
    "p|pick|revert|r|reword|e|edit|s|squash|f|fixup|d|drop|b|break|l|label|t|reset|m|merge|u|update-ref|noop"
)
# Whatever `core.commentChar` is, a line that starts with no letter is a comment or an error, never a step.
_COMMENT = r"[^\x00-\x20A-Za-z][^\n]*"
_TODO = rf"(?>(?:[ \t]*(?:{_COMMENT}|(?:{_STEPS})(?: [^\n]*)?)?\n)*)"
_OPTIONS = (
    "no-commit|edit|signoff|record-origin|mainline|default-msg-cleanup"
    "|allow-(?:ff|empty|empty-message|rerere-auto)|(?:drop|keep)-redundant-commits"
)
_STRATEGY = "(?:ort|recursive|resolve|octopus|ours|subtree)"  # any other is a program's name
_STRATEGY_OPTION = "[a-z][a-z-]*(?:=[a-z0-9%]+)?"
_PICK_OPTION = f"(?:{_OPTIONS}) = [a-z0-9]+|strategy = {_STRATEGY}|strategy-option = {_STRATEGY_OPTION}"
# Not those that name a path: `git apply` can be told to write anywhere.
_APPLY_OPTION = "-[Cp][0-9]+|-q|--(?:whitespace=[a-z-]+|ignore-(?:whitespace|space-change)|reject)"
_MAY_CHOOSE = "holds an option that may choose a program, a key or a path"
_BRANCH = f"refs/heads{NAME}+"
_CONTENT = {
    "logs/.*": (rf"(?>(?:{OID} {OID} [^\n]*\n)*)", "is not a reflog"),
    r"rebase-merge/(?:git-rebase-todo.*|done)|sequencer/todo": (_TODO, "holds a step that runs a command"),
    "sequencer/opts": (rf"(?:\[options\]\n(?>(?:\t(?:{_PICK_OPTION})\n)*))?", _MAY_CHOOSE),
    "rebase-merge/strategy": (rf"{_STRATEGY}\n?", _MAY_CHOOSE),
    "rebase-merge/strategy_opts": (rf"""(?>(?: ?(?:--|["'])?{_STRATEGY_OPTION}["']?)*)\n?""", _MAY_CHOOSE),
    "rebase-(?:merge|apply)/gpg_sign_opt": (r"-S\n?", _MAY_CHOOSE),
    "rebase-apply/apply-opt": (rf"(?>(?: '(?:{_APPLY_OPTION})')*)\n?", _MAY_CHOOSE),
    "rebase-(?:merge|apply)/head-name": (rf"(?:{_BRANCH}|detached HEAD)\n?", "does not name a branch"),
    "BISECT_START": (r"(?!-)[^\x00-\x20\x7f]+\n?", "does not name a branch or a commit"),
    "BISECT_TERMS": (r"(?:\w[\w.-]*\n){2}", "is not a pair of terms"),
    "BISECT_NAMES": (r"(?>(?: '[^'\n]*')*)\n?", "is not a list of paths"),  # an older git has a shell read it
    "rebase-merge/update-refs": (rf"(?>(?:{_BRANCH}\n{OID}\n{OID}\n)*)", "is not a list of branches"),
    "rebase-merge/refs-to-delete": (rf"(?>(?:refs/rewritten{NAME}+\n)*)", "is not a list of labels"),
    "rebase-(?:merge|apply)/autostash": (rf"{OID}\n?", "does not name a stash"),
    "MERGE_HEAD|shallow": (rf"(?>(?:{OID}\n)+)", "is not a list of commits"),
    "MERGE_RR": (rf"(?>(?:{OID}(?:\.[0-9]+)?\t[^\x00]+\x00)*)", "is not a list of conflicts"),
    "FETCH_HEAD": (rf"(?>(?:{OID}\t[^\n]*\n)*)", "is not a list of commits"),
    r"objects/pack/.*\.promisor": (rf"(?>(?:{OID} [^\x00-\x20]+\n)*)", "is not a list of refs"),
}


def check(view: View, path: str, name: str) -> None:
    for names, (pattern, fault) in _CONTENT.items():
        if re.fullmatch(names, name) and not re.fullmatch(pattern, text_in(view, path)):
            raise BadData(f"{path} {fault}")
