"""The `enforce` command."""
