"""The hash-chained log, its redaction, and queries over it."""
