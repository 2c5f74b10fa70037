"""The change log formats."""
