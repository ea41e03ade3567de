"""A private copy of the plan's view, for backends that cannot mount an overlay. These names are public."""

from agentguard.sandbox.mirror.copy import Mirror, Record, Rewriter, check_size, fresh_mtime, left_out

__all__ = ["Mirror", "Record", "Rewriter", "check_size", "fresh_mtime", "left_out"]
