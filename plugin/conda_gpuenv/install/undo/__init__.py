"""Making a change to a prefix all or nothing."""
