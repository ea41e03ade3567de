"""Complete a refusal's hint: a way that works for the agent, then the lines that an operator would add.

The command is decided again with those lines in place, so they are given only if they were seen to work.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from agentguard.base.display import visible_line
from agentguard.core.policy import machine
from agentguard.core.policy.commands import decide
from agentguard.core.policy.grammar import Names, Refusal
from agentguard.core.policy.load import preset
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy, Rule, Source
from agentguard.core.policy.programs import INTERPRETER, in_project
from agentguard.core.policy.rules import programs_in, rule_at
from agentguard.core.policy.schema import Toml, is_preset
from agentguard.core.policy.shell import BUILTINS
from agentguard.core.policy.toml import one_line, table, table_name
from agentguard.errors import GuardError

Tables = dict[Names, Toml]  # the empty name stands for [approvals]
Attempt = Callable[[Policy], object]  # raises what that policy refuses

_MAX_STEPS = 8
# These need privileges, a daemon's socket, or more of a network than an HTTP proxy.
_NO_RULE_HELPS = (
    "sudo",
    "su",
    "doas",
    "apt",
    "apt-get",
    "docker",
    "podman",
    "systemctl",
    "ssh",
    "scp",
    "sftp",
)
_TOKENS = {"gh": "GH_TOKEN", "glab": "GITLAB_TOKEN"}  # the user's own login is out of reach
_NEEDS_NETWORK = "it needs the network. Go on with what is here, and give the user the command to run."
_HOSTS = ", and its hosts to `allow` under [network]"
_DEV_ALLOWS = "The dev preset allows this (`--policy dev`, or `agentguard init --preset dev`)."
_NO_WAY = "Go on without it, or ask the user to run it."
# For programs with no rule: the program that the way needs, and the way.
_INSTEAD = {
    "mise": (
        "",
        "For a task, send its commands from mise.toml. For `exec`, send what follows `--` by itself.",
    ),
    "just task tox nox rake hatch pdm": ("", "Read the task in the project's file, and send its commands."),
    "rtk bunx pnpx watch": ("", "Send the command that follows it by itself."),
    "bun deno": ("npm", "Start a script of package.json with `npm run NAME`."),
    "golangci-lint staticcheck goimports": ("go", "`go vet ./...` and `gofmt -l .` run."),
    "touch tee truncate": ("", "Use write_file, or redirect with > or >>."),
    "patch apply_patch ed vi vim nano": ("", "Change files with edit_file."),
    "less more bat": ("cat", "Use `cat`, or read_file."),
    "ag ack fd locate": ("", "Use search_files or list_files."),
    "ps pgrep pkill kill killall lsof sleep": ("", "Leave it out: no process outlives its command."),
    "type whereis": ("which", "Use `which`."),
}


def advise(error: GuardError, policy: Policy, attempt: Attempt, cwd: str, lookups: Lookups) -> None:
    if error.code not in ("command_denied", "unsupported_syntax", "outside_workspace"):
        return
    way, line = error.hint, _operators_line(error, policy, attempt, cwd, lookups)
    if isinstance(error, Refusal) and error.argv:
        if needs_network(error, cwd, lookups) and error.remedy and not _is_privileged(policy, error.names):
            way = _NEEDS_NETWORK
        elif error.names[0] not in policy.commands:
            way = f"{way} {_instead(policy, error.names[0])}"
    if error.code == "unsupported_syntax" and machine.decides(policy, "approvals.shell"):
        line = f"There is no shell, by {machine.setting(policy, 'approvals.shell')}."
    elif _dev_allows(policy, attempt):
        line = f"{_DEV_ALLOWS} {line}".strip()
    error.hint = visible_line(f"{way or _NO_WAY} {line}".strip())


def _dev_allows(policy: Policy, attempt: Attempt) -> bool:
    try:
        attempt(with_presets(policy, "dev"))
    except GuardError:
        return False
    return True


def _instead(policy: Policy, program: str) -> str:
    for names, (needed, way) in _INSTEAD.items():
        if program in names.split() and (not needed or needed in policy.commands):
            return way
    if "/" not in program:
        return _NO_WAY
    if re.search(r"test\w*(\.py)?$", program) and "pytest" in policy.commands:
        return "Try the usual runner on the same tests, such as `pytest`."
    return "If it is a shell script, read it and send its commands. Otherwise ask the user to run it."


def _operators_line(first: GuardError, policy: Policy, attempt: Attempt, cwd: str, lookups: Lookups) -> str:
    """For as many of the command's refusals, from the first on, as a setting lifts."""
    tables: Tables = {}
    presets: list[str] = []
    line, network, error = "", False, first
    for _ in range(_MAX_STEPS):
        if isinstance(error, Refusal):
            network |= needs_network(error, cwd, lookups)
            if not presets and is_install(policy, error, cwd, lookups):
                presets = ["install"]
            elif not _widen(with_tables(with_presets(policy, *presets), tables), tables, error, cwd, lookups):
                break
        elif error.code == "unsupported_syntax" and error.status == "denied":
            tables[()] = {"shell": "allow"}
        elif error.code == "outside_workspace" and re.match(r"(\S+: )?/tmp\b", error.message):
            presets, tables = ["dev"], {}
        else:
            break
        try:
            attempt(with_tables(with_presets(policy, *presets), tables))
        except GuardError as later:
            if later.code == "invalid_policy" or _gist(later) == _gist(error):
                break
            line, error = _sentence(presets, tables, network), later
        else:
            return _sentence(presets, tables, network)
    return line


def _gist(error: GuardError) -> str:
    """Its message, without the file that it credits."""
    return error.message.rpartition(" (")[0] or error.message


def _sentence(presets: list[str], tables: Tables, network: bool) -> str:
    parts = [f'`extends = ["{name}"]`' for name in presets]
    for names, values in tables.items():
        lines = [one_line(key, value) for key, value in values.items()]
        parts.append(f"{', '.join(f'`{line}`' for line in lines)} under {_header(names)}")
    return f"An operator can add {'; '.join(parts)}{_HOSTS * network}." if parts else ""


def _widen(policy: Policy, tables: Tables, refusal: Refusal, cwd: str, lookups: Lookups) -> bool:
    names, rule = refusal.names, rule_at(policy, refusal.names)
    if not refusal.argv or names[0] in _NO_RULE_HELPS or "|" in "".join(names):
        return False
    for_shells = names[0] in BUILTINS.split() or (rule and rule.wrapper)
    if for_shells and policy.approvals.shell == "deny":  # then what it starts is still judged
        tables[()] = {"shell": "allow"}
        return True
    values = tables.setdefault(names, {})
    key, value = refusal.remedy or ("", None)
    if key == "env" or (key == "flags" and is_plain_flag(rule, names, str(value))):
        values.setdefault(key, []).append(value)
    elif rule is None or rule.decision == "deny":
        values |= {"decision": "allow", "any_args": True} if rule else {"any_args": True}
        if len(names) == 1 and (key == "local" or in_project(names[0], cwd, lookups)):
            values["local"] = True
    else:
        values["any_args" if rule.grants else "other_args"] = True
    if needs_network(refusal, cwd, lookups) and not _is_privileged(policy, names):
        values["network"] = True
        values |= {"secrets": [_TOKENS[names[0]]]} if names[0] in _TOKENS else {}
    return True


def is_plain_flag(rule: Rule | None, names: Names, flag: str) -> bool:
    """Whether listing it is all that it takes, and allows little more."""
    # Flags in this place, as in `python -c` and `git -c`, tend to run anything at all.
    if len(names) == 1 and (re.fullmatch(INTERPRETER, names[0]) or (rule and rule.subcommands)):
        return False
    # As with `sed -i`: the rule would still keep the workspace read-only.
    return not (rule and rule.read_only and (rule.reason or flag.partition("=")[0] in ("-o", "--output")))


def _is_privileged(policy: Policy, names: Names) -> bool:
    rules = (rule_at(policy, names[:end]) for end in range(1, len(names) + 1))
    return any(rule and rule.grants for rule in rules)


def needs_network(refusal: Refusal, cwd: str, lookups: Lookups) -> bool:
    """As far as the `dev` preset knows."""
    try:
        return decide(preset("dev"), list(refusal.argv), cwd, lookups).network
    except GuardError:
        return False


def is_install(policy: Policy, refusal: Refusal, cwd: str, lookups: Lookups) -> bool:
    """Whether the `install` preset has a rule for it, which this policy lacks."""
    try:
        decide(with_presets(policy, "install"), list(refusal.argv), cwd, lookups)
    except GuardError:
        return False
    # Under a policy that lacks `default` as well, much else passes with it.
    try:
        decide(with_presets(policy, "default"), list(refusal.argv), cwd, lookups)
    except GuardError:
        return True
    return False


def with_presets(policy: Policy, *presets: str) -> Policy:
    """As if its `extends` ended with these."""
    for name in presets:
        commands = dict(policy.commands)
        for program, sources in preset(name).commands.items():
            both = dict.fromkeys((*commands.get(program, ()), *sources))
            commands[program] = tuple(sorted(both, key=lambda source: not is_preset(source.name)))
        policy = replace(policy, commands=commands)
        if name == "dev":
            policy = replace(policy, approvals=replace(policy.approvals, shell="allow", unlisted="allow"))
    return machine.bound(policy)


def with_tables(policy: Policy, tables: Tables) -> Policy:
    source = Source("/suggestion", text_of(tables))
    # Reading it back refuses a name or a flag that a policy cannot spell.
    more = {name: (*policy.commands.get(name, ()), source) for name in programs_in(source)}
    approvals = replace(policy.approvals, **tables.get((), {}))
    return machine.bound(replace(policy, commands=policy.commands | more, approvals=approvals))


def text_of(tables: Tables) -> str:
    return "\n".join(table(_header(names), tables[names]) for names in sorted(tables))


def _header(names: Names) -> str:
    return table_name(names) if names else "[approvals]"
