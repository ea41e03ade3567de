"""Containers and ssh: backends that run the command through a shell elsewhere."""
