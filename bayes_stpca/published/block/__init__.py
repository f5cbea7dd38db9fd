"""The thesis's block Laplace approximation for StPCA.

`em` finds the MAP, `hessian` the curvature of each column, and `tuning` the kernel's
hyper-parameters. Other packages need only `laplace`.
"""
