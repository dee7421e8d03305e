"""Prebuilt releases in place of the sdists that a plan would compile."""
