"""A module for each function of the API, under that function's name."""
