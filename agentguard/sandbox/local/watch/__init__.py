"""The host's look at a running command's calls: each program that starts, and folders that are renamed.

A process can change its arguments after they were read. So this keeps the record honest and catches
mistakes; it is the sandbox that confines.
"""
