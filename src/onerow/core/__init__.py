"""Errors, options, schemas, locations and other basics. Nothing here knows SQL."""
