"""Sandboxes that a service rents out. Three processes take part, as with a shared ssh connection.

`backend` is in the guard, `keeper` holds the maker's SDK and one sandbox, and `session` carries the streams
of one line of sh.
"""
