"""The person's git hooks, filters and drivers in a command: each one runs, or git fails and says why."""
