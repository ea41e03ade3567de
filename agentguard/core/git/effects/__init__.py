"""Judge what a command did to git's data."""
