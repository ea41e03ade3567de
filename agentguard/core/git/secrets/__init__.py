"""What git's folders would give away, and the disguise that the agent gets in its place."""
