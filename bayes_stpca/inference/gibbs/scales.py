"""Moves of the samples' noise scales δ and of their spread, for a robust model."""

import math
from collections import defaultdict

import numpy as np

from bayes_stpca.inference.gibbs.collapsed import Collapsed, Directions
from bayes_stpca.inference.gibbs.hyperparameters import OF_NOISE, Hyperparameters
from bayes_stpca.inference.gibbs.state import State
from bayes_stpca.inference.gibbs.steps import Slice, accepts

_SPREAD = "noise_spread"
_NEWTON_STEPS = 3
_FREEDOM = 10  # Of the proposal's Student's t, whose tails are heavier than the posterior's.
_LEAST_LEVERAGE = 0.4  # From here a scale is moved alone too, and at twice this in every sweep.
_MEMORY = 10  # Sweeps, of the running means.


class ScaleMoves:
    """One chain's. Each log δ is N(0, spread²), and a sample has D residuals that speak of it."""

    def __init__(self, hyper: Hyperparameters, samples: int, features: int) -> None:
        self._hyper = hyper
        self._information = features / 2
        self._position = hyper.parameters.index([_SPREAD])
        self._values = hyper.reader([_SPREAD])
        self._spread = Slice()
        self._trade = Slice()
        self._leverages = np.zeros(samples)  # Their running means, in warm-up.
        self._alone: defaultdict[int, Slice] = defaultdict(Slice)
        self._direction = hyper.direction(OF_NOISE)
        self._is_even = hyper.scales_evenly(OF_NOISE)

    def log_density(self, state: State) -> tuple[float, float]:
        """The scales' log prior up to a constant, and about the log volume of their conditional."""
        precision = self._precision(state.x)
        count = len(state.log_scales)
        prior = (count * math.log(precision) - precision * state.log_scales @ state.log_scales) / 2
        return float(prior), -count / 2 * math.log(precision + self._information)

    def redraw(
        self, state: State, squares: np.ndarray, rng: np.random.Generator, adapts: bool
    ) -> None:
        """Given each sample's (N,) sum of squared residuals, standardised as if its δ were one."""
        estimates = np.log(squares.clip(1e-300) / (2 * self._information))
        precision = self._precision(state.x)
        modes = estimates * self._information / (self._information + precision)
        for _ in range(_NEWTON_STEPS):
            observed = self._information * np.exp(estimates - modes)
            modes += (observed - self._information - precision * modes) / (observed + precision)
        sds = (observed + precision) ** -0.5

        def log_weights(logs: np.ndarray) -> np.ndarray:
            proposal = -(_FREEDOM + 1) / 2 * np.log1p(((logs - modes) / sds) ** 2 / _FREEDOM)
            return self._log_posteriors(logs, estimates, precision) - proposal

        proposed = modes + sds * rng.standard_t(_FREEDOM, len(modes))
        is_taken = accepts(log_weights(proposed) - log_weights(state.log_scales), rng)
        state.log_scales = np.where(is_taken, proposed, state.log_scales)
        if len(self._position):
            self._move_spread(state, estimates, rng, adapts)

    def influential(
        self, directions: Directions, rng: np.random.Generator, adapts: bool
    ) -> list[int]:
        """The samples whose scales `move_alone` should move in this sweep."""
        if adapts:
            self._leverages += (directions.leverages() - self._leverages) / _MEMORY
        chances = self._leverages / _LEAST_LEVERAGE - 1
        return np.flatnonzero(rng.random(len(chances)) < chances).tolist()

    def move_alone(
        self,
        state: State,
        sample: int,
        left_out: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
        adapts: bool,
    ) -> None:
        """Slice one scale with the loadings integrated out, from `Directions.left_out`.

        The loadings follow a sample that has a component nearly to itself as closely as its scale
        says, so that given them the scale could hardly move.
        """
        squares, doubts = left_out
        precision = self._precision(state.x)
        start = state.log_scales[sample]

        def log_density(rise: float) -> float:
            totals = doubts + math.exp(start + rise)
            return (
                -((np.log(totals) + squares / totals).sum() + precision * (start + rise) ** 2) / 2
            )

        state.log_scales = state.log_scales.copy()
        state.log_scales[sample] += self._alone[sample].step(log_density, rng, adapts)

    def trade(
        self, state: State, collapsed: Collapsed, rng: np.random.Generator, adapts: bool
    ) -> Collapsed:
        """Slice the scales' common level against the noise variances in every level.

        The spread is about zero, so it grows as that level strays, and is moved in step.
        """
        hyper = self._hyper
        count = len(state.log_scales)
        mean = float(state.log_scales.mean())
        variance = float(state.log_scales.var()) + 1e-300

        def moved(rise: float) -> tuple[np.ndarray, float]:
            square = variance + (mean + rise) ** 2
            x = state.x - rise * self._direction
            x[self._position] += math.log(square / (variance + mean**2)) / 2
            return x, square

        def log_density(rise: float) -> float:
            x, square = moved(rise)
            precision = self._precision(x)
            height = hyper.log_prior(x) + count * (np.log(precision) - precision * square) / 2
            if not self._is_even:
                variances = hyper.variances(x)[0]
                variances[:, OF_NOISE] *= math.exp(rise)
                height += collapsed.log_likelihoods(variances).sum()
            return height

        rise = self._trade.step(log_density, rng, adapts)
        state.x = moved(rise)[0]
        state.log_scales = state.log_scales + rise
        return collapsed.with_noisier_samples(math.exp(rise))

    def _move_spread(
        self, state: State, estimates: np.ndarray, rng: np.random.Generator, adapts: bool
    ) -> None:
        """Slice it with the scales' standardised residuals held, so that no funnel slows it."""
        pulls = self._information * estimates
        total = self._information + self._precision(state.x)
        residuals = (state.log_scales - pulls / total) * math.sqrt(total)

        def moved(distance: float) -> tuple[np.ndarray, np.ndarray, float]:
            x = state.x.copy()
            x[self._position] += distance
            precision = self._precision(x)
            total = self._information + precision
            return x, pulls / total + residuals / math.sqrt(total), precision

        def log_density(distance: float) -> float:
            x, logs, precision = moved(distance)
            volume = -len(logs) / 2 * math.log1p(self._information / precision)
            height = self._log_posteriors(logs, estimates, precision).sum()
            return float(height) + volume + self._hyper.log_prior(x)

        state.x, state.log_scales, _ = moved(self._spread.step(log_density, rng, adapts))

    def _log_posteriors(
        self, logs: np.ndarray, estimates: np.ndarray, precision: float
    ) -> np.ndarray:
        return -self._information * (logs + np.exp(estimates - logs)) - precision * logs**2 / 2

    def _precision(self, x: np.ndarray) -> float:
        return float(self._values(x)[_SPREAD] ** -2)
