"""The thesis's block Laplace approximation for StPCA."""
