"""The `dedupe` command."""
