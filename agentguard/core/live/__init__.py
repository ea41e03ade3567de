"""Keep a job or a client, the plan and the workspace in step while all three change."""
