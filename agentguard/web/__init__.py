"""The review page: a server on the loopback, and the files in `page/` that it hands to a browser."""
