"""A search for gsPPCA's modes, of which there can be several: EM from many starts."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from bayes_stpca._runtime import checkpoint
from bayes_stpca.models.chart import frame_from, row_basis
from bayes_stpca.models.modes import NEGLIGIBLE, Modes, Pilot
from bayes_stpca.models.newton import maximise
from bayes_stpca.models.priors import Parameters

_STARTS = 10
_MORE_STARTS = 40  # Where there are two modes, there may be many.
_SD = 0.2  # About that of a hyper-parameter's coordinate, for telling modes apart.


class _Peak(NamedTuple):
    value: float
    directions: np.ndarray  # (r, k), orthonormal.
    excess: np.ndarray  # (k,) variance of an included feature along each, beyond the noise's.
    noise: float
    rate: float


def find_modes(rows: np.ndarray, k: int, parameters: Parameters) -> Modes:
    """Climb from many starts, and let the priors have their say on the best peaks."""
    basis = row_basis(rows, k)
    search = _Search(basis.T @ rows, len(rows), parameters)

    def pilot(peak: _Peak) -> Pilot:
        x, norms, inclusion = search.with_priors(peak)
        values = parameters.values(x)
        noise, excess = values["noise_variance"], values["loading_variance"] * norms
        scatter = (search.rows * inclusion) @ search.rows.T
        gains = (1 / noise - 1 / (noise + excess))[:, None, None] * scatter
        return Pilot(x, np.full(len(x), _SD), frame_from(basis, norms, gains), peak.value)

    for count in (_STARTS, _MORE_STARTS):
        peaks = list(map(search.optimise, search.starts(k, count)))
        best = max(peak.value for peak in peaks)
        modes = Modes.among([pilot(p) for p in peaks if p.value > best - NEGLIGIBLE], parameters)
        if len(modes.pilots) == 1:
            break
    return modes


def mixture(log_ratios: Any, rate: Any, xp: Any = np) -> tuple[Any, Any]:
    """By feature: the mixture's log density over the noise's, and the log odds of inclusion."""
    with np.errstate(divide="ignore"):
        included, excluded = log_ratios + xp.log(rate), xp.log1p(-rate)
    return xp.logaddexp(included, excluded), included - excluded


class _Search:
    def __init__(self, rows: np.ndarray, n: int, parameters: Parameters) -> None:
        self.rows, self.n, self.parameters = rows, n, parameters
        self.squares = (rows**2).sum(0)

    def starts(self, k: int, count: int) -> list[np.ndarray]:
        """PCA, and sets of features picked one by one for the variance that they have left."""
        starts = [np.linalg.eigh(self.rows @ self.rows.T)[1][:, ::-1][:, :k]]
        rng = np.random.default_rng(0)  # The pilot is the same for every seed.
        for _ in range(count):
            directions, left = np.zeros((len(self.rows), 0)), self.squares
            for _ in range(k):
                weights = (left / left.max()) ** 4 + 1e-30
                column = self.rows[:, rng.choice(len(left), p=weights / weights.sum())]
                directions = np.linalg.qr(np.column_stack([directions, column]))[0]
                left = (left - (directions[:, -1] @ self.rows) ** 2).clip(1e-300)
            starts.append(directions)
        return starts

    def optimise(self, directions: np.ndarray) -> _Peak:
        """EM with no priors, in which each step has a closed form."""
        fixed, (k, d) = self.parameters.fixed, (directions.shape[1], len(self.squares))
        explained = ((directions.T @ self.rows) ** 2).sum(0)
        inclusion, value = (explained >= explained.mean()).astype(float), -np.inf
        for _ in range(200):
            checkpoint()
            projected, count = directions.T @ self.rows, inclusion.sum()
            spread, axes = np.linalg.eigh((projected * inclusion) @ projected.T)
            spread, axes = spread[::-1], axes[:, ::-1]
            directions, projected = directions @ axes, axes.T @ projected
            left = max(self.squares.sum() - spread.sum(), 1e-14 * self.squares.sum())
            noise = fixed.get("noise_variance", left / (self.n * d - k * count))
            excess = np.maximum(spread / max(count, 1) - noise, 0.05 * noise)
            rate = fixed.get("inclusion_rate", (count + 1) / (d + 2))
            before, (value, inclusion) = value, self._fit(projected**2, excess, noise, rate)
            if abs(value - before) < 0.01:
                break
            pull = self.rows @ (projected * (inclusion + 1e-12)).T
            directions = np.linalg.qr(pull)[0]
        # A sharper direction takes up less of the prior.
        gains = spread * (1 / noise - 1 / (noise + excess))
        value -= (self.n - k) / 2 * np.log1p(gains / self.n).sum()
        return _Peak(float(value), directions, excess, noise, rate)

    def with_priors(self, peak: _Peak) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hyper-parameters, the scores' falling squared norms, and the inclusion."""
        parameters, k = self.parameters, len(peak.excess)
        squares = (peak.directions.T @ self.rows) ** 2

        def fit(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values = parameters.values(points[:, k:])
            noise, variance, rate = (
                np.broadcast_to(values[name], len(points))[:, None]
                for name in ("noise_variance", "loading_variance", "inclusion_rate")
            )
            return self._fit(squares, variance * np.exp(points[:, :k]), noise, rate)

        def objective(points: np.ndarray) -> np.ndarray:
            scores = (self.n * points[:, :k] - np.exp(points[:, :k])).sum(1) / 2
            return fit(points)[0] + scores + parameters.rough_log_prior(points[:, k:])

        guesses = {"noise_variance": peak.noise, "inclusion_rate": peak.rate}
        x = parameters.near(guesses | {"loading_variance": peak.excess.mean() / self.n})
        start = np.append(np.log(peak.excess / parameters.values(x)["loading_variance"]), x)
        point = maximise(objective, start, step=2e-3, tolerance=1e-3).x
        # Exactly equal norms would leave the axes of the scores undefined.
        norms = np.sort(np.exp(point[:k]))[::-1] * (1 - 1e-3 * np.arange(k))
        return point[k:], norms, fit(point[None])[1][0]

    def _fit(
        self, squares: np.ndarray, excess: Any, noise: Any, rate: Any
    ) -> tuple[Any, np.ndarray]:
        """The log likelihood and the inclusion probabilities, for one setting or a batch."""
        penalty = np.log1p(excess / noise).sum(-1, keepdims=True)
        terms, odds = mixture(((1 / noise - 1 / (noise + excess)) @ squares - penalty) / 2, rate)
        base = self.n * len(self.squares) * np.log(noise) + self.squares.sum() / noise
        return (terms.sum(-1, keepdims=True) - base / 2)[..., 0], scipy.special.expit(odds)
