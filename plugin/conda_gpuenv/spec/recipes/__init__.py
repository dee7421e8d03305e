"""Specs with a name, kept where others can use them."""
