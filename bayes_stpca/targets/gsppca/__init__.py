"""gsPPCA's collapsed density and its pilot."""
