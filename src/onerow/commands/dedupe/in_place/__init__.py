"""`dedupe --in-place`, on tables and on files."""
