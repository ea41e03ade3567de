"""What a command is given of this host: folders to read, variables and a home."""
