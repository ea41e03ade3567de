"""What every backend is given, and what it returns. These names are public; core/backend.py has the text."""

from agentguard.core.backend import Backend, Effect, Job, Outcome, Proxy
from agentguard.core.files import Entry, View
from agentguard.core.policy.model import Policy
from agentguard.core.policy.script import Script

__all__ = ["Backend", "Effect", "Entry", "Job", "Outcome", "Policy", "Proxy", "Script", "View"]
