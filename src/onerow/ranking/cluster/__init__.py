"""Ranking on a cluster."""
