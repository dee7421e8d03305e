"""Change the packages in a user's file, and keep all else as it is. A module for each kind of file."""
