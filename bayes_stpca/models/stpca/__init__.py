"""Structured PCA: a Gaussian process prior on each column of the loadings."""
