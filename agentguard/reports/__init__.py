"""Timelines, HTML and OTLP from the log."""
