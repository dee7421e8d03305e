"""Imports and computations in the environment's own Python."""
