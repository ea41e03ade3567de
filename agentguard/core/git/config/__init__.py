"""What becomes of a command's changes to a repository's configuration."""
