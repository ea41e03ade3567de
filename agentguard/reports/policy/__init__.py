"""What a policy says, and what it would need to say."""
