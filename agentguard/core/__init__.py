"""The promise, whatever the backend or front end: what is approved is exactly what changes."""
