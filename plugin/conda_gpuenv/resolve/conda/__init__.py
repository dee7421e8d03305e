"""The adapter for conda's solver."""
