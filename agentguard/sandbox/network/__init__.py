"""The sandbox's one way out."""
