"""Backups, and undoing a run."""
