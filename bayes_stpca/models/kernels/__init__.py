"""Kernels: K = signal_variance · R(shape) + nugget · I.

Each hyper-parameter takes a number (fixed), a NumPyro distribution (its prior), or nothing (a
default prior scaled to the data).
"""

from bayes_stpca.models.kernels.base import Independent, Kernel, or_default_length
from bayes_stpca.models.kernels.custom import Custom
from bayes_stpca.models.kernels.stationary import (
    Matern,
    MelkumyanRamos,
    RationalQuadratic,
    SquaredExponential,
)

__all__ = [
    "Custom",
    "Independent",
    "Kernel",
    "Matern",
    "MelkumyanRamos",
    "RationalQuadratic",
    "SquaredExponential",
    "or_default_length",
]
