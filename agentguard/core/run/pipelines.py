"""How each stage of a pipeline ended. A pipeline's own status is only that of its last.

Whatever runs a pipeline in which a stage failed writes a record, such as `;127 0;`, to a descriptor that the
sandbox can only add to. A program can therefore make its command look worse, and never better.

Only the last stage is known for a pipeline in a script, in `sh -c`, in a `bash -c` that is not the whole
command, before `&`, or at the end of a `for` loop that is itself a stage.
"""

import os
import re
import shlex
from contextlib import suppress

from msgspec.structs import replace

from agentguard.core.plan.operations import Statuses
from agentguard.core.policy.model import Policy
from agentguard.core.policy.script import Pipeline, Redirect, Script
from agentguard.core.policy.split import split
from agentguard.errors import GuardError

_BROKEN_PIPE = 128 + 13
_SEARCHES = ("grep", "egrep", "fgrep", "rg")  # their status 1 says that nothing was found
_RECORD = re.compile(rb";(\d{1,3}(?: \d{1,3})+);")
_UNREADABLE = (255,)
_MOST_KEPT = 20

# Bash runs its DEBUG trap before each command, while PIPESTATUS is still the last one's. It restores `$?`
# and PIPESTATUS afterwards, but not `$_`, so a trap's command ends with that. `set -x` must not show it.
_REPORT = """case ${PIPESTATUS[*]} in *[1-9]*' '* | *' '*[1-9]*)
    printf ';%s;' "${PIPESTATUS[*]}" >&219 || :;;
esac"""
_BEFORE_EACH = shlex.quote('{ _agentguard "$_"; } 2>&-')
_NOTHING = shlex.quote('{ : "$_"; } 2>&-')  # a command for that trap to come before, at an end
_IN_SUBSHELL = f"""case $BASHPID in "${{_agentguard-$$}}") ;; *)
    _agentguard=$BASHPID; trap {_NOTHING} EXIT;;
esac"""


def reporting(script: Script, policy: Policy) -> Script:
    """If bash may run a pipeline for it: with a start-up file, so that its own text stays as it is."""
    may_pipe = script.shell and "|" in script.text.replace("||", "")
    if not (may_pipe and script.stages[-1].argv[:-1] == ("bash", "-c")):  # a client's bash only starts it
        return script
    (*before, last), stage = script.pipelines, script.stages[-1]
    passed = os.environ.get("BASH_ENV", "") if "BASH_ENV" in policy.sandbox.env else ""
    lines = _start_up(script.text, dict(stage.env).get("BASH_ENV", passed))
    if _only_starts_bash(script.text):  # which then finds the file as this one did
        lines = f"exec <<'_agentguard_end'\n{lines}_agentguard_end\n"
    start_up = Redirect(0, "text", lines)
    variables = (*stage.env, ("BASH_ENV", "/dev/stdin"))
    stage = replace(stage, env=variables, redirects=(Redirect(3, "statuses", ""), start_up))
    return replace(script, pipelines=(*before, Pipeline((stage,), last.after)))


def _only_starts_bash(text: str) -> bool:
    with suppress(GuardError):
        first, *more = split(text)
        opening = " ".join(word.text for word in first.words[:2])
        return not (more or first.redirects) and bool(re.fullmatch(r"(/usr)?(/bin/)?bash -[eux]*c", opening))
    return False


def _start_up(text: str, own: str) -> str:
    """`own` is the person's start-up file."""
    lines = ["exec 219>&3 3>&- <&4 4<&-", "unset BASH_ENV"]
    if own:
        lines.append(f'export BASH_ENV={shlex.quote(own)}; [ ! -e "$BASH_ENV" ] || . "$BASH_ENV"')
    if "RETURN" not in text:  # functions and subshells would inherit the script's own trap too
        lines += ["set -T", f"trap {_NOTHING} RETURN"]
    # With an EXIT trap, a subshell forks its last command, which a signal to the subshell then misses.
    steps = [_REPORT] if re.search(r"\bkill\b", text) else [_REPORT, _IN_SUBSHELL]
    lines += ["_agentguard() {", *steps, "}", f"trap {_NOTHING} EXIT", f"trap {_BEFORE_EACH} DEBUG"]
    return "\n".join([*lines, ': "$BASH"', ""])


def failed_in(written: bytes) -> tuple[Statuses, ...]:
    """Each once. Anything else that was written counts as a failure, since it can have crowded one out."""
    found = dict.fromkeys(tuple(map(int, record.split())) for record in _RECORD.findall(written))
    failed = list(filter(any, found))[:_MOST_KEPT]
    return tuple(failed or [_UNREADABLE] * bool(written))


def reader_failed(script: Script, exit_code: int, pipelines: tuple[Statuses, ...]) -> bool:
    """Not by being cut short, as by `head`, nor by finding nothing in the middle of a pipeline."""
    written = _programs(script.text) if script.read_only and pipelines else []
    for statuses in pipelines:
        for place, status in enumerate(statuses):
            programs = {names[place] for names in written if len(names) == len(statuses)}
            found_nothing = status == 1 and programs and programs.issubset(_SEARCHES)
            if status not in (0, _BROKEN_PIPE) and not found_nothing:
                return True
    return exit_code not in (0, _BROKEN_PIPE)


def _programs(text: str) -> list[list[str]]:
    """By pipeline, and stage."""
    pipelines: list[list[str]] = []
    with suppress(GuardError):
        for simple in split(text):
            if simple.after != "|":
                pipelines.append([])
            pipelines[-1].append(simple.words[0].text)
    return pipelines
