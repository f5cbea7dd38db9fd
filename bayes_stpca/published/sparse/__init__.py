"""SpStPCA's path over the L1 scale, and its Laplace approximation at a mode with zeros.

`path` follows the MAP with the M-step of `coordinate_descent`. `nonsmooth` approximates the
posterior there, with the Gaussians of `constrained`. Other packages need only `path` and `laplace`.
"""
