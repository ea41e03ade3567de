"""Bring the person's own set-up of a client into the sandbox, and keep their credentials at the relay."""
