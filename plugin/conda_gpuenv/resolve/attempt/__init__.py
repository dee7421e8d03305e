"""One try at a plan under given constraints. `steps` puts the parts in order."""
