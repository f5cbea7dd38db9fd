"""SpStPCA: the structured Gaussian prior on the loadings, times a Laplace prior."""
