"""Putting fetched packages into a prefix."""
