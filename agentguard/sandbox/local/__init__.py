"""What the backends that start commands on this host have in common."""
