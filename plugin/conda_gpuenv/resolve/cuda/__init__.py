"""One CUDA and one cuDNN for a set of builds, and where they come from."""
