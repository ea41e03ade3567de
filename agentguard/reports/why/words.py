"""An answer of `audit why`, for a person. All that leaves this module is escaped."""

from collections.abc import Iterator

from agentguard.base.display import visible_line
from agentguard.reports.describe import CLAIMED, client_name, clip, local_time
from agentguard.reports.timeline import text_of
from agentguard.reports.why.facts import Facts

_Row = tuple[str, str]  # a label, and its text
_MOST_CHECKS, _MOST_FILES = 8, 20
_LONGEST = 300


def of_line(answer: Facts, workspace: str) -> Iterator[str]:
    yield visible_line(clip(f"{answer['path']}:{answer['line']}: {answer['text'].strip()}", _LONGEST))
    yield from _block(_writer(answer, workspace, "written"))


def of_commit(answer: Facts, workspace: str) -> Iterator[str]:
    yield visible_line(clip(f"commit {answer['commit'][:12]}: {answer['subject']}", _LONGEST))
    landed = answer["landed"]
    if landed:
        made = _call(landed["call"], "made by") if "call" in landed else [("made by", "a plan")]
        yield from _block([*made, *_approval(landed["approval"], landed.get("call"), workspace)])
    else:
        yield from _block([("made by", f"{answer['author']}; no plan in the log brought this commit")])
    for writer in answer["writers"]:
        yield ""
        places = [f"{path}:{_spans(ranges)}" if ranges else path for path, ranges in writer["lines"].items()]
        yield from map(visible_line, places[:_MOST_FILES])
        if len(places) > _MOST_FILES:
            yield f"and {len(places) - _MOST_FILES:,} more, which --json lists"
        is_said = landed and writer.get("approval") == landed["approval"]
        verb = "written" if any(writer["lines"].values()) else "changed"
        yield from _block(_writer(writer | ({"approval": None} if is_said else {}), workspace, verb))


def _spans(ranges: list[list[int]]) -> str:
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def _block(rows: Iterator[_Row] | list[_Row]) -> Iterator[str]:
    return (visible_line(f"  {label:<11} {clip(text, _LONGEST)}") for label, text in rows)


def _writer(facts: Facts, workspace: str, verb: str) -> Iterator[_Row]:
    label = f"{verb} by"
    if facts["written_by"] == "no_plan":
        yield label, "no plan that was approved, as it now reads"
    if facts["written_by"] == "unknown":
        yield label, f"not known: {facts['reason']}"
        facts, label = facts.get("candidate", facts), "perhaps by"
    if call := facts.get("call"):
        yield from _call(call, label)
    if review := facts.get("review"):
        yield label, f"{review['by']}, who edited it in the review{_when(review)}"
    if approval := facts.get("approval"):
        yield from _approval(approval, call, workspace)


def _when(event: Facts) -> str:
    return f"  ({local_time(event['ts'])}, event {event['seq']})"


def _call(call: Facts, label: str) -> Iterator[_Row]:
    yield label, f"{call['tool']}: {clip(call['request'], 200)}{_when(call)}"
    client = call["client"] or {}
    model = f", model {', '.join(call['models'])}" if call["models"] else ""
    run = f"  (id {client['id']})" if "id" in client else ""
    yield "agent", f"{client_name(client)}{model}{run}" if client else "not logged"
    if call["prompt"]:
        yield "prompt", f'{CLAIMED} "{call["prompt"]}"' if call["prompt_claimed"] else f'"{call["prompt"]}"'
    for own in call["claimed_calls"]:
        yield "its call", f"{CLAIMED} {own['tool']}: {clip(own['request'], 200)}  (event {own['seq']})"


def _approval(approval: Facts, call: Facts | None, workspace: str) -> Iterator[_Row]:
    """`call` has been shown already."""
    shown = call and call["id"]  # a turn's commands all have the turn's id
    checks = [check for check in approval["checks"] if check.get("claimed") or check.get("call") != shown]
    # What changed files and was followed by more of that was an edit, not a test.
    checks = [it for it in checks if it.get("on_plan") or not (it.get("wrote") and it.get("passed"))]
    checks.sort(key=lambda check: (not check.get("on_plan"), bool(check.get("wrote"))))
    for check in checks[:_MOST_CHECKS]:
        yield _check(check)
    if len(checks) > _MOST_CHECKS:
        yield "", f"and {len(checks) - _MOST_CHECKS} more, which --json lists"
    if not checks:
        yield "tests", "no other command is known to have run on the plan"
    part = "a part of " if approval["partial"] else ""
    by = "the policy" if approval["by"] == "policy" else approval["by"]
    if approval["account"] and approval["account"] not in by.split(":"):
        by += f", as the account {approval['account']}"
    yield "approved by", f"{by}: {part}the plan {approval['plan']}{_when(approval)}"
    yield "digest", text_of(approval, "digest")
    if approval["branch"]:
        yield "branch", approval["branch"]
    if approval["workspace"] != workspace:
        yield "worktree", approval["workspace"]
    if approval["undone"]:
        yield "undone", "yes"


def _check(check: Facts) -> _Row:
    code = check.get("exit_code")
    label = "passed" if check.get("passed") else "ran" if code is None else "failed"
    notes = [f"exit {code}"] * bool(code) + [
        "on the plan as approved" if check.get("on_plan") else "before later edits"
    ]
    notes += ["it changed files itself"] * bool(check.get("wrote"))
    command = clip(text_of(check, "command"), 200)
    return label, f"{f'{CLAIMED} ' if check.get('claimed') else ''}{command}  ({', '.join(notes)})"
