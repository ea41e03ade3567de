"""Run a checked command, confined, on the plan's view, and report what it changed."""
