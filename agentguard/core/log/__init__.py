"""The hash-chained log: append, redact, read and verify."""
