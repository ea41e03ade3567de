"""The decision on a command: every stage is checked before any runs, and what runs is what was checked."""

import os
import shlex

from agentguard.core.display import visible_line
from agentguard.core.policy.grammar import Chain, Reading, Refusal, check_path, read_program
from agentguard.core.policy.lookups import MAX_WORDS, Lookups, expand, metered, too_many, with_home
from agentguard.core.policy.model import Policy
from agentguard.core.policy.programs import locate
from agentguard.core.policy.rules import rule_for, walk
from agentguard.core.policy.schema import is_preset
from agentguard.core.policy.script import Mode, Pipeline, Redirect, Script, Stage
from agentguard.core.policy.split import Simple, Word, split, unsupported
from agentguard.errors import Denied, Invalid

MAX_CHARACTERS = 1 << 20
MAX_STAGES = 100

# These change how a program prints or how much it does, never which code it loads.
_HARMLESS = (
    "CI NO_COLOR FORCE_COLOR CLICOLOR TERM COLUMNS LINES LANG LC_ALL LC_COLLATE LC_CTYPE TZ DEBUG VERBOSE "
    "LOG_LEVEL PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONUTF8 PYTHONIOENCODING "
    "PYTHONFAULTHANDLER NODE_ENV RUST_BACKTRACE RUST_LOG RUST_TEST_THREADS CARGO_TERM_COLOR CGO_ENABLED GOOS "
    "GOARCH GOMAXPROCS"
)
_MODES: dict[str, Mode] = {"<": "read", ">": "write", ">>": "append", ">&": "dup"}


def decide(policy: Policy, command: str | list[str], cwd: str, lookups: Lookups) -> Script:
    simples = _simples(command)
    lookups = metered(lookups)
    cwd = lookups.resolve(cwd or ".", "")
    stages: list[Stage] = []
    chains: list[Chain] = []
    pipelines: list[Pipeline] = []
    for index, simple in enumerate(simples):
        if simple.words[0].text == "cd":
            cwd = _change_folder(simples, index, cwd, lookups)
            stage = Stage((), cwd=cwd)
        else:
            stage, chain = _stage(policy, simple, cwd, lookups)
            chains.append(chain)
        stages.append(stage)
        if simple.after == "|":
            pipelines[-1] = Pipeline((*pipelines[-1].stages, stage), pipelines[-1].after)
        else:
            pipelines.append(Pipeline((stage,), simple.after))
    _keep_privileges_apart(chains)
    rules = [rule for chain in chains for _, rule in chain]
    redirects = [redirect for stage in stages for redirect in stage.redirects]
    writes = any(r.mode in ("write", "append") and r.target != "/dev/null" for r in redirects)
    if writes and policy.approvals.write == "deny":
        hint = "leave out the redirection. An operator can change `write` under [approvals]."
        raise Denied("command_denied", 'the command redirects into a file, and write = "deny"', hint)
    return Script(
        tuple(pipelines),
        _text(simples, stages),
        verdict="ask" if any(rule.decision == "ask" for rule in rules) else "allow",
        read_only=not writes and all(_reads_only(chain) for chain in chains),
        network=any(rule.network for rule in rules),
        unsandboxed=any(rule.unsandboxed for rule in rules),
        mirror=any(rule.mirror for rule in rules),
        rules=tuple(dict.fromkeys(_credit(chain) for chain in chains)),
    )


def secret_names(policy: Policy) -> set[str]:
    """Every variable that some rule hands out. Presets hand out none, so theirs need no parsing."""
    own = [name for name, found in policy.commands.items() if not all(is_preset(s.name) for s in found)]
    programs = filter(None, (rule_for(policy, name) for name in own))
    return {name for program in programs for rule in walk(program) for name in rule.secrets}


def _simples(command: str | list[str]) -> list[Simple]:
    whole = command if isinstance(command, str) else " ".join(command)
    if len(whole) > MAX_CHARACTERS:
        raise too_many("characters", MAX_CHARACTERS)
    try:
        sound = b"\0" not in os.fsencode(whole)
    except UnicodeEncodeError:
        sound = False
    if not sound:
        raise Invalid("invalid_arguments", "the command holds a NUL or a broken character", "remove it.")
    if not whole.strip():
        raise Invalid("invalid_arguments", "the command is empty", "name a program, as in `pytest -q`.")
    simples = split(command) if isinstance(command, str) else [Simple(words=[Word(w) for w in command])]
    if len(simples) > MAX_STAGES:
        raise too_many("stages", MAX_STAGES)
    return simples


def _change_folder(simples: list[Simple], index: int, cwd: str, lookups: Lookups) -> str:
    """Each stage's folder is fixed before any runs, so it must not depend on an exit status."""
    simple = simples[index]
    later = [other.after for other in simples[index + 1 :]]
    certain = simple.after == ";" or (simple.after == "&&" and set(later) <= {"&&", "|"})
    if not certain or later[:1] == ["|"]:
        raise unsupported("a cd that later commands may or may not follow", "put it first: `cd DIR && ...`.")
    targets = [path for word in simple.words[1:] for path in expand(word, cwd, lookups)]
    if len(targets) != 1 or targets[0].startswith("-") or simple.env or simple.redirects:
        raise unsupported("this form of cd", "write `cd DIR`, with one folder of the workspace.")
    folder = lookups.resolve(targets[0] or ".", cwd)
    may_be_made = any(other.words[0].text != "cd" for other in simples[:index])
    if lookups.folder(targets[0], cwd) is None and not may_be_made:
        message = f"cd: {visible_line(targets[0])} is not a folder"
        raise Invalid("not_found", message, "list_files shows what is there.")
    return folder


def _stage(policy: Policy, simple: Simple, cwd: str, lookups: Lookups) -> tuple[Stage, Chain]:
    argv: list[str] = []
    for word in simple.words:
        argv += expand(word, cwd, lookups)
        if len(argv) > MAX_WORDS:
            raise too_many("arguments", MAX_WORDS)
    name, program = locate(policy, argv[0], cwd, lookups)
    reading = Reading(policy, lookups, cwd, argv)
    read_program(reading, name)
    chain = reading.rules
    for variable, value in simple.env:
        if variable not in _HARMLESS.split() and not any(variable in rule.env for _, rule in chain):
            problem = f"the variable {variable} may not be set"
            raise reading.refusal(problem, "run it without.", ("env", variable))
        if variable.endswith("PATH"):
            for path in value.split(":"):
                check_path(path, cwd, lookups)
    redirects = []
    for descriptor, operator, word in simple.redirects:
        target = with_home(word, lookups).text
        if operator != ">&" and target != "/dev/null":
            target = lookups.resolve(target or ".", cwd)
            if not target or lookups.type_of(target) in ("dir", "other"):
                message = f'cannot redirect with "{visible_line(word.text)}": it is not a regular file'
                raise Invalid("invalid_arguments", message, "name a file in the workspace, or /dev/null.")
        redirects.append(Redirect(descriptor, _MODES[operator], target))
    secrets = tuple(dict.fromkeys(name for _, rule in chain for name in rule.secrets))
    return Stage(tuple(argv), program, cwd, tuple(simple.env), tuple(redirects), secrets), chain


def _reads_only(chain: Chain) -> bool:
    return any(rule.read_only for _, rule in chain)


def _keep_privileges_apart(chains: list[Chain]) -> None:
    """The stages share one sandbox, so none may ride on what another's rule grants."""
    grants = [_grants(chain) for chain in chains]
    everything = set().union(*grants)
    for chain, own in zip(chains, grants, strict=True):
        missing = everything - own
        # A read-only workspace does not tame a local program: the agent can replace it.
        inert = _reads_only(chain) and not any(rule.local for _, rule in chain)
        if missing and ("no sandbox" in missing or not inert):
            names, _ = chain[-1]
            message = f"{' '.join(names)} cannot share a command with one that runs with {min(missing)}"
            raise Refusal(message, "send them as separate commands.", names, None)


def _grants(chain: Chain) -> set[str]:
    grants = {f"the secret {name}" for _, rule in chain for name in rule.secrets}
    if any(rule.network for _, rule in chain):
        grants.add("network access")
    if any(rule.unsandboxed for _, rule in chain):
        grants.add("no sandbox")
    return grants


def _credit(chain: Chain) -> str:
    sources = ", ".join(dict.fromkeys(rule.source for _, rule in reversed(chain)))
    lifted = "".join(f"; lifts a denial in {rule.lifts}" for _, rule in chain if rule.lifts)
    return f"{' '.join(names[-1] for names, _ in chain)} ({sources}{lifted})"


def _text(simples: list[Simple], stages: list[Stage]) -> str:
    text = ""
    for simple, stage in zip(simples, stages, strict=True):
        words = [f"{name}={shlex.quote(value)}" for name, value in stage.env]
        words += map(shlex.quote, stage.argv or [word.text for word in simple.words])
        for descriptor, operator, target in simple.redirects:
            number = "2" if descriptor == 2 else ""
            words.append(number + operator + shlex.quote(target.text))
        if text:
            text += "; " if simple.after == ";" else f" {simple.after} "
        text += " ".join(words)
    return text
