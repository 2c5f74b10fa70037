"""The `load` command."""
