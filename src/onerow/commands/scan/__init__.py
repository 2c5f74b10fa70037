"""The `scan` command."""
