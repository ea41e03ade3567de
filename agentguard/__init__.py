"""Narrow tools for LLM agents."""
