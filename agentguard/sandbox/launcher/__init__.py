"""The process that starts commands: one thread, as a new user namespace needs, and small, so it forks fast.

It runs under `python -I -S`, so these modules import only the standard library and each other.
"""
