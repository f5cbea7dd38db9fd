"""Chains of NumPyro's NUTS on a target, with one compilation for all data of a shape."""

import copy
import math
import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import checkpoint, compiled, parallel_map, random_key
from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.targets.base import Density, Job, Target
from bayes_stpca.targets.search.optimisation import evaluate, evaluate_all, is_small

STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size")
# Shares of the warm-up, and whether the geometry is refitted after each.
_WINDOWS = ((0.15, False), (0.25, True), (0.35, True), (0.25, False))
DIVERGING = STATISTICS.index("diverging")
_SCOUTS = 200
_COMPACT_SIZE = 5000  # Beyond this many coordinates, white draws are kept in float32.
_MANY_COORDINATES = 1000
_, _average = dual_averaging(gamma=0.1)


class _Position(NamedTuple):
    key: Any
    y: Any
    potential: Any
    gradient: Any
    averaging: Any  # Its first entry is the log step size.


class Segment(NamedTuple):
    """Consecutive draws of every chain."""

    positions: np.ndarray  # (chain, draw, D): white in warm-up, and else the target's own.
    gradients: np.ndarray  # Of the potential; kept only in warm-up.
    statistics: np.ndarray  # (chain, draw, len(STATISTICS))


class TooManyDivergences(Exception):
    """The chains gave up, and stand where they stood before."""


class Chains:
    """Chains that share their geometry and step size, and run on all cores."""

    def __init__(
        self,
        target: Target,
        geometry: Geometry,
        count: int,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.target = target
        self.geometry = geometry
        self._rng = rng
        self._progress = progress
        if target.weak and target.dense_size < len(target.start):
            self._scout()
        # From further out, chains stick. White starts follow the warp, and so avoid cliffs.
        starts = self.geometry.forward(rng.uniform(-2, 2, (count, len(target.start))))[0]
        self._points = np.array([target.randomise(start, rng) for start in starts])
        self._log_step = float(np.log(0.8 * len(target.start) ** -0.25))

    def warm_up(self, iterations: int, target_accept: float) -> None:
        """Adapt the geometry and the step size on the pooled chains, checking the table."""
        for share, refits in _WINDOWS:
            length = round(share * iterations)
            if not length:
                continue
            segment = self._run(length, target_accept)
            if refits and length * len(self._points) >= 20:
                y, gradients = (a.reshape(-1, a.shape[-1]) for a in segment[:2])
                # Stretched, these few draws stand for the extremes of the many to come.
                probes = self.points(1.4 * y[:: -(-len(y) // 400)])
                self.target = self.target.review(probes, self._progress).better or self.target
                self.geometry = self.geometry.refitted(y, -gradients)
        self._log_step += np.log(_off_resonance(np.exp(self._log_step), target_accept))

    def sample(self, draws: int, tolerated: float = math.inf) -> Segment:
        """Continue every chain. They may give up once more than `tolerated` draws diverge."""
        return self._run(draws, None, tolerated)

    def alone(self, chain: int, rng: np.random.Generator, progress: Progress) -> "Chains":
        """One chain where it stands, to be continued apart."""
        single: Chains = copy.copy(self)
        single._points = self._points[[chain]]
        single._rng = rng
        single._progress = progress
        return single

    def jobs(self, points: np.ndarray) -> list[Job]:
        """The work that completes all (S, D) draws since the warm-up, chain after chain."""
        return self.target.jobs(points)

    def points(self, white: np.ndarray) -> np.ndarray:
        """The target's coordinates of (..., D) white draws."""
        return self.geometry.forward(white)[0]

    def _scout(self) -> None:
        """Refit the geometry to scattered points: a weak component's start is no typical one."""
        white = self._rng.standard_normal((_SCOUTS, len(self.target.start)))
        points = np.array([self.target.randomise(x, self._rng) for x in self.points(white)])
        white = self.geometry.inverse(points)
        gradients = evaluate_all(self.target.density, points)[1]
        self.geometry = self.geometry.refitted(white, self.geometry.pull_back(white, gradients))

    def _run(
        self, length: int, target_accept: float | None, tolerated: float = math.inf
    ) -> Segment:
        density = self.target.density
        geometry = jax.device_put(self.geometry)
        size = self._points.shape[1]
        adapts = target_accept is not None
        advance = partial(
            _ADVANCE[is_small(density, size)],
            depth=self.target.max_tree_depth,
            stride=self.target.stride,
            capacity=max(4, min(100, 2**19 // size)),
        )
        dtype = np.float32 if size > _COMPACT_SIZE else np.float64
        segment = Segment(
            np.empty((len(self._points), length, size), dtype),
            np.empty((len(self._points), length * adapts, size), dtype),
            np.zeros((len(self._points), length, len(STATISTICS))),
        )
        states = [self._state(y) for y in self.geometry.inverse(self._points)]
        accept = np.float64(target_accept or 0.0)
        advance(density, geometry, states[0], 0, accept)  # Compile once, not in every thread.

        def run_chain(chain: int) -> _Position:
            state = states[chain]
            done = 0
            count = 4
            while done < length:
                checkpoint()
                count = min(count, length - done, advance.keywords["capacity"])
                began = time.perf_counter()
                state, buffers = advance(density, geometry, state, count, accept)
                positions, gradients, statistics = (np.asarray(b)[:count] for b in buffers)
                where = chain, slice(done, done + count)
                segment.positions[where] = positions
                segment.statistics[where] = statistics
                if segment.statistics[..., DIVERGING].sum() > tolerated:
                    raise TooManyDivergences
                if adapts:
                    segment.gradients[where] = gradients
                self._progress.advance(count)
                done += count
                # Short calls keep the bar moving and Ctrl-C prompt, and change no draw.
                count = max(1, int(count * 0.5 / (time.perf_counter() - began)))
            return jax.device_get(state._replace(key=None))

        ends = list(parallel_map(run_chain, range(len(states))))
        self._points = self.points(np.array([end.y for end in ends]))
        if adapts:
            self._log_step = float(np.median([end.averaging[1] for end in ends]))
        return segment

    def _state(self, y: np.ndarray) -> _Position:
        x, log_slope = self.geometry.forward(y)
        value, gradient = evaluate(self.target.density, x)
        value = value + log_slope
        gradient = self.geometry.pull_back(y, gradient)
        step = np.float64(self._log_step)
        zero = np.float64(0)
        averaging = (step, step, zero, np.int64(0), step)
        state = _Position(random_key(self._rng), y, np.float64(-value), -gradient, averaging)
        return jax.device_put(state)


def _off_resonance(step: float, target_accept: float) -> float:
    """A factor on the step size that keeps a trajectory from ending just short of half a period.

    On a nearly normal posterior the next doubling would come full circle, and hide the U-turn.
    """
    for leaps in (7, 15):
        half_periods = step * leaps / np.pi
        if 0.89 < half_periods < 1.06:
            return (1.06 if target_accept < 0.9 else 0.89) / half_periods
    return 1.0


def _advance(
    density: Density,
    geometry: Geometry,
    state: _Position,
    count: int,
    target_accept: jax.Array,
    *,
    depth: int,
    stride: int,
    capacity: int,
) -> tuple[_Position, tuple[jax.Array, ...]]:
    """Take `count` draws, adapting the step size unless `target_accept` is zero.

    `MCMC.run` would compile anew for each data set, so this builds NumPyro's trees itself.
    """

    def potential(y: jax.Array) -> jax.Array:
        x, log_slope = geometry.forward(y, jnp)
        return -density(x) - log_slope

    leap = velocity_verlet(potential, euclidean_kinetic_energy)[1]

    def leaps(size: Any, mass: Any, start: Any) -> IntegratorState:
        # Several leapfrog steps are as reversible as one, and keep volumes too.
        return jax.lax.fori_loop(
            0, stride, lambda _, at: leap(size, mass, at), IntegratorState(*start)
        )

    def step(i: int, carry: tuple[_Position, tuple[jax.Array, ...]]) -> tuple[_Position, tuple]:
        old, buffers = carry
        size = jnp.exp(old.averaging[0])
        (key, kick, choices) = jax.random.split(old.key, 3)
        momentum = jax.random.normal(kick, old.y.shape)
        deepest: Any = depth
        if len(old.y) > _MANY_COORDINATES:
            # A step size in flux often hides the U-turn, so warm-up stops soon after half a period.
            enough = jnp.ceil(jnp.log2(4 / (stride * size))).clip(2, depth)
            deepest = jnp.where(target_accept > 0, enough, depth)
        tree = build_tree(
            leaps if stride > 1 else leap,
            euclidean_kinetic_energy,
            IntegratorState(old.y, momentum, old.potential, old.gradient),
            jnp.ones(len(old.y)),
            size,
            choices,
            max_tree_depth=(deepest, depth),
        )
        y = tree.z_proposal
        energy = tree.z_proposal_pe
        gradient = tree.z_proposal_grad
        accepted = tree.sum_accept_probs / tree.num_proposals
        steps = stride * tree.num_proposals
        averaged = _average(target_accept - accepted, old.averaging)
        averaging = jax.tree.map(partial(jnp.where, target_accept > 0), averaged, old.averaging)
        x, log_slope = geometry.forward(y, jnp)
        lp = -energy - log_slope
        statistics = jnp.array([lp, tree.z_proposal_energy, accepted, steps, tree.diverging, size])
        # Mapped here, one by one: a batch's rounding would depend on its size, and so on the clock.
        rows = (jnp.where(target_accept > 0, y, x), gradient, statistics)
        buffers = tuple(buffer.at[i].set(row) for buffer, row in zip(buffers, rows, strict=True))
        return _Position(key, y, energy, gradient, averaging), buffers

    empty = tuple(jnp.zeros((capacity, n)) for n in (len(state.y), len(state.y), len(STATISTICS)))
    return jax.lax.fori_loop(0, count, step, (state, empty))


_ADVANCE = {
    small: compiled(_advance, ("depth", "stride", "capacity"), small=small)
    for small in (True, False)
}
