"""The `fingerprint` command."""
