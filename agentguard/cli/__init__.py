"""The operator's commands and the agent's shell wrappers."""
