import contextlib
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.core.policy.commands import secret_names
from agentguard.core.policy.in_force import load_policy
from agentguard.core.policy.load import read_sources
from agentguard.core.policy.paths import PathRules
from agentguard.core.policy.rules import rule_for
from agentguard.core.policy.trust import record_trust, trust_hash
from agentguard.errors import Denied, Invalid
from agentguard.reports.policy.render import render
from tests.support import populate, refused_with
from tests.sweeps import rounds

SAMPLE = """extends = ["default"]

[approvals]
write = "ask"  # caf\u00e9

[paths]
hidden = ["secrets/", "!.env.test"]

[network]
allow = ["*.example.org:443"]

[commands.tool.subcommands.go]
flags = ["-v --out=path"]
args = ["/a+/", "path"]
secrets = ["TOKEN"]
examples.allow = ["tool go a"]
"""


@pytest.fixture
def named(ws, state_dir):
    return lambda name: load_policy(str(ws), name and str(name), str(state_dir))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_policy_means_the_same_however_it_is_saved(named, tmp_path, encoding, line_end):
    populate(tmp_path, {"p.toml": SAMPLE})
    clean = named(tmp_path / "p.toml")
    populate(tmp_path, {"p.toml": SAMPLE.replace("\n", line_end).encode(encoding)})
    assert named(tmp_path / "p.toml") == clean
    assert clean.approvals.write == "ask" and secret_names(clean) == {"TOKEN"}


@pytest.mark.parametrize(
    ("toml", "says"),
    [
        ("[aprovals]", 'did you mean "approvals"'),
        ("[paths]\nhiden = []", 'did you mean "hidden"'),
        ("[sandbox.ssh]\nhots = 'a'", 'did you mean "host"'),
        ("[commands.x]\nanyargs = true", 'did you mean "any_args"'),
        ("[commands.x.subcommands.y.examples]\nalow = []", 'did you mean "allow"'),
        ("[approvals]\nwrite = 'alow'", 'did you mean "allow"'),
        ("[approvals]\nread = 'plan'", "approvals.read"),
        ("[commands.git.push]\ndecision = 'allow'", "[commands.git.subcommands.push]"),
        ("[commands.'git push']", "[commands.git.subcommands.push]"),
        ("[commands.'*']", "one exact word"),
        ("[commands]\nls = 'allow'", "one table for each name"),
        ("[paths]\nextends = []", "move extends above"),
        ("hash = 'x'", 'unknown key "hash"'),
        ("[commands.x]\nsource = 'x'", "unknown key"),
        ("[paths]\nhidden = '.env'", "Expected `array`"),
        ("[paths]\nhidden = ['./key']", "would match nothing"),
        ("[paths]\nhidden = ['~/key']", "would match nothing"),
        ("[paths]\nhidden = ['config\\key']", "backslash"),
        ("[network]\nallow = ['https://example.org']", "not a host and port"),
        ("[commands.x]\nflags = ['--out=file']", "is not a flag"),
        ("[commands.x]\nargs = ['/(/']", "no regular expression"),
        ("[limits]\ntimeout_seconds = nan", "limits.timeout_seconds"),
        ('[sandbox]\nread = ["\\u0000"]', "NUL"),
        ("version = 2", "version 1 only"),
        ("x = \n", "line 2"),
        ("x = \u201ca\u201d", "straight quotes"),
        pytest.param("x = " + "[" * 5000, "nested too deeply", id="deep values"),
        pytest.param("[commands.x" + ".subcommands.x" * 20 + "]", "nested more than", id="deep rules"),
        pytest.param("#" * 2_000_000, "larger than the limit", id="large"),
    ],
)
def test_a_mistake_is_named(load, toml, says):
    with pytest.raises(Invalid) as caught:
        load(toml)
    assert caught.value.code == "invalid_policy"
    assert says in str(caught.value) and "policy.toml" in caught.value.message


def test_later_files_override_keys_and_add_to_lists(named, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    team = "[approvals]\nwrite='ask'\nread='ask'\n[paths]\nhidden=['a','b']\n[network]\nallow=['a:1','b:1']\n"
    team += "[sandbox]\nread=['sdk','~/tools']\n[tools]\ntoolsets=['files','plan']"
    mine = "extends=['team/t.toml']\n[approvals]\nwrite='allow'\n[paths]\nhidden=['!b','!.env']\n"
    mine += "[network]\nallow=['!a:1','c:1']\n[tools]\ntoolsets=['files']"
    populate(tmp_path, {"team/t.toml": team, "mine.toml": mine})
    policy = named(tmp_path / "mine.toml")
    assert (policy.approvals.write, policy.approvals.read) == ("allow", "ask")
    assert list(filter(PathRules(policy.paths.hidden).matches, ["a", "b", ".env", ".netrc"])) == [
        "a",
        ".netrc",
    ]
    assert policy.network.allow == ("b:1", "c:1")
    assert policy.tools.toolsets == ("files",)
    assert policy.sandbox.read == (f"{tmp_path}/team/sdk", "/home/someone/tools")
    assert policy.files == (f"{tmp_path}/team/t.toml", f"{tmp_path}/mine.toml")


def test_a_preset_extended_twice_does_not_undo_the_file_between(named, tmp_path):
    populate(tmp_path, {"a.toml": "extends=['default']\n[commands.rm]\ndecision='ask'"})
    populate(tmp_path, {"b.toml": "extends=['a.toml','install']"})
    assert rule_for(named(tmp_path / "b.toml"), "rm").decision == "ask"


def test_without_extends_secrets_stay_hidden_and_no_program_is_allowed(named, tmp_path):
    populate(tmp_path, {"p.toml": ""})
    policy = named(tmp_path / "p.toml")
    assert PathRules(policy.paths.hidden).matches(".env") and not policy.commands


def test_circles_missing_files_and_odd_files_are_refused(named, tmp_path):
    populate(tmp_path, {"a.toml": "extends=['b.toml']", "b.toml": "extends=['./a.toml']"})
    populate(tmp_path, {f"{n}.toml": f"extends=['{n + 1}.toml']" for n in range(100)})
    os.mkfifo(tmp_path / "fifo")
    cases = {"a.toml": "circle", "0.toml": "at most 64", "fifo": "not a regular", "ws": "not a regular"}
    for name, says in cases.items():
        with pytest.raises(Invalid, match=says):
            named(tmp_path / name)
    with pytest.raises(Invalid, match='did you mean "readonly"'):
        named("read-only")


def test_both_ends_of_a_linked_policy_are_listed(named, ws, tmp_path):
    populate(ws, {"real.toml": ""})
    (tmp_path / "link.toml").symlink_to(ws / "real.toml")
    assert named(tmp_path / "link.toml").files == (f"{tmp_path}/link.toml", f"{ws}/real.toml")


def test_the_workspaces_policy_counts_only_while_all_its_files_are_trusted(named, ws, state_dir):
    populate(ws, {"agentguard.toml": "extends=['more.toml']", "more.toml": "[approvals]\nwrite='ask'"})
    with refused_with("untrusted_policy"):
        named(None)
    assert named(ws / "agentguard.toml").approvals.write == "ask"
    record_trust(str(state_dir), trust_hash(read_sources(str(ws / "agentguard.toml"))))
    assert named(None).approvals.write == "ask"
    populate(ws, {"more.toml": "[approvals]\nwrite='allow'"})
    with pytest.raises(Denied, match="has changed"):
        named(None)
    populate(state_dir, {"trust.json": "[1"})
    with refused_with("untrusted_policy"):
        named(None)


def test_a_dangling_workspace_policy_does_not_fall_back(named, ws):
    assert named(None) == named("default")
    (ws / "agentguard.toml").symlink_to("gone")
    with refused_with("invalid_policy"):
        named(None)


KEYS = "commands x subcommands paths hidden sandbox ssh read port tools approvals folders extends flags args "
KEYS += "examples allow network limits timeout_seconds decision any_args version env"
VALUES = ["1", "-1", "inf", "true", '""', '"allow"', "[]", "{}", '["a"]', '["!"]', "[1]", "[[]]", "[{}]"]
VALUES += [
    '["[z-a]"]',
    '["[[:x:]]"]',
    '["/a{9999999999}/"]',
    '["\\u0000"]',
    '["~x"]',
    "1979-05-27",
    "9" * 5000,
]
LINES = st.builds(
    lambda keys, value: f"{'.'.join(keys)} = {value}",
    st.lists(st.sampled_from(KEYS.split()), min_size=1, max_size=2)
    | st.sampled_from(KEYS.split()).map(lambda key: ["commands", "git", key]),
    st.sampled_from(VALUES),
)
MUTANTS = st.builds(
    lambda at, cut, new: SAMPLE.encode()[:at] + new + SAMPLE.encode()[at + cut :],
    st.integers(0, len(SAMPLE)),
    st.integers(0, 4),
    st.binary(max_size=3) | st.text("[]\\!*/-=.\"'|", max_size=3).map(str.encode),
)


def test_no_file_crashes_the_loader(named, tmp_path):
    @settings(max_examples=rounds(1000))
    @given(
        st.binary(max_size=40) | MUTANTS | st.lists(LINES, max_size=2).map(lambda x: "\n".join(x).encode())
    )
    def loads_or_refuses(data):
        populate(tmp_path, {"p.toml": data})
        with contextlib.suppress(Invalid):
            policy = named(tmp_path / "p.toml")
            PathRules(policy.paths.hidden).matches("a/b")
            assert all(rule_for(policy, name) for name in policy.commands)

    loads_or_refuses()


def test_the_printed_policy_loads_as_the_same_policy(named, tmp_path):
    populate(tmp_path, {"p.toml": SAMPLE})
    first = render(named(tmp_path / "p.toml"), {})
    populate(tmp_path, {"p.toml": first})
    second = render(named(tmp_path / "p.toml"), {})

    def from_limits_on(text):  # the path lists come before that, and gain the base lists once more
        return [line.partition("  # ")[0] for line in text.partition("[limits]")[2].splitlines()]

    assert from_limits_on(first) == from_limits_on(second)
    assert "[commands.git.subcommands.commit]" in from_limits_on(first)
