"""The `snapshot` command."""
