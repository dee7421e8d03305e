"""What `add` and `remove` do to an environment's spec."""
