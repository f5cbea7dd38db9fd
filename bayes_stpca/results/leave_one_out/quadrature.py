"""The integral over a left-out sample's own scores and noise scale, for many pairs at once.

Fisher scoring finds a Gaussian that is near the integrand, and a fixed rule of quasi-random points
integrates their ratio. Where that ratio varies much, a larger rule follows the integrand's moments.
"""

import math
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy.stats

from bayes_stpca.results.leave_one_out.others import Others
from bayes_stpca.results.leave_one_out.regression import PooledRegression
from bayes_stpca.targets.base import batches

_MAX_STEPS = 5
_SETTLED = 0.3  # Sds. The step after one of this size is far smaller.
_LONGEST_STEP = 8.0  # Sds.
_LEAST_POINTS = 32
_POINTS_PER_DIMENSION = 8
# For each later rule: the ratio's relative variance that calls for it, its points as a multiple of
# the first rule's, and its extra width.
_REFINEMENTS = ((0.1, 4, 0.8), (1.0, 32, 1.5))
_FIRST_WIDTH = 0.4


class Integrand(Protocol):
    """The likelihood of P pairs of a draw and a sample."""

    @property
    def others(self) -> Others:
        """With the prior."""

    @property
    def guide(self) -> PooledRegression:
        """A likelihood with nearly the same mode and curvature."""

    @property
    def width(self) -> int:
        """The numbers that one point of one pair needs."""

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """(P, n) at (P, n, K) points."""

    def take(self, at: np.ndarray) -> Self:
        """Some of the pairs."""


class PointSet(NamedTuple):
    """Points and weights for a standard normal's expectations, exact up to the third degree."""

    points: np.ndarray  # (n, K)
    weights: np.ndarray  # (n,)

    @classmethod
    def spread_out(cls, size: int, count: int, extra_width: float) -> "PointSet":
        """Sobol's points and their mirror images, from a wider normal that reaches the tails."""
        width = 1 + extra_width / math.sqrt(size)
        uniform = scipy.stats.qmc.Sobol(size, seed=0).random(count // 2)
        half = width * scipy.stats.norm.ppf(uniform)
        points = np.concatenate([half, -half])
        weights = np.exp((points**2).sum(1) * (width**-2 - 1) / 2)
        weights /= weights.sum()
        root = np.linalg.cholesky((points.T * weights) @ points)
        return cls(np.linalg.solve(root, points.T).T, weights)

    @classmethod
    def on_axes(cls, size: int) -> "PointSet":
        """The fewest points that such a rule can have."""
        half = math.sqrt(size) * np.eye(size)
        return cls(np.concatenate([half, -half]), np.full(2 * size, 0.5 / size))


class _Gaussians(NamedTuple):
    mean: np.ndarray  # (P, K)
    root: np.ndarray  # (P, K, K), triangular, whose product with its transpose is the covariance.


class Quadrature:
    """The rules for points of `size` numbers. `is_dear` starts with as few points as can be."""

    def __init__(self, size: int, *, is_dear: bool = False) -> None:
        self._rules: list[PointSet] = []
        if not size:
            return
        count = max(_LEAST_POINTS, 2 ** math.ceil(math.log2(_POINTS_PER_DIMENSION * size)))
        first = (
            PointSet.on_axes(size) if is_dear else PointSet.spread_out(size, count, _FIRST_WIDTH)
        )
        later = (PointSet.spread_out(size, count * more, width) for _, more, width in _REFINEMENTS)
        self._rules = [first, *later]

    def log_integral(self, integrand: Integrand) -> np.ndarray:
        """(P,) of the likelihood times the prior."""
        if not self._rules:
            return integrand.log_likelihood(integrand.others.start[:, None])[:, 0]
        gaussians = _near_mode(integrand.guide)
        integrals, unevenness, shares = _apply(self._rules[0], integrand, gaussians)
        pending = np.arange(len(integrals))
        stages = zip(self._rules, self._rules[1:], _REFINEMENTS, strict=False)
        for last, rule, (limit, _, _) in stages:
            is_uneven = unevenness > limit
            pending = pending[is_uneven]
            if not len(pending):
                break
            uneven = _Gaussians(*(array[is_uneven] for array in gaussians))
            gaussians = _matched(uneven, last, shares[is_uneven])
            integrals[pending], unevenness, shares = _apply(
                rule, integrand.take(pending), gaussians
            )
        return integrals


def _near_mode(guide: PooledRegression) -> _Gaussians:
    """By Fisher scoring from the draw's own point, which is itself a draw from the integrand."""
    point = guide.others.start
    for _ in range(_MAX_STEPS):
        gradient, information = guide.slope(point)
        prior_gradient, curvature = guide.others.prior_slope(point)
        root = np.linalg.inv(np.linalg.cholesky(information + curvature)).mT
        white = np.einsum("pab,pa->pb", root, gradient + prior_gradient)
        length = np.linalg.norm(white, axis=1, keepdims=True)
        white /= np.maximum(length / _LONGEST_STEP, 1)
        point = point + np.einsum("pab,pb->pa", root, white)
        if length.max() < _SETTLED:
            break
    return _Gaussians(point, root)


def _apply(
    rule: PointSet, integrand: Integrand, gaussians: _Gaussians
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(P,) log integrals and relative variances of the ratio, and each point's (P, n) share."""
    count = len(gaussians.mean)
    n, size = rule.points.shape
    log_ratios = np.empty((count, n))
    for part in batches(n, count * integrand.width):
        points = gaussians.mean[:, None] + rule.points[part] @ gaussians.root.mT
        log_ratios[:, part] = integrand.log_likelihood(points) + integrand.others.log_prior(points)
    log_ratios += ((rule.points**2).sum(1) + size * math.log(2 * math.pi)) / 2
    largest = log_ratios.max(1)
    ratios = np.exp(log_ratios - largest[:, None])
    total = ratios @ rule.weights
    ratios /= total[:, None]
    log_volume = np.log(np.diagonal(gaussians.root, axis1=1, axis2=2)).sum(1)
    integrals = largest + np.log(total) + log_volume
    return integrals, ratios**2 @ rule.weights - 1, ratios * rule.weights


def _matched(gaussians: _Gaussians, rule: PointSet, shares: np.ndarray) -> _Gaussians:
    """With the moments that the shares give, shrunk towards the old where few points count."""
    size = rule.points.shape[1]
    mean = shares @ rule.points
    offsets = rule.points - mean[:, None]
    scatter = (offsets.mT * shares[:, None]) @ offsets
    effective = 1 / (shares**2).sum(1)[:, None, None]
    scatter = (effective * scatter + size * np.eye(size)) / (effective + size)
    root = np.linalg.cholesky(gaussians.root @ scatter @ gaussians.root.mT)
    return _Gaussians(gaussians.mean + np.einsum("pab,pb->pa", gaussians.root, mean), root)
