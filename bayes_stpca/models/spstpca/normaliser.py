"""The prior's normaliser Z(t) = E exp(−t‖z‖₁), where z ~ N(0, K₀).

Its slope d log Z / d log t is −t·E‖z‖₁ under the prior. The variational Gaussian gives that within
a few per cent. HMC measures the rest at some nodes, and a Gaussian process joins the nodes up and
says how well the result is known.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np
import scipy.integrate
import scipy.interpolate

from bayes_stpca._arrays import Array
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import compiled, generator, parallel_map, random_key
from bayes_stpca.data.features import Sites
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.spstpca.curve import GRID, Curve
from bayes_stpca.models.spstpca.prior import MEAN_ABSOLUTE, Column, Schedule, hmc
from bayes_stpca.solvers.choice import spectral_for

_SPACING = 0.8  # Of the nodes.
_NEGLIGIBLE = 0.03  # Below this t·d, the variational slope is as good as exact.
_PROCESS_SD = 0.05  # Of the relative correction to the slope.
_PROCESS_LENGTH = 2.0  # In log t.
_BATCHES = 8
# A large dense basis takes as long to fetch for one node as for this many.
_LARGE_BASIS = 10**6
_TOGETHER = 8
# The control removes what mixes slowly, so on a long run short moves are twice as efficient.
_LONG = Schedule(512, 64, most_leaps=12)
_MAX_ROUNDS = 12  # Of `_TOGETHER` long runs.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples cover the unit interval evenly, however many.


@dataclass(frozen=True, eq=False)
class Normaliser:
    """What is known of Z for one K₀."""

    column: Column
    nodes: tuple[float, ...] = ()  # Of log t.
    # The measured slope and its standard error by node; shared, so that none is measured twice.
    _measured: dict[float, tuple[float, float]] = field(default_factory=dict)

    def covers(self, log_t: float) -> bool:
        """Whether the nodes reach this far."""
        return log_t <= self.highest

    @property
    def highest(self) -> float:
        """The largest log t at which Z is known."""
        return max((*self.nodes, self._lowest))

    def reaching(self, log_t: float) -> "Normaliser":
        """With evenly spaced nodes up to this log t."""
        steps = range(
            math.floor(self._lowest / _SPACING), math.ceil(min(log_t, GRID[-1]) / _SPACING) + 1
        )
        return self.including([_SPACING * step for step in steps])

    def including(self, nodes: list[float]) -> "Normaliser":
        """With further nodes."""
        new = [node for node in nodes if node not in self._measured]
        if new:
            moves = 128 if len(self.column.eigenvalues) <= 4000 else 64
            slopes = _measure(self.column, new, Schedule(moves, moves // 4))
            self._measured.update(zip(new, slopes, strict=True))
        return self._with(nodes=tuple(sorted({*self.nodes, *nodes})))

    def sharpened(self, log_t: float, tolerance: float, progress: Progress) -> "Normaliser":
        """With long runs at the nodes, until log Z(t) is within the tolerance or they run out."""
        if self.error(log_t) <= tolerance:
            return self
        progress.stage("Measuring the prior's normaliser more finely")
        nodes = np.array(self.nodes)
        better = self
        edges = np.minimum([self._lowest, *(nodes[1:] + nodes[:-1]) / 2, np.inf], log_t)
        # Neyman's allocation: each node gets runs in proportion to the error that it brings.
        shares = np.cumsum(np.abs(np.diff(edges)) * [self._measured[node][1] for node in nodes])
        runs: dict[float, list[tuple[float, float]]] = {}
        for numbers in 1 + np.arange(_MAX_ROUNDS * _TOGETHER).reshape(_MAX_ROUNDS, -1):
            chosen = nodes[np.searchsorted(shares, numbers * _GOLDEN % 1 * shares[-1])].tolist()
            slopes = _measure(self.column, chosen, _LONG, numbers.tolist())
            for node, slope in zip(chosen, slopes, strict=True):
                runs.setdefault(node, []).append(slope)
            better = self._with(_measured=self._measured | {n: _pooled(r) for n, r in runs.items()})
            if better.error(log_t) <= tolerance:
                break
        return better

    def _with(self, **changes: Any) -> "Normaliser":
        changed = replace(self, **changes)
        vars(changed)["_variational"] = self._variational
        return changed

    @cached_property
    def curve(self) -> Curve:
        """The best estimate."""
        log_gamma, base = self._variational
        weights, _, ratios = self._regression
        slope = base * (1 + weights @ ratios)
        log_z = scipy.integrate.cumulative_simpson(slope, x=GRID, initial=0)
        slopes = slope, np.gradient(log_gamma, GRID)
        return Curve(np.column_stack([log_z, log_gamma]), np.column_stack(slopes))

    def error(self, high: float, low: float = -math.inf) -> float:
        """The standard error of log Z(t) between two values of log t."""
        low = max(low, self._lowest)
        if high <= low:
            return 0.0
        at = low + (high - low) * (np.arange(200) + 0.5) / 200
        weights = np.interp(at, GRID, self._variational[1]) * (high - low) / len(at)
        known = weights @ _covariance(at, np.array(self.nodes))
        variance = weights @ _covariance(at, at) @ weights - known @ np.linalg.solve(
            self._regression[1], known
        )
        return math.sqrt(max(variance, 0))

    @property
    def _lowest(self) -> float:
        return math.log(_NEGLIGIBLE / len(self.column.eigenvalues))

    @cached_property
    def _variational(self) -> tuple[np.ndarray, np.ndarray]:
        """log γ and the slope on the grid. Given γ, both t and the slope have closed forms."""
        log_gamma = np.linspace(GRID[0] - 2, 2 * GRID[-1] + 2, 400)
        log_variance = np.log([self.column.variance(gamma) for gamma in np.exp(log_gamma)])
        log_t = log_gamma + log_variance / 2 - math.log(MEAN_ABSOLUTE)
        spline = scipy.interpolate.CubicSpline(log_t, np.column_stack([log_gamma, log_variance]))
        logs = spline(GRID)
        return logs[:, 0], -len(self.column.eigenvalues) * np.exp(logs.sum(1))

    @cached_property
    def _regression(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes' weights on the grid, their covariance, and their relative corrections."""
        nodes = np.array(self.nodes)
        slopes, errors = np.reshape([self._measured[node] for node in self.nodes], (-1, 2)).T
        base = scipy.interpolate.CubicSpline(GRID, self._variational[1])(nodes)
        covariance = _covariance(nodes, nodes) + np.diag((errors / base) ** 2 + 1e-12)
        weights = np.linalg.solve(covariance, _covariance(nodes, GRID)).T
        return weights, covariance, slopes / base - 1


def normaliser_for(kernel: Kernel, sites: Sites) -> Normaliser:
    """For a kernel with a fixed shape. The last few are kept, as replicates share them."""
    return _normaliser(kernel.scaled_to(1.0), sites)


@lru_cache(maxsize=2)
def _normaliser(kernel: Kernel, sites: Sites) -> Normaliser:
    correlation = spectral_for(kernel.correlation(kernel.shape_parameters(), sites.names), sites)
    return Normaliser(Column.of(correlation, kernel.nugget_ratio))


def _measure(
    column: Column, nodes: list[float], schedule: Schedule, numbers: list[int] | None = None
) -> list[tuple[float, float]]:
    """The slope and its standard error at each log t. `numbers` tell repeated runs apart."""
    d = len(column.eigenvalues)
    on_device = jax.device_put(column.for_sampling())
    chains = max(min(4000 // d, 64), 1)
    is_large = any(factor.size > _LARGE_BASIS for factor in jax.tree.leaves(column.basis.factors))
    size = _TOGETHER if is_large else 1

    def key(i: int) -> jax.Array:
        place = round(1000 * (nodes[i] - GRID[0]))
        return random_key(generator(0, "normaliser", place, *(numbers or [])[i : i + 1]))

    def run(batch: range) -> list[tuple[float, float]]:
        full = np.resize(batch, size)  # So that one compilation serves.
        ts = np.exp(np.take(nodes, full))
        keys = jax.numpy.stack([key(i) for i in full])
        traces = jax.device_get(_hmc_at(on_device, ts, keys, chains, schedule))
        kept = [a[: len(batch), schedule.warmup :].reshape(len(batch), -1) for a in traces]
        return list(map(_slope, *kept))

    batches = [range(len(nodes))[start : start + size] for start in range(0, len(nodes), size)]
    # A quick one runs alone first, so that the threads do not each compile.
    alone = 0 if is_large or numbers else 1
    results = [*map(run, batches[:alone]), *parallel_map(run, batches[alone:])]
    return [slope for batch in results for slope in batch]


@partial(compiled, static=("chains", "schedule"))
def _hmc_at(column: Column, ts: Array, keys: jax.Array, chains: int, schedule: Schedule) -> tuple:
    return jax.vmap(lambda t, key: hmc(column, t, key, chains, schedule)[1:])(ts, keys)


def _pooled(runs: list[tuple[float, float]]) -> tuple[float, float]:
    slopes, errors = np.transpose(runs)
    return slopes.mean(), math.hypot(*errors) / len(runs)


def _slope(penalties: np.ndarray, controls: np.ndarray) -> tuple[float, float]:
    moments = np.cov(penalties, controls)
    estimates = penalties - controls * moments[0, 1] / max(moments[1, 1], 1e-300)
    means = estimates.reshape(_BATCHES, -1).mean(1)
    return -means.mean(), means.std(ddof=1) / math.sqrt(_BATCHES)


def _covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _PROCESS_SD**2 * np.exp(-0.5 * ((a[:, None] - b) / _PROCESS_LENGTH) ** 2)
