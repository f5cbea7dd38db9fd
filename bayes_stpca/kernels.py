"""Kernels for the loadings of StPCA and SpStPCA."""

from bayes_stpca.models.kernels import (
    Custom,
    Independent,
    Matern,
    MelkumyanRamos,
    RationalQuadratic,
    SquaredExponential,
)

__all__ = [
    "Custom",
    "Independent",
    "Matern",
    "MelkumyanRamos",
    "RationalQuadratic",
    "SquaredExponential",
]
