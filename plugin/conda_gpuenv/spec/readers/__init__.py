"""A reader for each kind of file that describes an environment."""
