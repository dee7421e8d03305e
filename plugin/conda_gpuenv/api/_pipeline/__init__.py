"""What the verbs share. None of it is public."""
