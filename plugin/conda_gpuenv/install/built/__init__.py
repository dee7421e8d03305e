"""Installing what is built from source: the cache of built wheels, their paths and their kernels."""
