"""The person's side: every decision on a plan. No tool reaches it."""
