"""Infers a table's key from a sample of its rows, for `scan` and `keys`."""
