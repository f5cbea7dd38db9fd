"""StPCA's collapsed density, its tables and its pilot."""
