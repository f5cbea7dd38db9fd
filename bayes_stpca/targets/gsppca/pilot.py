"""A search for gsPPCA's modes, of which there can be several: EM from many starts."""

from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.scales import Whitening
from bayes_stpca.targets.charts.chart import frame_from, row_basis
from bayes_stpca.targets.search.modes import NEGLIGIBLE, Modes, Pilot
from bayes_stpca.targets.search.newton import maximise

_STARTS = 10
_MORE_STARTS = 40  # Where there are two modes, there may be many.
_SD = 0.2  # About that of a hyper-parameter's coordinate, for telling modes apart.


class _MixturePeak(NamedTuple):
    value: float
    directions: np.ndarray  # (r, k), orthonormal.
    excess: np.ndarray  # (k,) variance of an included feature along each, beyond the noise's.
    noise: float
    rate: float


def find_modes(model: Model, observations: Observations, parameters: Parameters) -> Modes:
    """Optimise from many starts, and let the priors have their say on the best peaks."""
    scales = model.noise.scales.starts(observations.design, observations.rows, model.n_components)
    searches = [_MixtureSearch(model, observations, whitening, parameters) for whitening in scales]
    for count in (_STARTS, _MORE_STARTS):
        peaks = [(s, s.optimise(start)) for s in searches for start in s.starts(count)]
        least = max(peak.value for _, peak in peaks) - NEGLIGIBLE
        modes = Modes.among([s.pilot(peak) for s, peak in peaks if peak.value > least], parameters)
        if len(modes.pilots) == 1:
            break
    return modes


def mixture(log_ratios: Array, rate: Array, xp: Namespace = np) -> tuple[Array, Array]:
    """By feature: the mixture's log density over the noise's, and the log odds of inclusion."""
    with np.errstate(divide="ignore"):
        included = log_ratios + xp.log(rate)
        excluded = xp.log1p(-rate)
    return xp.logaddexp(included, excluded), included - excluded


class _MixtureSearch:
    def __init__(
        self,
        model: Model,
        observations: Observations,
        whitening: Whitening | None,
        parameters: Parameters,
    ) -> None:
        self.whitening = whitening
        self.parameters = parameters
        self.prior = model.score_prior
        rows = observations.rows
        is_reduced = model.has_spare_rows(observations)
        self.n = len(rows)
        self.k = model.n_components
        self.constant = 0.0
        if whitening:
            rows = whitening.whiten(rows)
            self.constant = whitening.log_prior - (rows.shape[1] - self.k) * whitening.logdet / 2
        self.basis = row_basis(rows, self.k) if is_reduced else np.eye(self.n)
        self.rows = self.basis.T @ rows
        self.squares = (self.rows**2).sum(0)

    def pilot(self, peak: _MixturePeak) -> Pilot:
        """A peak with its hyper-parameters and its frame."""
        x, norms, inclusion = self.with_priors(peak)
        values = self.parameters.values(x)
        noise = values["noise_variance"]
        excess = values["loading_variance"] * norms
        scatter = (self.rows * inclusion) @ self.rows.T
        gains = (1 / noise - 1 / (noise + excess))[:, None, None] * scatter
        frame = frame_from(self.basis, norms, gains)._replace(
            whitening=self.whitening, residuals=(self.n - self.k) * self.rows.shape[1]
        )
        return Pilot(x, np.full(len(x), _SD), frame, peak.value)

    def starts(self, count: int) -> list[np.ndarray]:
        """PCA, and sets of features picked one by one for the variance that they have left."""
        starts = [np.linalg.eigh(self.rows @ self.rows.T)[1][:, ::-1][:, : self.k]]
        rng = np.random.default_rng(0)  # The pilot is the same for every seed.
        for _ in range(count):
            directions = np.zeros((len(self.rows), 0))
            left = self.squares
            for _ in range(self.k):
                weights = (left / left.max()) ** 4 + 1e-30
                column = self.rows[:, rng.choice(len(left), p=weights / weights.sum())]
                directions = np.linalg.qr(np.column_stack([directions, column]))[0]
                left = (left - (directions[:, -1] @ self.rows) ** 2).clip(1e-300)
            starts.append(directions)
        return starts

    def optimise(self, directions: np.ndarray) -> _MixturePeak:
        """EM with no priors, in which each step has a closed form."""
        fixed = self.parameters.fixed
        k = directions.shape[1]
        d = len(self.squares)
        explained = ((directions.T @ self.rows) ** 2).sum(0)
        inclusion = (explained >= explained.mean()).astype(float)
        value = -np.inf
        for _ in range(200):
            checkpoint()
            projected = directions.T @ self.rows
            count = inclusion.sum()
            spread, axes = np.linalg.eigh((projected * inclusion) @ projected.T)
            spread = spread[::-1]
            axes = axes[:, ::-1]
            directions = directions @ axes
            projected = axes.T @ projected
            left = max(self.squares.sum() - spread.sum(), 1e-14 * self.squares.sum())
            noise = fixed.get("noise_variance", left / (self.n * d - k * count))
            excess = np.maximum(spread / max(count, 1) - noise, 0.05 * noise)
            rate = fixed.get("inclusion_rate", (count + 1) / (d + 2))
            before = value
            value, inclusion = self._fit(projected**2, excess, noise, rate)
            if abs(value - before) < 0.01:
                break
            pull = self.rows @ (projected * (inclusion + 1e-12)).T
            directions = np.linalg.qr(pull)[0]
        # A sharper direction takes up less of the prior.
        gains = spread * (1 / noise - 1 / (noise + excess))
        value -= (self.n - k) / 2 * np.log1p(gains / self.n).sum()
        return _MixturePeak(float(value) + self.constant, directions, excess, noise, rate)

    def with_priors(self, peak: _MixturePeak) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hyper-parameters, the scores' falling squared norms, and the inclusion."""
        parameters = self.parameters
        k = len(peak.excess)
        squares = (peak.directions.T @ self.rows) ** 2

        def fit(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values = parameters.values(points[:, k:])
            noise, variance, rate = (
                np.broadcast_to(values[name], len(points))[:, None]
                for name in ("noise_variance", "loading_variance", "inclusion_rate")
            )
            return self._fit(squares, variance * np.exp(points[:, :k]), noise, rate)

        def objective(points: np.ndarray) -> np.ndarray:
            scores = self.prior.rough_log_prior(np.exp(points[:, :k]), self.n)
            return fit(points)[0] + scores + parameters.rough_log_prior(points[:, k:])

        guesses = {"noise_variance": peak.noise, "inclusion_rate": peak.rate}
        guesses |= self.whitening.values if self.whitening else {}
        x = parameters.near(guesses | {"loading_variance": peak.excess.mean() / self.n})
        start = np.append(np.log(peak.excess / parameters.values(x)["loading_variance"]), x)
        point = maximise(objective, start, step=2e-3, tolerance=1e-3).x
        # Exactly equal norms would leave the axes of the scores undefined.
        norms = np.sort(np.exp(point[:k]))[::-1] * (1 - 1e-3 * np.arange(k))
        return point[k:], norms, fit(point[None])[1][0]

    def _fit(
        self, squares: np.ndarray, excess: Array, noise: Array, rate: Array
    ) -> tuple[Array, np.ndarray]:
        """The log likelihood and the inclusion probabilities, for one setting or a batch."""
        penalty = np.log1p(excess / noise).sum(-1, keepdims=True)
        terms, odds = mixture(((1 / noise - 1 / (noise + excess)) @ squares - penalty) / 2, rate)
        base = self.n * len(self.squares) * np.log(noise) + self.squares.sum() / noise
        return (terms.sum(-1, keepdims=True) - base / 2)[..., 0], scipy.special.expit(odds)
