"""What this machine enforces, and what would let it enforce more."""
