"""An agent's own client, confined on the plan's view. Its changes join the plan. No tool reaches it."""
