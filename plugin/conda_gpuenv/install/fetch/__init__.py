"""Bringing a plan's files into the caches."""
