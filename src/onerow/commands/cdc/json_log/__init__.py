"""Reads a log of JSON events: parses them, types their columns, and finds those that cannot be applied."""
