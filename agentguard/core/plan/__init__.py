"""Staged changes: keep, apply and undo them."""
