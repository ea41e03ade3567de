"""What the relay is given: the models that a wrapped client reaches, and on what terms."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentguard.core.wrap.given import ModelServer


class Models(NamedTuple):
    servers: Sequence[ModelServer]
    has_tools: bool  # whether a provider may search and fetch
    record: Callable[..., object]  # logs a request, before it goes out
