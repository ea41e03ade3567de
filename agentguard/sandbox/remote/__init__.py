"""Backends that run the command through a shell elsewhere: in a container, or on another machine."""
