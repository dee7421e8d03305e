"""Plan a lock, tell whether it is out of date, and write it again with its spec."""
