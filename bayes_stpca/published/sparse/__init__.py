"""SpStPCA's path over the L1 scale, and its Laplace approximation at a mode with zeros."""
