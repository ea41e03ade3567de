"""A small model loop over a Guard."""
