"""A few eigenvalues that stand for all of R's, whichever solver holds R.

The likelihood reads R only through h(τ) = Σ log(1 + τλ) and G(τ) = Σ xxᵀ/(1 + τλ), summed over its
eigenvalues. Over the τ that a fit visits, the functions 1/(1 + τλ) span few dimensions. So some
thirty λ, with signed counts and sums of products, give the same h and G as all d of them.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

_TOLERANCE = 1e-12  # Of G, relative to the data's sum of squares.
_LOG_STEP = 0.1  # Between the τ, and between the λ, that are tried.
_MARGIN = 10  # Steps around each τ that is visited.
_NEGLIGIBLE = 1e-4  # Of τλ, below which 1/(1 + τλ) is a line.


class Skeleton(NamedTuple):
    """J eigenvalues, and as many τ at which they match R exactly. The first τ is zero."""

    eigenvalues: np.ndarray
    taus: np.ndarray

    @classmethod
    def identity(cls) -> "Skeleton":
        """For R = I."""
        return cls(np.ones(1), np.zeros(1))

    @classmethod
    def serving(cls, taus: np.ndarray, d: int) -> "Skeleton":
        """For any d x d correlation matrix, near these τ."""
        steps = np.unique(np.round(np.log(taus[taus > 0].clip(_NEGLIGIBLE / d)) / _LOG_STEP))
        steps = np.unique(np.add.outer(steps, np.arange(-_MARGIN, _MARGIN + 1)))
        tried = np.append(0.0, np.exp(_LOG_STEP * steps))
        lowest = np.log(_NEGLIGIBLE / max(tried.max(), 1.0))
        eigenvalues = np.append(0.0, np.exp(np.arange(np.log(d), lowest, -_LOG_STEP)))
        gains = 1 / (1 + np.outer(tried, eigenvalues))
        triangle, columns = scipy.linalg.qr(gains, mode="r", pivoting=True)
        columns = columns[: np.sum(np.abs(triangle.diagonal()) > _TOLERANCE)]
        # A τ of zero has the longest row, so pivoting takes it first.
        rows = scipy.linalg.qr(gains[:, columns].T, mode="r", pivoting=True)[1]
        return cls(eigenvalues[columns], np.append(0.0, tried[rows[rows > 0][: len(columns) - 1]]))

    def counts(self, logdets: np.ndarray, d: int) -> np.ndarray:
        """(J,) with a sum of d, from h at each τ but the first."""
        terms = np.log1p(np.outer(self.taus, self.eigenvalues))
        terms[0] = 1
        return np.linalg.lstsq(terms, np.append(d, logdets), rcond=1e-15)[0]

    def products(self, forms: np.ndarray) -> np.ndarray:
        """(J, ...) sums of products, from (J, ...) G at each τ."""
        gains = 1 / (1 + np.outer(self.taus, self.eigenvalues))
        return np.linalg.solve(gains, forms.reshape(len(forms), -1)).reshape(forms.shape)
