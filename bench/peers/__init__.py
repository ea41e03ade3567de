"""What agentguard is measured against."""
