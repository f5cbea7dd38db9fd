"""The algorithms that were published with the models, apart from the exact posteriors.

`block` is StPCA's Laplace approximation, `sparse` has SpStPCA's with its path over the L1 scale,
and `vem` is gsPPCA's variational EM. `variants` says which approximations a model has. This package
imports `targets`, `models` and the layers below them. `inference` and those above may import it.
"""
