"""The decision on a command: every stage is checked before any runs, and what runs is what was checked."""

import os
import shlex

from msgspec.structs import replace

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.core.policy import machine, shell
from agentguard.core.policy.grammar import Chain, Reading, Refusal
from agentguard.core.policy.lookups import Lookups, expand, metered, too_many, with_home
from agentguard.core.policy.model import Policy
from agentguard.core.policy.programs import locate
from agentguard.core.policy.rules import rule_for, walk
from agentguard.core.policy.schema import is_preset
from agentguard.core.policy.script import Mode, Pipeline, Redirect, Script, Stage
from agentguard.core.policy.split import Simple, Word, split, unsupported
from agentguard.core.policy.starts import add_words, asks, credit, grants, read_start
from agentguard.errors import Denied, GuardError, Invalid

MAX_CHARACTERS = 1 << 20
MAX_STAGES = 100
_MODES: dict[str, Mode] = {"<": "read", ">": "write", ">>": "append", ">&": "dup", "<<": "text"}


def decide(policy: Policy, command: str | list[str], cwd: str, lookups: Lookups) -> Script:
    _check_text(command if isinstance(command, str) else " ".join(command))
    lookups = metered(lookups)
    cwd = lookups.resolve(cwd or ".", "")
    if policy.approvals.shell == "deny":
        return _plain(policy, _simples(command), cwd, lookups)
    simples: list[Simple] = []
    try:
        simples = _simples(command)
        plain = _plain(policy, simples, cwd, lookups)
    except GuardError as error:
        if error.code == "hidden_path" and len(simples) == 1 and not simples[0].redirects:
            raise
        foreseen = shell.foresee(policy, simples, cwd, lookups)
        needs_privileges = any(grants(reading.rules) for reading in foreseen)
        if needs_privileges or (isinstance(command, list) and not shell.is_needed(policy, simples)):
            raise
        return shell.script(policy, command, cwd, lookups, foreseen)
    is_wanted = isinstance(command, str) and policy.approvals.shell == "allow"
    if plain.privileged or not (is_wanted or shell.is_needed(policy, simples)):
        return plain
    if any(map(_was_spelt_out, simples, plain.stages)):
        return shell.script(policy, command, cwd, lookups, shell.foresee(policy, simples, cwd, lookups))
    # With the workspace read-only, the host's programs come before the project's.
    is_hosts = not any(is_within(stage.program or "", lookups.workspace) for stage in plain.stages)
    is_hosts &= not any(stage.argv[:1] == ("which",) for stage in plain.stages)
    bash = shell.script(policy, command, cwd, lookups, [])
    read_only = plain.read_only and is_hosts
    return replace(plain, pipelines=bash.pipelines, text=bash.text, shell=True, read_only=read_only)


def _was_spelt_out(simple: Simple, stage: Stage) -> bool:
    flags = {word.text for word in simple.words if word.text.startswith("--")}
    return not flags.issubset(stage.argv)


def _plain(policy: Policy, simples: list[Simple], cwd: str, lookups: Lookups) -> Script:
    """With no shell."""
    stages: list[Stage] = []
    chains: list[Chain] = []
    asked: list[tuple[str, ...]] = []
    pipelines: list[Pipeline] = []
    for index, simple in enumerate(simples):
        if simple.words[0].text == "cd":
            cwd = _change_folder(simples, index, cwd, lookups)
            stage = Stage((), cwd=cwd)
        else:
            stage, reading = _stage(policy, simple, cwd, lookups)
            chains.append(reading.rules)
            asked += [reading.named] if _is_asked_about(policy, reading.rules) else []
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
        message = f"the command redirects into a file, and {machine.setting(policy, 'approvals.write')}"
        hint = f"leave out the redirection. {machine.who_can_change(policy, 'approvals.write')}"
        raise Denied("command_denied", message, hint)
    return Script(
        tuple(pipelines),
        _text(simples, stages),
        verdict="ask" if any(map(asks, chains)) else "allow",
        read_only=not writes and all(_reads_only(chain) for chain in chains),
        network=any(rule.network for rule in rules),
        unsandboxed=any(rule.unsandboxed for rule in rules),
        mirror=any(rule.mirror for rule in rules),
        rules=tuple(dict.fromkeys(credit(chain) for chain in chains)),
        asked=tuple(asked),
    )


def _is_asked_about(policy: Policy, chain: Chain) -> bool:
    for_network = policy.approvals.network == "ask" and any(rule.network for _, rule in chain)
    return asks(chain) or for_network or policy.approvals.command == "ask"


def secret_names(policy: Policy) -> set[str]:
    """Every variable that some rule hands out. Presets hand out none, so theirs need no parsing."""
    own = [name for name, found in policy.commands.items() if not all(is_preset(s.name) for s in found)]
    programs = filter(None, (rule_for(policy, name) for name in own))
    return {name for program in programs for rule in walk(program) for name in rule.secrets}


def _check_text(whole: str) -> None:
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


def _simples(command: str | list[str]) -> list[Simple]:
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


def _stage(policy: Policy, simple: Simple, cwd: str, lookups: Lookups) -> tuple[Stage, Reading]:
    reading = Reading(policy, lookups, cwd, [])
    add_words(reading, simple.words)
    program = read_start(reading, simple.env)
    argv, chain = reading.argv, reading.rules
    if reading.named[0] == "which" and "-a" not in argv:
        argv[1:] = [_own_tool(policy, word, cwd, lookups) or word for word in argv[1:]]
    redirects = []
    for descriptor, operator, word in simple.redirects:
        target = with_home(word, lookups).text
        if operator not in (">&", "<<") and target != "/dev/null":
            target = lookups.resolve(target or ".", cwd)
            if not target or lookups.type_of(target) in ("dir", "other"):
                message = f'cannot redirect with "{visible_line(word.text)}": it is not a regular file'
                raise Invalid("invalid_arguments", message, "name a file in the workspace, or /dev/null.")
        redirects.append(Redirect(descriptor, _MODES[operator], target))
    secrets = tuple(dict.fromkeys(name for _, rule in chain for name in rule.secrets))
    return Stage(tuple(argv), program, cwd, tuple(simple.env), tuple(redirects), secrets), reading


def _own_tool(policy: Policy, name: str, cwd: str, lookups: Lookups) -> str | None:
    """The project's file that the name would start. A reader's PATH has the host's programs first."""
    _, program = locate(policy, name, cwd, lookups) if "/" not in name else (name, None)
    return program if program and is_within(program, lookups.workspace) else None


def _reads_only(chain: Chain) -> bool:
    return any(rule.read_only for _, rule in chain)


def _keep_privileges_apart(chains: list[Chain]) -> None:
    """The stages share one sandbox, so none may ride on what another's rule grants."""
    everything = set().union(*map(grants, chains))
    for chain in chains:
        missing = everything - grants(chain)
        # A read-only workspace does not tame a local program: the agent can replace it.
        inert = _reads_only(chain) and not any(rule.local for _, rule in chain)
        if missing and ("no sandbox" in missing or not inert):
            names, _ = chain[-1]
            message = f"{' '.join(names)} cannot share a command with one that runs with {min(missing)}"
            raise Refusal(message, "send them as separate commands.", names, None)


def _text(simples: list[Simple], stages: list[Stage]) -> str:
    text = ""
    for simple, stage in zip(simples, stages, strict=True):
        words = [f"{name}={shlex.quote(value)}" for name, value in stage.env]
        words += map(shlex.quote, stage.argv or [word.text for word in simple.words])
        for descriptor, operator, target in simple.redirects:
            number = "2" if descriptor == 2 else ""
            if operator == "<<":  # as a here-string, which keeps it in its place and adds the last newline
                words.append("<<<" + shlex.quote(target.text.removesuffix("\n")))
            else:
                words.append(number + operator + shlex.quote(target.text))
        if text:
            text += "; " if simple.after == ";" else f" {simple.after} "
        text += " ".join(words)
    return text
