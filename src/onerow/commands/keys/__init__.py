"""The `keys` command."""
