"""Staged changes: keep, show, apply and undo them."""
