"""The agent's side: the one path that every call takes. It starts in path.py."""
