"""From what a command left in a folder to its effects."""
