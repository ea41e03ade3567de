"""Runs: a confined process tree on a version of a plan."""
