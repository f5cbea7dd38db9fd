"""A sample's density as a function of its scores, with normal loadings integrated out.

Along R's eigenvectors each feature is a Bayesian regression on the others' scores. If its loadings
have the prior variance κ and its noise the variance ψ, they are N(m, diag S) given the others, with
g = κ/(ψ + sκ), m = g·t and S = g·ψ. Here s holds the eigenvalues of the others' VᵀQV, and t is the
feature's VᵀQx along the same axes. So r ~ N(uᵀm, cψ + Σu²S), at the noise scale c.

Features that share κ and ψ enter only through their count and the sums of products of t and r.
They are called a pool.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stpca.results.leave_one_out.others import Others


class Pools(NamedTuple):
    """J pools of features, for each of P pairs of a draw and a sample."""

    counts: np.ndarray  # (P, J)
    prior: np.ndarray  # (P, J) κ.
    noise: np.ndarray  # (P, J) ψ.
    products: np.ndarray  # (P, k + 1, k + 1, J) sums over (t, r), with t in the draw's own axes.

    @classmethod
    def joined(cls, parts: list["Pools"]) -> "Pools":
        """Those of several levels."""
        return cls(*(np.concatenate(arrays, -1) for arrays in zip(*parts, strict=True)))


class PooledRegression(NamedTuple):
    """The integrand of P pairs, over the points that `Others` describes."""

    others: Others
    counts: np.ndarray  # (P, J)
    variances: np.ndarray  # (P, k + 1, J) S, and last ψ.
    products: np.ndarray  # (P, k + 1, k + 1, J) sums over (m, −r).

    @classmethod
    def of(cls, others: Others, pools: Pools) -> "PooledRegression":
        """Turn the sums to the others' axes, and shrink them."""
        count, size, _, width = pools.products.shape
        k = size - 1
        prior = pools.prior[:, None]
        noise = pools.noise[:, None]
        gains = prior / (noise + others.sizes[..., None] * prior)
        turn = np.zeros((count, size, size))
        turn[:, :k, :k] = others.axes.mT
        turn[:, k, k] = -1
        half_turned = (turn @ pools.products.reshape(count, size, -1)).reshape(pools.products.shape)
        products = turn[:, None] @ half_turned
        factors = np.concatenate([gains, np.ones((count, 1, width))], 1)
        products *= factors[:, None]
        products *= factors[:, :, None]
        return cls(others, pools.counts, factors * noise, products)

    def take(self, at: np.ndarray) -> "PooledRegression":
        """Some of the pairs."""
        return PooledRegression(
            self.others.take(at), self.counts[at], self.variances[at], self.products[at]
        )

    @property
    def guide(self) -> "PooledRegression":
        """What finds the mode."""
        return self

    @property
    def width(self) -> int:
        """The numbers that one point of one pair needs."""
        return max(self.counts.shape[1], self.products.shape[1] ** 2)

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """(P, n) log densities of r at (P, n, K) points."""
        scores, scale = self.others.split(points)
        count, n, _ = scores.shape
        variance = np.concatenate([scores**2, scale], -1) @ self.variances
        weights = np.concatenate([scores, np.ones((count, n, 1))], -1)
        pairs = (weights[..., None] * weights[..., None, :]).reshape(count, n, -1)
        squares = pairs @ self.products.reshape(count, pairs.shape[-1], -1)
        distance = np.divide(squares, variance, out=squares).sum(-1)
        logdet = np.log(2 * math.pi * variance) @ self.counts[..., None]
        return -(logdet[..., 0] + distance) / 2

    def slope(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (P, K) gradient of `log_likelihood` at one point, and the (P, K, K) information."""
        scores, scale = (array[:, 0] for array in self.others.split(point[:, None]))
        count, k = scores.shape
        weights = np.concatenate([scores, np.ones((count, 1))], -1)[:, None]
        precision = 1 / (np.concatenate([scores**2, scale], -1)[:, None] @ self.variances)
        leaning = (weights @ self.products.reshape(count, k + 1, -1)).reshape(count, k + 1, -1)
        distance = (weights @ leaning) * precision
        counts = self.counts[:, None]

        # The log variance's derivatives in the scores, and in any log noise scale.
        rates = np.concatenate([2 * scores, np.exp(point[:, k:])], -1)
        widening = rates[..., None] * self.variances[:, : rates.shape[1]] * precision
        gradient = (widening @ (distance - counts).mT)[..., 0] / 2
        gradient[:, :k] -= (leaning[:, :k] @ precision.mT)[..., 0]
        # A sample that is noisier than the model allows curves more than Fisher expects.
        excess = 2 * distance.sum(-1, keepdims=True) / counts.sum(-1, keepdims=True) - 1
        information = (widening * counts) @ widening.mT * excess.clip(1) / 2
        of_means = self.products.reshape(count, (k + 1) ** 2, -1) @ precision.mT
        information[:, :k, :k] += of_means.reshape(count, k + 1, k + 1)[:, :k, :k]
        return gradient, information
