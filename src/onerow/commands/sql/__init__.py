"""The `sql` command."""
