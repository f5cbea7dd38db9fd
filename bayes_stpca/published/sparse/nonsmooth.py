"""The Laplace approximation at a mode with exact zeros: the thesis's proposal, 5.37 to 5.39.

As in its equation 3.22, σ² and the columns of W are independent blocks. Within a column the
non-zero loadings are Gaussian given the zeros. The zeros are independent, each with its two
one-sided slopes and the curvature that is left once the non-zero loadings are integrated out.
That curvature stays finite where K is singular, and makes a lone zero exact for a quadratic.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.special

from bayes_stpca.models import ppca
from bayes_stpca.published.curvature import Curvature
from bayes_stpca.published.sparse.constrained import TOLERANCE, GivenZeros
from bayes_stpca.targets.spstpca.descent import SparseMode, SparseProblem

_FLATTEST = 1e-6  # The least curvature at a zero, relative to 1/b², and of a block to its base.
_MAX_DEPENDENCE = 10.0  # Nats. Separating the columns already costs more than this.
_STEP = 1e-3  # Relative, for the curvature of the prior on σ².


class _Zeros:
    """Independent coordinates with the density exp(pull·z − rate·|z| − ½ curvature·z²)."""

    def __init__(self, pull: np.ndarray, rate: float, curvature: np.ndarray) -> None:
        self._root = np.sqrt(np.maximum(curvature, _FLATTEST * rate**2))
        self._slopes = np.stack([rate - pull, rate + pull]).clip(0) / self._root  # Right, left.
        self._tails = scipy.special.log_ndtr(-self._slopes)
        masses = math.sqrt(math.pi / 2) * scipy.special.erfcx(self._slopes / math.sqrt(2))
        self._right = masses[0] / masses.sum(0)
        self.log_mass = float(np.log(masses.sum(0) / self._root).sum())
        # E[curvature·z²], by parts: 1 where the curvature confines z, and 0 where the slopes do.
        self.gaussian_share = 1 - np.sum(
            self._slopes * (1 - self._slopes * masses), 0
        ) / masses.sum(0)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        shape = (count, len(self._root))
        right = rng.random(shape) < self._right
        tail = np.where(right, *self._tails) - rng.standard_exponential(shape)
        size = -scipy.special.ndtri_exp(tail) - np.where(right, *self._slopes)
        return np.where(right, size, -size) / self._root


class _ColumnPosterior:
    """One column's block. Its Hessian is K⁻¹ + γI, which `GivenZeros` serves, plus a low rank."""

    def __init__(
        self, problem: SparseProblem, likelihood: Curvature, column: int, w: np.ndarray
    ) -> None:
        rate = 1 / problem.l1_scale
        self._q = likelihood.basis
        self._mode = w
        gradient, gamma, low_rank = likelihood.of_column(column)
        where = np.flatnonzero((w == 0) & (rate > 0))
        given = GivenZeros(problem.covariance, gamma, where)
        self.given = given

        # At the mode (K⁻¹ + γI)w = force. This gives the slopes and the prior without K⁻¹.
        force = gradient @ self._q + gamma * w - rate * np.sign(w)
        pull = given.solve(given.times(force[None])[:, where])[0]
        force[where] -= pull
        energy = force @ (w - 0.5 * given.times(force[None])[0]) - 0.5 * gamma * w @ w

        # Woodbury's identity, in the coordinates that whiten Qw given the zeros.
        smoothed = given.times(self._q)
        self._regression = given.solve(smoothed[:, where])  # How the zeros move the mean of Qw.
        smoothed -= given.spread(self._regression)
        smoothed[:, where] = 0.0
        self._smoothed = smoothed
        variances, axes = np.linalg.eigh(smoothed @ self._q.T)
        kept = variances * gamma > 1e-12
        axes = axes[:, kept]
        sds = np.sqrt(variances[kept])
        shifts, turn = np.linalg.eigh((axes * sds).T @ low_rank @ (axes * sds))
        self.is_peak = bool(np.all(shifts > -1))
        ratios = np.maximum(np.abs(1 + shifts), _FLATTEST**2)
        coupled = low_rank @ (axes * sds) @ turn
        whitener = (axes / sds) @ turn
        self._mean_map = low_rank - coupled / ratios @ coupled.T
        self._noise_map = whitener * (ratios**-0.5 - 1) @ whitener.T

        curvature = given.curvature + np.sum(
            self._mean_map @ self._regression * self._regression, 0
        )
        self.is_peak &= bool(np.all(curvature > -0.1 * rate**2))
        self._zeros = _Zeros(pull, rate, curvature)
        logdet = np.log1p(gamma * problem.covariance.eigenvalues.clip(0)).sum() + given.logdet
        logdet += np.log(ratios).sum() + len(where) * math.log(2 * math.pi)
        self.log_mass = self._zeros.log_mass - energy - rate * np.abs(w).sum() - 0.5 * logdet
        # With no slopes, independence would lose Hadamard's gap. Slopes weaken every pair's link.
        gap = 0.5 * (np.log(given.curvature).sum() + given.logdet)
        self.dependence = gap * (self._zeros.gaussian_share.sum() / max(len(where), 1)) ** 2

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        zeros = self._zeros.draw(rng, count)
        draws = self.given.draw(rng, zeros)
        mean = zeros @ self._regression.T
        weights = (draws @ self._q.T - mean) @ self._noise_map - mean @ self._mean_map
        return self._mode + draws + weights @ self._smoothed


@dataclass(frozen=True, eq=False)
class NonSmooth:
    """An approximate posterior about one mode."""

    log_evidence: float  # With the prior N(w; 0, K)·exp(−‖w‖₁/b) left unnormalised.
    problems: list[str]
    _rows: np.ndarray
    _columns: list[_ColumnPosterior]
    _noise_variance: float
    _noise_spread: float  # σ² is drawn log-normal with this relative sd, to keep it positive.

    def draw(
        self, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(count, k, d) loadings, (count,) noise variances and (count, n, k) scores."""
        w = np.stack([column.draw(rng, count) for column in self._columns], 1)
        noise = self._noise_variance * np.exp(self._noise_spread * rng.standard_normal(count))
        return w, noise, ppca.scores(self._rows, w, noise, rng)


def laplace_at(problem: SparseProblem, mode: SparseMode) -> NonSmooth:
    """The approximation at a result of `find_map`. Its evidence counts the mode's mirror images."""
    loadings = mode.loadings
    noise = mode.noise_variance
    likelihood = Curvature(problem.rows, len(problem.rows), loadings, noise)
    columns = [_ColumnPosterior(problem, likelihood, i, w) for i, w in enumerate(loadings)]
    used = int(loadings.any(1).sum())
    log_evidence = ppca.log_density(problem.rows, loadings, noise).sum()
    log_evidence += sum(column.log_mass for column in columns)
    log_evidence += math.log(2**used * math.perm(len(loadings), used))
    problems = _problems(mode, columns)
    spread = 0.0
    if problem.noise_prior is not None:
        with np.errstate(all="ignore"):
            low, centre, high = problem.noise_prior(noise * (1 + np.array([-_STEP, 0, _STEP])))
        curvature = likelihood.of_noise * noise**2 - (low - 2 * centre + high) / _STEP**2
        if 0 < curvature < math.inf:
            spread = curvature**-0.5
        else:
            problems.append(
                "The noise variance has no peak: it is at the edge of its prior, or the components "
                "fit the data exactly. Widen its prior, fix it, or use fewer components."
            )
        width = spread or math.sqrt(2 / problem.rows.size)
        log_evidence += centre + math.log(math.sqrt(2 * math.pi) * width * noise)
    return NonSmooth(float(log_evidence), problems, problem.rows, columns, noise, spread)


def _problems(mode: SparseMode, columns: list[_ColumnPosterior]) -> list[str]:
    problems = []
    if not mode.converged:
        problems.append(
            "The search for the mode did not converge, so the approximation may be misplaced: "
            "use fewer components or a larger nugget, or use NUTS."
        )
    if flat := [str(i) for i, column in enumerate(columns) if not column.is_peak]:
        problems.append(
            f"The log posterior curves upwards along component {', '.join(flat)}, so another mode "
            "may be near and the approximation is poor: use NUTS."
        )
    if (dependence := sum(column.dependence for column in columns)) > _MAX_DEPENDENCE:
        problems.append(
            "The zero loadings are treated as independent, but the kernel ties them together, so "
            f"their spread is too small and the log evidence too low (by roughly "
            f"{dependence:.0f}): use NUTS."
        )
    if any(column.given.error >= TOLERANCE for column in columns):
        error = sum(column.given.error for column in columns)
        problems.append(
            "There are too many zero loadings to factorise exactly, and leaving out the links "
            f"between distant ones moves the log evidence by about {error:.2g} or more: bin or "
            "crop the data, or use NUTS."
        )
    return problems
