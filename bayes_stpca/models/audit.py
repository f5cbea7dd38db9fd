"""Refusing a prior that a fit could not honour.

A fit reads a prior's density, and a simulation its draws, so the two must be one distribution. And
a sampler stays on one side of a deep valley, with nothing in its own draws to show it.
"""

import jax
import numpy as np
import numpyro.distributions as dist
import scipy.integrate

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca._runtime import compiled
from bayes_stpca.models.priors import Parameters, is_improper

_DRAWS = 20_000
_BINS = 20
_STEPS = 200  # Of the quadrature, in each bin.
_MASS_TOLERANCE = 0.02  # Over five times the error of a share of the draws.
_REACH = 200.0  # Of the coordinates, within which the values neither overflow nor vanish.
MAX_VALLEY = 4.0  # Nats. NUTS crosses one this deep about once in fifty draws.


def require_honourable(name: str, prior: dist.Distribution) -> None:
    """Refuse a prior whose density is not that of its draws, or which has separate peaks."""
    if is_improper(prior) or type(prior) in (dist.LogNormal, dist.Beta):
        return
    described = f"The prior on {name}, a {type(prior).__name__},"
    try:
        parameters = Parameters.of({name: prior})
        draws = np.sort(parameters.drawn(name, prior, _DRAWS))
        grid = _grid(draws, parameters.bounds[0], parameters.bounded[0])
        log_density = np.asarray(_log_priors(parameters, grid[:, None]))
    except NotImplementedError:
        raise InputError(
            f"{described} lacks a density or a way to draw from it: give one that has both."
        ) from None
    log_density = np.where(np.isnan(log_density), -np.inf, log_density)
    with np.errstate(over="ignore", invalid="ignore"):
        mass = scipy.integrate.cumulative_trapezoid(np.exp(log_density), grid, initial=0)
    below = np.searchsorted(draws, grid) / _DRAWS
    if not (np.ptp(draws) > 0 and np.abs(mass - (below - below[0])).max() < _MASS_TOLERANCE):
        raise InputError(
            f"{described} has a log_prob that is not the density of its draws over its support, so "
            "no fit could honour it: correct it, or use one of NumPyro's own distributions, "
            "truncated or transformed as needed."
        )
    # How far the density lies under the lower of the highest points on its two sides.
    left = np.maximum.accumulate(log_density)
    right = np.maximum.accumulate(log_density[::-1])[::-1]
    rim = np.minimum(left, right)
    with np.errstate(invalid="ignore"):
        depth = np.where(np.isfinite(rim), rim - log_density, 0.0)
    if depth.max() > MAX_VALLEY:
        valley = parameters.values(grid[[depth.argmax()]])[name]
        raise InputError(
            f"{described} has separate peaks on both sides of {valley:.3g}, between which a "
            "sampler would not move: widen them until they overlap, or give each to a model of its "
            "own and weigh those by compare_models."
        )


def _grid(draws: np.ndarray, limits: np.ndarray, bounded: tuple[bool, bool]) -> np.ndarray:
    """Coordinates that are dense among the sorted draws, and reach well into both tails."""
    knots = np.quantile(draws, np.linspace(0, 1, _BINS + 1))
    width = knots[-2] - knots[1]
    knots = np.r_[knots[0] - 3 * width, knots, knots[-1] + 3 * width]
    if any(bounded):
        # Nearer to a bound than this, a value is rounded to it.
        scale = np.ptp(limits) if all(bounded) else 1.0
        least, most = (
            min(_REACH, -np.log(1e-12 * abs(end) / scale)) if end and is_bound else _REACH
            for end, is_bound in zip(limits, bounded, strict=True)
        )
        knots = knots.clip(-least, most)
    return np.interp(np.arange((len(knots) - 1) * _STEPS + 1) / _STEPS, range(len(knots)), knots)


@compiled
def _log_priors(parameters: Parameters, x: Array) -> jax.Array:
    return jax.vmap(parameters.log_prior)(x)
