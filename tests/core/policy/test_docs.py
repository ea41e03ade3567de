import re
from pathlib import Path

import msgspec

from agentguard.core.policy.model import Policy, Rule
from agentguard.reports.policy.examples import examples, failure

PAGE = (Path(__file__).parents[3] / "docs/policy.md").read_text()


def test_the_pages_policies_load_and_their_examples_hold(load, lookups_for):
    blocks = re.findall(r"```toml\n(?:extends.*?\n)?(.*?)```", PAGE, re.DOTALL)
    policy = load("".join(blocks), extends=())
    lookups = lookups_for(policy)
    assert [failure(example, policy, lookups) for example in examples(policy)] == [None, None]


def test_the_page_names_every_key():
    sections = msgspec.to_builtins(Policy()).values()
    keys = [key for section in sections if isinstance(section, dict) for key in section]
    keys += [key for key in Rule.__struct_fields__ if key not in ("source", "lifts")]
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]", PAGE)] == []
