"""Gaussians fitted to a whitened posterior by BlackJAX's variational methods."""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.vi import fullrank_vi, meanfield_vi, pathfinder

from bayes_stpca._runtime import checkpoint, compiled, random_key
from bayes_stpca.inference.whitening import Terms, log_density

_RATES = (0.03, 0.01, 0.003)  # Adam's. Each is kept until the bound stops rising.
_ROUND = 150  # Steps between looks at the bound.
_STEPS = 6000  # At most.
_PARTICLES = 6
_FIRST_LOG_SD = -0.5  # A narrow start keeps the first steps clear of cliffs.
_LEAST_GAIN = 0.05  # Nats a round.
_PATHS = 4  # Pathfinder's.
_PATH_STEPS = 100
_ELBO_DRAWS = 25


class Sample(NamedTuple):
    """Draws of a fitted Gaussian."""

    points: np.ndarray  # (S, D)
    log_proposal: np.ndarray  # (S,)
    problems: list[str]


def meanfield(
    terms: Terms, start: np.ndarray, draws: int, steps: int | None, rng: np.random.Generator
) -> Sample:
    """Independent coordinates."""
    first = meanfield_vi.MFVIState(start, np.full(len(start), _FIRST_LOG_SD), None)
    state, problems = _ascend(meanfield_vi, terms, first, _RATES, steps or _STEPS, rng)
    density = meanfield_vi.generate_meanfield_logdensity
    points, log_proposal = jax.device_get(
        _draw(meanfield_vi, density, state, random_key(rng), draws)
    )
    return Sample(points, log_proposal, problems)


def fullrank(
    terms: Terms, start: np.ndarray, draws: int, steps: int | None, rng: np.random.Generator
) -> Sample:
    """Any covariance."""
    size = len(start)
    # BlackJAX keeps the logs of the Cholesky factor's diagonal first.
    factor = np.pad(np.full(size, _FIRST_LOG_SD), (0, size * (size - 1) // 2))
    # Adam moves every entry by about its rate, so a long row would wander far.
    rates = tuple(rate * min(1, 4 / math.sqrt(size)) for rate in _RATES)
    first = fullrank_vi.FRVIState(start, factor, None)
    state, problems = _ascend(fullrank_vi, terms, first, rates, steps or _STEPS, rng)
    density = fullrank_vi.generate_fullrank_logdensity
    points, log_proposal = jax.device_get(
        _draw(fullrank_vi, density, state, random_key(rng), draws)
    )
    return Sample(points, log_proposal, problems)


def best_path(
    terms: Terms, start: np.ndarray, draws: int, steps: int | None, rng: np.random.Generator
) -> Sample:
    """Pathfinder's Gaussian with the highest bound, along several paths from scattered starts."""
    steps = steps or _PATH_STEPS
    paths = []
    for _ in range(_PATHS):
        checkpoint()
        first = start + rng.uniform(-2, 2, len(start))
        paths.append(jax.device_get(_follow(terms, start, first, random_key(rng), steps)))
    state, has_stopped = max(paths, key=lambda path: path[0].elbo)
    if not np.isfinite(state.elbo):
        raise ArithmeticError("Pathfinder found no Gaussian with a finite bound: use 'meanfield'.")
    problem = (
        f"Pathfinder did not converge: its best path was still rising after {steps:,} steps. Give "
        "more steps, or use nuts."
    )
    points, log_proposal = jax.device_get(_draw_from_path(random_key(rng), state, draws))
    return Sample(points, log_proposal, [] if has_stopped else [problem])


def _ascend(
    family: ModuleType,
    terms: Terms,
    state: Any,
    rates: tuple[float, ...],
    steps: int,
    rng: np.random.Generator,
) -> tuple[Any, list[str]]:
    """The mean of the last round's iterates, and whether the bound had stopped rising."""
    state = state._replace(opt_state=_optimiser(rates[0]).init(tuple(state[:2])))
    level = 0
    before = None
    for done in range(0, steps, _ROUND):
        checkpoint()
        count = min(_ROUND, steps - done)
        state, mean, losses = _round(family, terms, state, random_key(rng), rates[level], count)
        now = _bound(-np.asarray(losses)[:count])
        gain = now[0] - before[0] if before else math.inf
        tolerance = _LEAST_GAIN + math.hypot(now[1], before[1] if before else 0.0)
        if level == len(rates) - 1 and abs(gain) < tolerance:
            return mean, []
        if level < len(rates) - 1 and gain < tolerance:
            level += 1
            # The last rate is judged by two rounds of its own.
            before = None if level == len(rates) - 1 else now
        else:
            before = now
    return mean, [
        f"The optimisation did not converge: its bound on the evidence had not settled after "
        f"{steps:,} steps. Give more steps, or use nuts."
    ]


def _bound(estimates: np.ndarray) -> tuple[float, float]:
    """Their median and its error. Near a cliff, outliers would hide a rise in their mean."""
    if not np.isfinite(estimates).mean() > 0.75:
        return math.nan, math.nan
    low, middle, high = np.quantile(estimates[np.isfinite(estimates)], [0.25, 0.5, 0.75])
    return middle, (high - low) / math.sqrt(len(estimates))


def _optimiser(rate: Any) -> optax.GradientTransformation:
    # A short memory, since one draw beyond a cliff would otherwise halt Adam for long.
    return optax.adam(rate, b2=0.99)


@partial(compiled, static=("family",))
def _round(
    family: ModuleType, terms: Terms, state: Any, key: jax.Array, rate: float, count: int
) -> tuple[Any, Any, jax.Array]:
    """The last state, the mean of the iterates, and each step's negative bound."""

    def step(i: int, carry: tuple) -> tuple:
        state, total, losses = carry
        density = partial(log_density, terms)
        optimiser = _optimiser(rate)
        state, info = family.step(jax.random.fold_in(key, i), state, density, optimiser, _PARTICLES)
        total = jax.tree.map(lambda a, b: a + b / count, total, tuple(state[:2]))
        return state, total, losses.at[i].set(info.elbo)  # Despite its name, it is the loss.

    first = state, jax.tree.map(jnp.zeros_like, tuple(state[:2])), jnp.zeros(_ROUND)
    state, mean, losses = jax.lax.fori_loop(0, count, step, first)
    return state, type(state)(*mean, None), losses


@partial(compiled, static=("family", "density", "draws"))
def _draw(
    family: ModuleType, density: Callable, state: Any, key: jax.Array, draws: int
) -> tuple[jax.Array, jax.Array]:
    points = family.sample(key, state, draws)
    return points, jax.vmap(density(*state[:2]))(points)


@partial(compiled, static=("steps",))
def _follow(
    terms: Terms, centre: jax.Array, first: jax.Array, key: jax.Array, steps: int
) -> tuple[Any, jax.Array]:
    """The best Gaussian along one path, and whether L-BFGS stopped of its own accord."""
    # L-BFGS stops on a relative change, so the density's constant is taken out.
    constant = log_density(terms, centre)
    state, info = pathfinder.approximate(
        key, lambda y: log_density(terms, y) - constant, first, _ELBO_DRAWS, maxiter=steps, maxls=30
    )
    path = info.path
    # BlackJAX 1.7 centres each Gaussian by a Newton step away from the mode. The opposite step is
    # tried too and the bound decides, which stays right once that is mended.
    mirrored = path._replace(grad_position=-path.grad_position)

    def bound(gaussian: Any, key: jax.Array) -> jax.Array:
        points, log_proposal = pathfinder.sample(key, gaussian, _ELBO_DRAWS)
        return (jax.vmap(partial(log_density, terms))(points) - constant - log_proposal).mean()

    bounds = jax.vmap(bound)(mirrored, jax.random.split(key, len(path.elbo)))
    bounds = jnp.where(jnp.isfinite(path.elbo) & jnp.isfinite(bounds), bounds, -jnp.inf)
    best = jax.tree.map(lambda leaf: leaf[bounds.argmax()], mirrored._replace(elbo=bounds))
    state = jax.tree.map(partial(jnp.where, best.elbo > state.elbo), best, state)
    return state, (path.position[-1] == path.position[-2]).all()


@partial(compiled, static=("draws",))
def _draw_from_path(key: jax.Array, state: Any, draws: int) -> Any:
    return pathfinder.sample(key, state, draws)
