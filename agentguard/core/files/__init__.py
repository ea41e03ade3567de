"""Confined file access: the only code that opens a path in the user's project."""
