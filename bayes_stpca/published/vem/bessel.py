"""The evidence of noiseless gsPPCA, in closed form, along a ranking of the variables.

The q active variables of a sample are Wy, with y ~ N(0, I_d) and W_kj ~ N(0, α⁻²). Their marginal
density is a multivariate Bessel one. As in the published method, the evidence is the product of
these densities over samples, as if W were drawn afresh for each: it is a selection criterion, and
not the marginal likelihood of a shared W.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike
from scipy.special import gammaln, kve

# From this order on, five terms of Debye's expansion give log K to 1e-10.
_LARGE_ORDER = 50
_DEBYE_TERMS = 5
# A radius this small beside the typical one is zero but for single-precision rounding.
_NEGLIGIBLE_RADIUS = 1e-6
_SIZES_PER_BLOCK = 256
_MAX_NEWTON_STEPS = 100


class EvidencePath(NamedTuple):
    """For each number of active variables, the largest log evidence and the α that attains it."""

    sizes: np.ndarray
    log_evidence: np.ndarray
    alpha: np.ndarray


def evidence_path(ranked: np.ndarray, n_components: int, noise_variance: float) -> EvidencePath:
    """Score the models in which the first 1, 2, ..., p columns of `ranked` (n x p) are active.

    The density has a pole at the origin once q ≥ d. A sample that lies there would decide the
    selection alone, so it is left out of the whole path.
    """
    squares = ranked**2
    radii = np.sqrt(np.cumsum(squares, axis=1))
    negligible = _NEGLIGIBLE_RADIUS * np.sqrt(np.mean(radii**2, axis=0))
    kept = (radii > negligible)[:, n_components - 1]
    radii = np.maximum(radii, negligible)[kept]
    n, p = radii.shape

    sizes = np.arange(1, p + 1)
    alpha = np.empty(p)
    active = np.empty(p)
    for start in range(0, p, _SIZES_PER_BLOCK):
        block = slice(start, start + _SIZES_PER_BLOCK)
        r = radii[:, block]
        q = sizes[block]
        alpha[block] = _best_alpha(r, q, n_components)
        active[block] = log_density(r, q, n_components, alpha[block]).sum(axis=0)

    as_noise = -0.5 * (
        squares[kept].sum(axis=0) / noise_variance + n * np.log(2 * np.pi * noise_variance)
    )
    inactive = np.append(np.cumsum(as_noise[:0:-1])[::-1], 0.0)
    return EvidencePath(sizes, active + inactive, alpha)


def log_density(radius: ArrayLike, size: ArrayLike, d: int, alpha: ArrayLike) -> np.ndarray:
    """The log density of `size` active variables, at a point whose norm is `radius`."""
    r = np.asarray(radius)
    q = np.asarray(size)
    order = (q - d) / 2
    constant = np.log(2) - q / 2 * np.log(np.pi) - gammaln(d / 2)
    return (
        constant
        + (q + d) / 2 * (np.log(alpha) - np.log(2))
        - order * np.log(r)
        + log_bessel_k(order, np.multiply(alpha, r))
    )


def log_bessel_k(order: ArrayLike, x: ArrayLike) -> np.ndarray:
    """log K_order(x) for x > 0, also where K itself overflows."""
    order, x = np.broadcast_arrays(np.abs(order), np.asarray(x, dtype=float))
    large = order >= _LARGE_ORDER
    result = np.empty(x.shape)
    result[large] = _log_k_large_order(order[large], x[large])
    result[~large] = _log_k_small_order(order[~large], x[~large])
    return result


def _log_k_small_order(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    direct = np.log(kve(order, x)) - x
    # K overflows only where x is so small that its leading term (DLMF 10.30.2) is exact.
    leading = gammaln(order) - np.log(2) + order * np.log(2 / x)
    return np.where(np.isfinite(direct), direct, leading)


def _debye_polynomials() -> list[Polynomial]:
    """U_0, U_1, ..., by the recurrence DLMF 10.41.9."""
    t = Polynomial([0, 1])
    terms = [Polynomial([1])]
    while len(terms) < _DEBYE_TERMS:
        last = terms[-1]
        terms.append(t**2 * (1 - t**2) * last.deriv() / 2 + ((1 - 5 * t**2) * last).integ() / 8)
    return terms


_DEBYE_POLYNOMIALS = _debye_polynomials()


def _log_k_large_order(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Debye's expansion (DLMF 10.41.4), which is uniform in x."""
    root = np.sqrt(order**2 + x**2)
    t = order / root
    series = np.zeros_like(x)
    for polynomial in reversed(_DEBYE_POLYNOMIALS):
        series = polynomial(t) - series / order
    return np.log(series * np.sqrt(np.pi / (2 * root))) - root + order * np.log((order + root) / x)


def _best_alpha(radii: np.ndarray, sizes: np.ndarray, d: int) -> np.ndarray:
    """For each column of `radii`, solve mean h(αr) = d, where h(x) = x K_{ν-1}(x) / K_ν(x).

    h is increasing and concave in x², so Newton's method in α² rises to the root from below.
    """
    order = (sizes - d) / 2
    alpha = np.sqrt(d * sizes / np.mean(radii**2, axis=0))
    for _ in range(_MAX_NEWTON_STEPS):
        x = alpha * radii
        h = x * np.exp(log_bessel_k(order - 1, x) - log_bessel_k(order, x))
        slope = np.mean(h**2 + 2 * order * h - x**2, axis=0) / 2  # of mean h, in log α²
        step = (d - h.mean(axis=0)) / slope
        alpha *= np.sqrt(np.maximum(1 + step, 0.01))  # a start above the root could pass zero
        if np.abs(step).max() < 1e-5:  # the error left is about the square of the step
            break
    return alpha
