"""A private copy of the plan's view, for backends that cannot mount an overlay. `Mirror` is public."""

from agentguard.sandbox.mirror.copy import Mirror

__all__ = ["Mirror"]
