"""The `read` command."""
