"""Which file each library name gives, by a model of the loader and of the activated shell."""
