"""Sparse structured PCA: StPCA's prior on the loadings, times an L1 term.

`model` has the arguments, and `loadings` the prior. `prior` draws one column, and `normaliser`
measures the constant of its density as a `curve`. Any layer above may import them.
"""
