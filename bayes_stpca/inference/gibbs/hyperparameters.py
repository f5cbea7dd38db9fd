"""The hyper-parameters' priors and values, quick enough to be read many times in a sweep."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial

import jax
import numpy as np

from bayes_stpca.models.priors import Parameters
from bayes_stpca.targets.stpca.likelihood import VARIANCES, Problem

# The columns of a level's variances.
OF_LOADINGS = slice(0, 2)
OF_NOISE = slice(2, 4)
_TABLE_POINTS = 257  # To a prior sd, which makes interpolation right to about 1e-6 nat.
_FAR = 300.0  # A coordinate beyond this would overflow.


class TabulatedPrior:
    """Any prior on one coordinate. Asking JAX is slow, so each stretch is tabulated once."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters  # Of this one alone.
        self._width = min(float(parameters.spread[0]), 1.0)
        self._stretch = cache(self._tabulate)

    def __call__(self, x: float) -> tuple[float, float]:
        """The log density and its slope."""
        if not abs(x / self._width) < 1e15:
            return -math.inf, 0.0
        stretch, fraction = divmod(x / self._width, 1.0)
        table = self._stretch(stretch)
        place = fraction * (_TABLE_POINTS - 1)
        i = min(int(place), _TABLE_POINTS - 2)
        rise = table[i + 1] - table[i]
        if not math.isfinite(rise):
            return -math.inf, 0.0
        return table[i] + rise * (place - i), rise * (_TABLE_POINTS - 1) / self._width

    def _tabulate(self, stretch: float) -> list[float]:
        points = (stretch + np.linspace(0, 1, _TABLE_POINTS)) * self._width
        return np.asarray(jax.vmap(self._parameters.log_prior)(points[:, None])).tolist()


class Hyperparameters:
    """The (h,) coordinates x of the free hyper-parameters, as L levels read them.

    Each level has the four `VARIANCES`. One that is fixed or absent has the position h, which
    stands for a spare coordinate that never moves.
    """

    def __init__(self, problem: Problem) -> None:
        parameters = problem.parameters
        priors = problem.model.hyperparameters()
        self.parameters = parameters
        self._tabulated = {
            parameters.names.index(name): TabulatedPrior(Parameters.of({name: priors[name]}))
            for name in parameters.others
        }
        place = {name: i for i, name in enumerate(parameters.names)}
        spare = len(parameters)
        keys = [[block.level.key(name) for name in VARIANCES] for block in problem.blocks]
        self.variance_at = np.array([[place.get(key, spare) for key in row] for row in keys])
        self.is_free = self.variance_at < spare  # (L, 4)
        self.shape_at = np.array([block.shape for block in problem.blocks])  # (L, q)
        self.precision = np.append(parameters.spread**-2.0, 1.0)[self.variance_at]
        self._fixed = np.array([[parameters.fixed.get(key, 0.0) for key in row] for row in keys])
        low, high = np.vstack([parameters.bounds, np.zeros(2)]).T
        has_ceiling = np.array([above for _, above in parameters.bounded] + [False])
        self._low = low[self.variance_at]
        self._range = np.where(has_ceiling, high - low, np.inf)[self.variance_at]
        self._is_log = self.is_free & (self._low == 0) & np.isinf(self._range)
        self._is_plain = np.array_equal(self._is_log, self.is_free)
        self.ties = np.eye(4)  # From the hyper-parameters to the variances.
        self.ties[0, 1] = problem.blocks[0].nugget_ratio

    def log_priors(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's log prior density up to a constant, and its slope, as (h + 1,)."""
        standard = (x - self.parameters.centre) / self.parameters.spread
        terms = np.zeros(len(x) + 1)
        slopes = np.zeros(len(x) + 1)
        terms[:-1] = -0.5 * standard**2
        slopes[:-1] = -standard / self.parameters.spread
        for i, prior in self._tabulated.items():
            terms[i], slopes[i] = prior(float(x[i]))
        return terms, slopes

    def log_prior(self, x: np.ndarray) -> float:
        """The sum of those densities."""
        if self._tabulated:
            return float(self.log_priors(x)[0].sum())
        standard = (x - self.parameters.centre) / self.parameters.spread
        return -0.5 * float(standard @ standard)

    def variances(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (L, 4) variances, and each hyper-parameter's derivative by its own coordinate."""
        grown = np.exp(np.minimum(np.append(x, 0.0)[self.variance_at], _FAR)) * self.is_free
        if self._is_plain:
            return (grown + self._fixed) @ self.ties, grown
        is_bounded = np.isfinite(self._range)
        rise = grown * np.where(is_bounded, self._range / (1 + grown), 1.0)
        slopes = np.where(is_bounded, rise / (1 + grown), rise)
        return (self._low + rise + self._fixed) @ self.ties, slopes

    def moved(self, x: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """x with (L, 4) steps added to the coordinates of the free variances."""
        moved = x.copy()
        moved[self.variance_at[self.is_free]] += steps[self.is_free]
        return moved

    def direction(self, kinds: slice) -> np.ndarray:
        """The (h,) move that raises some kinds of variance in every level at once."""
        steps = np.zeros(self.is_free.shape)
        steps[:, kinds] = 1.0
        return self.moved(np.zeros(len(self.parameters)), steps)

    def scales_evenly(self, kinds: slice) -> bool:
        """Whether that move multiplies all those variances by one factor."""
        is_zero = ~self.is_free & (self._fixed == 0)
        return bool((self._is_log | is_zero)[:, kinds].all())

    def reader(self, names: Iterable[str]) -> Callable[[np.ndarray], dict[str, float]]:
        """A function from x to the values of these hyper-parameters, and of the fixed ones."""
        parameters = self.parameters
        positions = parameters.index(set(names))
        free = [parameters.names[i] for i in positions]
        if any(name in parameters.others for name in free):
            return partial(parameters.values, names=free)
        return lambda x: parameters.fixed | dict(zip(free, np.exp(x[positions]), strict=True))
