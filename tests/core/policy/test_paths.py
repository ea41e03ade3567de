import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.core.policy.paths import PathRules
from tests.support import git, populate
from tests.sweeps import rounds

FILES = ["b", "ab", "1", "a/a", "a/b/a", "a/b/b/1", "a/ab/b", "ba/b/a", "ba/1", "a/x\ny", "a/b\n", "*"]
FOLDERS = ["a", "a/b", "a/b/b", "a/ab", "ba", "ba/b"]
NAMES = [
    "a",
    "b",
    "*",
    "**",
    "a*",
    "*b",
    "?",
    "??",
    "[ab]",
    "[!a]",
    "[a-c]*",
    "[[:digit:]]",
    "x*",
    r"\*",
    "*a*",
]
PATTERNS = st.builds(
    lambda negate, root, names, slash: negate + root + "/".join(names) + slash,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/"]),
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=4),
    st.sampled_from(["", "", "/"]),
)


def test_rules_agree_with_git(ws):
    populate(ws, dict.fromkeys(FILES, ""))
    git(ws, "init", "-q")

    @settings(max_examples=rounds(400))
    @given(st.lists(PATTERNS, min_size=1, max_size=4))
    def agree(patterns):
        (ws / ".gitignore").write_text("\n".join(patterns) + "\n")
        argv = ["git", "check-ignore", "--no-index", "-z", "--stdin"]
        done = subprocess.run(argv, cwd=ws, input="\0".join(FILES + FOLDERS), capture_output=True, text=True)
        rules = PathRules(patterns)
        ours = {path for path in FILES + FOLDERS if rules.matches(path, path in FOLDERS)}
        assert ours == set(done.stdout.split("\0")) - {""}

    agree()


def test_fold_ignores_case():
    assert PathRules([".env"], fold=True).matches("a/.ENV")
    assert not PathRules([".env"]).matches("a/.ENV")


def test_many_stars_do_not_backtrack():
    assert not PathRules(["*a" * 40 + "*b", "**/a/" * 30 + "b"]).matches("/".join(["a"] * 100 + ["a" * 250]))


def test_leads_to_names_the_folders_above_an_anchored_pattern():
    rules = PathRules(["config/*/key", "loose", "docs/**/x"])
    asked = ["config", "config/prod", "config/prod/key", "loose", "docs", "docs/a", "src"]
    assert [path for path in asked if rules.leads_to(path)] == ["config", "config/prod", "docs"]


def test_no_rules_match_nothing_and_no_rule_matches_the_root():
    assert not PathRules([]) and not PathRules([]).matches("a")
    assert not PathRules(["*"]).matches("", True)


@pytest.mark.parametrize(
    ("path", "is_dir", "hidden"),
    [
        (".env", False, True),
        ("api/.env.production", False, True),
        (".ssh/config", False, True),
        (".env.example", False, False),
        (".env.local.example", False, False),
        (".env", True, False),
        (".env/bin/python", False, False),
        (".venv/lib/certifi/cacert.pem", False, False),
        ("id_rsa.pub", False, False),
    ],
)
def test_default_hidden_list_is_narrow(load, path, is_dir, hidden):
    assert PathRules(load().paths.hidden).matches(path, is_dir) == hidden


def test_default_scratch_spares_a_source_folder_named_target(load):
    scratch = PathRules(load().paths.scratch)
    assert scratch.matches("target/x") and scratch.matches("crate/target/debug/x")
    assert not scratch.matches("src/target/mod.rs")
