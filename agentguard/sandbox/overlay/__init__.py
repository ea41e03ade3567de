"""The `namespaces` backend: the plan as an overlay on the workspace's own path."""
