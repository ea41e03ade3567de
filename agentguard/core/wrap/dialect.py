"""How one client's hooks word their reports, and a report that is read by that."""

import json
import re
from typing import Any, Literal, get_args

from msgspec import Struct

# A hook names its moment. "wait" is answered with the session's id, once the person has sent the plan back.
Moment = Literal["prompt", "before", "after", "end", "interrupt", "wait"]
SIGNS: dict[str, Moment] = {f"agentguard-hook-{moment}": moment for moment in get_args(Moment)}
# The guard answers after `true` has ended. The substitution waits for that, and starts no further program.
COMMANDS: dict[str, str] = {moment: f'printf %s "$(env true {sign})"' for sign, moment in SIGNS.items()}
# The prompt that wakes a client. The review itself then comes as it does with any prompt.
NUDGE = "Your work was sent back in agentguard. Do what its review asks, unless you already have."
_ID = re.compile(r"\w[\w-]{0,99}", re.ASCII)


class StatusRule(Struct, frozen=True, forbid_unknown_fields=True):
    """It holds if the field `at` matches. The exit status is the pattern's group, or `code`, or not known."""

    at: str
    pattern: str = ""
    code: int | None = None


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """A report is JSON in the shape of Claude Code's. A field is named by its keys, joined with dots."""

    shell: str = ""  # the tool that runs commands
    output: tuple[str, ...] = ()  # the fields that hold what a command printed
    whole_output: str = ""  # a field that counts in their place, if it is there
    status: tuple[StatusRule, ...] = ()  # the first that holds decides
    folder: str = ""  # the field with a command's own folder, from the report's `cwd`
    # With this, the transcript's line that has a call's id in that field joins its report, as `transcript`.
    transcript_id: str = ""
    last_words: str = "last_assistant_message"
    own_prompts: str = ""  # how the prompts start that the client makes up itself
    page_bytes: int = 8000  # of added text, the most that is sure to reach the model
    continues_by: Literal["", "reason", "context"] = ""  # which answer keeps it from ending its turn
    wakes_at_any_time: bool = False  # else only once it has ended a turn by itself
    resume: tuple[str, ...] = ()  # its arguments, before a session's id
    resume_last: tuple[str, ...] = ()  # likewise, if no hook has named the session


class Claim:
    """One report. No field is trusted to exist, or to have its type."""

    def __init__(self, data: bytes) -> None:
        try:
            fields = json.loads(data)
        except (ValueError, RecursionError):
            fields = None
        self.fields: dict[str, Any] = fields if isinstance(fields, dict) else {}

    def text(self, name: str) -> str:
        """Empty if it is missing. Another value than a string is given as JSON."""
        value = self._find(name)
        try:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        except RecursionError:
            return ""
        return "" if value is None else text.encode(errors="replace").decode()

    def id(self, name: str) -> str:
        """Empty unless it is fit to be one word of a command."""
        return text if _ID.fullmatch(text := self.text(name)) else ""

    @property
    def is_subagents(self) -> bool:
        return bool(self.text("agent_id"))

    def exit_code(self, rules: tuple[StatusRule, ...]) -> int | None:
        for rule in rules:
            if self._find(rule.at) is not None and (match := re.search(rule.pattern, self.text(rule.at))):
                return int(match[1]) if match.groups() else rule.code
        return None

    def _find(self, name: str) -> object:
        value: object = self.fields
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value
