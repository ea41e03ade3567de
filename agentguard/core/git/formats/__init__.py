"""Read git's files, as hostile input."""
