"""How a wrapped client reports to agentguard, and hears the review: what its `hooks.toml` holds."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from agentguard.integrations.clients import read_part
from agentguard.integrations.clients.settings import ClientSettings


class Hooks(ClientSettings, frozen=True):
    """Each moment, such as `$prompt`, stands for the shell command that reports it and prints the answer.

    `$nudge` is the prompt that wakes the client, `$program` is the client's path as a shell's word, and
    `$folder` has the files. All are escaped for a string of JSON, TOML or JavaScript.
    """

    dialect: Mapping[str, Any] = {}  # core/wrap/dialect.py has its keys


def hooks_for(name: str, major: str, values: Mapping[str, str]) -> Hooks:
    hooks = msgspec.convert(read_part(name, major, "hooks"), Hooks)
    filled = hooks.filled({key: json.dumps(text, ensure_ascii=False)[1:-1] for key, text in values.items()})
    return Hooks(filled.arguments, filled.environment, filled.files, hooks.dialect)
