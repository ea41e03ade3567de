"""A private copy of the plan's view, for backends that cannot mount an overlay. These names are public."""

from agentguard.sandbox.effects.capture import check_size, left_out
from agentguard.sandbox.effects.mtimes import fresh_mtime
from agentguard.sandbox.mirror.copy import Mirror, Rewriter
from agentguard.sandbox.mirror.index import Copied as Record

__all__ = ["Mirror", "Record", "Rewriter", "check_size", "fresh_mtime", "left_out"]
