"""Read a program's arguments by its rule. A word that the rule does not describe is refused."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from agentguard.base.display import some, visible_line
from agentguard.core.policy import machine
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy, Rule
from agentguard.core.policy.rules import rule_for
from agentguard.core.policy.schema import MAX_DEPTH, is_preset, typo_of
from agentguard.errors import Denied, GuardError

Names = tuple[str, ...]  # a program and its subcommands
Remedy = tuple[str, object] | None  # a rule's key, and what it lacks
Chain = list[tuple[Names, Rule]]  # the rules that a stage's words passed through
Values = list[tuple[str, str]]  # each after its kind

_ALLOW = ("decision", "allow")
_PATH_IN_REVISION = r"(?s)(?::[0-3]|[^:]*):([^/(!^].*)"


class Refusal(Denied):
    """`remedy` is the narrowest setting, under the table `names`, that would lift it.

    `argv` is the refused program's, if its rule is what stands in the way.
    """

    def __init__(self, message: str, hint: str, names: Names, remedy: Remedy, argv: Names = ()) -> None:
        super().__init__("command_denied", visible_line(message), visible_line(hint))
        self.names = names
        self.remedy = remedy
        self.argv = argv


@dataclass
class Reading:
    """One stage so far: its words as they will run, and the rules that they passed through."""

    policy: Policy
    lookups: Lookups
    cwd: str
    argv: list[str]
    in_shell: bool = False  # what a wrapper starts will be judged in its turn
    has_network: bool = False  # as all else in its sandbox does, so no rule gives it more by that
    rules: Chain = field(default_factory=list)
    own_words: int = 1  # where those of the latest rule begin
    tools_at: list[int] = field(default_factory=list)  # the words that name a program for another to start

    @property
    def named(self) -> tuple[str, ...]:
        """The words, with the program by its rule's name."""
        (name, *_), _ = self.rules[0]
        return name, *self.argv[1:]

    def as_it_counts(self, rule: Rule) -> Rule:
        return replace(rule, network=False) if self.has_network else rule

    def may_write(self) -> None:
        self.rules[:] = [(names, replace(rule, read_only=False)) for names, rule in self.rules]

    def refusal(self, problem: str, hint: str = "", remedy: Remedy = None, table: Names = ()) -> Refusal:
        """By the latest rule. `table` is where the remedy goes, if not in that rule's own."""
        names, rule = self.rules[-1]
        message = f"{' '.join(names)}: {problem} ({rule.source})"
        way = f"{rule.reason} {hint[:1].upper()}{hint[1:]}" if rule.reason else hint
        return Refusal(message, way.strip(), table or names, remedy, tuple(self.argv))


def read_program(reading: Reading, name: str) -> None:
    """Check the words after the first as the arguments of the program `name`."""
    rule, unlisted = rule_for(reading.policy, name), reading.policy.approvals.unlisted
    if rule is None and unlisted != "deny":
        rule = Rule(unlisted, any_args=True, source=machine.setting(reading.policy, "approvals.unlisted"))
    if rule is None:
        hint = "" if reading.lookups.installed(name) else typo_of(name, reading.policy.commands)
        files = (source.name for sources in reading.policy.commands.values() for source in sources)
        if not any(map(is_preset, files)):
            hint = 'this policy extends no preset; extends = ["default"] brings the usual programs. '
        message = f'"{name[:200]}" is not an allowed program: no rule lists it'
        if machine.decides(reading.policy, "approvals.unlisted"):
            message += f", and {machine.setting(reading.policy, 'approvals.unlisted')}"
        raise Refusal(message, hint.strip(), (name[:200],), _ALLOW, tuple(reading.argv))
    if reading.in_shell and rule.wrapper and rule.decision == "deny":
        rule = replace(rule, decision="allow", any_args=True)
    as_given = list(reading.argv)
    try:
        _read(reading, (name,), rule, 1)
    except GuardError as error:
        _, last = reading.rules[-1]
        is_privileged = any(passed.grants for _, passed in reading.rules)
        # A command may write a file of its own at a hidden path, and a script may go on to read that.
        reads_hidden = error.code == "hidden_path" and last.read_only and not reading.in_shell
        if not last.other_args or last.decision == "deny" or is_privileged or reads_hidden:
            raise
        reading.argv[:] = as_given
        _let_through(reading)


def _let_through(reading: Reading) -> None:
    """Words that no rule describes can do anything, but must not hide a subcommand's rule."""
    _, rule = reading.rules[-1]
    words = reading.argv[reading.own_words :]
    if words and words[0].startswith(("-", "+")):
        # The first may be a flag's value, so a later one counts too if it is not simply allowed.
        for index, word in enumerate(word for word in words if word in rule.subcommands):
            inner = reading.as_it_counts(rule.subcommands[word])
            if inner.decision != "allow" or (index == 0 and (inner.grants or not inner.other_args)):
                raise _out_of_place(reading, word) from None
    reading.may_write()


@lru_cache(maxsize=256)
def _flag_table(listed: tuple[str, ...]) -> tuple[dict[str, str], bool]:
    """Each flag's kinds, and whether the program reads flags as getopt does."""
    flags = {name: kind for name, _, kind in (flag.partition("=") for flag in listed)}
    # find and go spell long flags with one dash. They group nothing, and go on reading flags after `--`.
    return flags, not any(re.match(r"-[a-z]{2}", name) for name in flags)


def _read(reading: Reading, names: Names, rule: Rule, position: int) -> None:
    too_deep = len(reading.rules) > 2 * MAX_DEPTH
    if rule.offline and re.search(rule.offline[1:-1], " ".join(reading.argv[position:])):
        rule = replace(rule, network=False, secrets=())
    reading.rules.append((names, reading.as_it_counts(rule)))
    reading.own_words = position
    if rule.decision == "deny":
        raise reading.refusal("the policy denies it", remedy=_ALLOW)
    if too_deep:
        raise reading.refusal("too many programs wrap each other", "run the last one directly.")
    if rule.any_args:
        return _read_any(reading, names, rule, position)
    argv = reading.argv
    flags, getopt = _flag_table(rule.flags)
    values: Values = []
    operands: list[str] = []
    ended = False
    while position < len(argv):
        word = argv[position]
        if word in rule.subcommands and not operands and not ended:
            _check_values(reading, rule, values, [])
            return _read(reading, (*names, word), rule.subcommands[word], position + 1)
        if word == "--" and getopt and not ended:
            ended = True
        elif word.startswith("-") and word != "-" and not ended:
            taken, position = _flag_values(reading, flags, position, getopt)
            values += taken
        elif rule.subcommands and not rule.args:
            problem = f'"{word[:200]}" is not an allowed subcommand of {" ".join(names)}'
            raise reading.refusal(problem, _choices(rule), _ALLOW, (*names, word[:200]))
        elif not rule.args:
            raise reading.refusal(
                f'the argument "{word[:200]}" is not allowed', "leave it out.", ("args", word)
            )
        elif rule.args == ("tool",):
            _check_values(reading, rule, values, [])
            return _read_tool(reading, position)
        elif word in rule.subcommands and rule.subcommands[word].decision != "allow":
            raise _out_of_place(reading, word)  # as in `make all deploy`
        else:
            operands.append(word)
        position += 1
    if (rule.subcommands and rule.args is None) or rule.args == ("tool",):
        remedy = None if rule.args else ("args", None)
        raise reading.refusal("it is not allowed on its own", _choices(rule), remedy)
    return _check_values(reading, rule, values, operands)


def _read_any(reading: Reading, names: Names, rule: Rule, position: int) -> None:
    words = reading.argv[position:]
    if words and words[0] in rule.subcommands:
        inner = rule.subcommands[words[0]]
        if not inner.flags and inner.args is None:  # it is there for its decision, not to narrow the grammar
            inner = replace(inner, any_args=True)
        _read(reading, (*names, words[0]), inner, position + 1)
    elif words and words[0].startswith(("-", "+")):
        # Unlisted flags may take values, so any word could be the subcommand, and dodge its rule.
        for word in words:
            if word in rule.subcommands:
                raise _out_of_place(reading, word)


def _out_of_place(reading: Reading, word: str) -> Refusal:
    return reading.refusal(f'"{word}" has a rule of its own', f'put "{word}" first.')


def _read_tool(reading: Reading, position: int) -> None:
    # The wrapper looks in the project first, so it could only ever start a project's own tool faithfully.
    name = reading.argv[position]
    tool = rule_for(reading.policy, name)
    if tool is None or not tool.local:
        problem = f'"{name[:200]}" is not one of the project tools that it may start'
        hint = f"run `{name}` directly." if tool and tool.decision != "deny" else ""
        remedy = None if tool else ("local", True)
        raise reading.refusal(problem, hint, remedy, (name[:200],))
    reading.tools_at.append(position)
    _read(reading, (name,), tool, position + 1)


def _choices(rule: Rule) -> str:
    allowed = [name for name, sub in rule.subcommands.items() if sub.decision != "deny"]
    return f"allowed are {some(allowed, 60)}." if allowed else ""


def _flag_values(reading: Reading, flags: dict[str, str], at: int, getopt: bool) -> tuple[Values, int]:
    """The values of the flag at that position, and the position of the last word that it takes."""
    word = reading.argv[at]
    kinds, attached = _flag(reading, flags, at, getopt)
    last = at + len(kinds) - len(attached)
    given = attached + reading.argv[at + 1 : last + 1]
    if len(given) < len(kinds):
        raise reading.refusal(f"{word} needs a value", "give it one.")
    return list(zip(kinds, given, strict=True)), last


def _flag(reading: Reading, flags: dict[str, str], at: int, getopt: bool) -> tuple[list[str], list[str]]:
    """The kinds of the values that the word's flag takes, and the value that is part of the word."""
    word = reading.argv[at]
    if "-NUM" in flags and re.fullmatch("-[0-9]+", word):
        return [], []
    is_long = word.startswith("--") or not getopt or (not flags and word[1:3].isalpha())
    if is_long:
        name, equals, value = word.partition("=")
        if getopt and name not in flags:
            # Spelt out, because the program may know another flag by the short form.
            name = _spelt_out(name, flags)
            if reading.in_shell and name + equals + value != word:  # a shell passes it on as it was written
                raise reading.refusal(f'"{word.partition("=")[0]}" is cut short', f"write {name}.")
            reading.argv[at] = name + equals + value
        if name not in flags:
            raise _no_flag(reading, flags, name, f"{name}=text" if equals else name)
        if equals and not flags[name]:
            raise reading.refusal(f"{name} takes no value", "leave it out.", ("flags", name + "=?"))
        return _kinds(flags[name], [value] if equals else [])
    for end, letter in enumerate(word[1:], 2):
        name = f"-{letter}"
        if name not in flags:
            raise _no_flag(reading, flags, name, "-NUM" if word[1:].isdigit() else name)
        if flags[name]:
            # Of `-f=FILE` some programs drop the =, and only then can the path lead outside.
            return _kinds(flags[name], [word[end:].removeprefix("=")] if word[end:] else [])
    return [], []


def _spelt_out(name: str, flags: dict[str, str]) -> str:
    longer = [flag for flag in flags if flag.startswith(name)]
    # A whole word, as --force is of --force-with-lease, is more likely a flag in its own right.
    is_cut_short = len(longer) == 1 and len(name) > 2 and longer[0][len(name)].islower()
    return longer[0] if is_cut_short else name


def _kinds(kind: str, attached: list[str]) -> tuple[list[str], list[str]]:
    return ([], []) if kind in ("", "?") else (kind.split(","), attached)


def _no_flag(reading: Reading, flags: dict[str, str], flag: str, form: str) -> Refusal:
    _, rule = reading.rules[-1]
    hint = f"allowed are {some(list(flags), 25)}." if flags else "it takes no flags."
    hint = hint if rule.reason else f"leave it out; {hint}"
    close = typo_of(flag, flags) if len(flag) > 2 else ""
    return reading.refusal(f'"{flag[:200]}" is not an allowed flag', close + hint, ("flags", form))


def _check_values(reading: Reading, rule: Rule, values: Values, operands: list[str]) -> None:
    kinds = rule.args or ("none",)
    # grep -e PATTERN: every operand is then a file.
    start = 1 if any(kind == "first" for kind, _ in values) else 0
    values = [(kinds[0] if kind == "first" else kind, value) for kind, value in values]
    last = len(kinds) - 1  # which serves for all further operands
    values += [(kinds[min(index, last)], word) for index, word in enumerate(operands, start)]
    for kind, value in values:
        if kind == "folder":
            reading.cwd = reading.lookups.resolve(value or ".", reading.cwd)
    for kind, value in values:
        if kind == "revision" and value.startswith("--"):
            # `git stash list` drops the `--`, and hands what follows it to `git log` as flags.
            raise reading.refusal(f'"{value[:200]}" looks like a flag', "put ./ before a path.")
        if kind in ("path", "revision"):
            check_path(value, reading.cwd, reading.lookups)
            inside = re.fullmatch(_PATH_IN_REVISION, value) if kind == "revision" else None
            if inside:
                check_path(inside[1], reading.cwd, reading.lookups)
        elif kind not in ("text", "folder") and not (kind[0] == "/" and re.fullmatch(kind[1:-1], value)):
            raise reading.refusal(f'the argument "{value[:200]}" is not allowed')


def check_path(path: str, cwd: str, lookups: Lookups) -> None:
    if not re.fullmatch(r"-?|/dev/(null|zero|stdin|urandom|fd/[0-9]+)", path):
        lookups.locate(path, cwd)
        if "::" in path:  # a test's id, as in tests/test_a.py::test_b
            check_path(path.partition("::")[0], cwd, lookups)
