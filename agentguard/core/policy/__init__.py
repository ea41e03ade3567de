"""Decisions from TOML: values in, decision out."""
