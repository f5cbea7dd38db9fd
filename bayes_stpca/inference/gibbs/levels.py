"""Moves of each level's variances and kernel shape, with the loadings integrated out.

Given the scores the levels are independent, so all move at once, and each is accepted alone.
"""

from typing import NamedTuple

import numpy as np

from bayes_stpca.inference.gibbs.collapsed import Collapsed, Directions
from bayes_stpca.inference.gibbs.grids import Node
from bayes_stpca.inference.gibbs.hyperparameters import Hyperparameters
from bayes_stpca.inference.gibbs.state import State
from bayes_stpca.inference.gibbs.steps import accepts, drift_share

_VARIANCE_TRIES = 2
_MOST_CLIMBS = 200
_LEAST_GAIN = 15.0  # Nats.
_NUGGET = 1
_WHITE_NOISE = 2
_SMOOTH_NOISE = 3
_TRADES = 3
_LONGEST_LEAP = 4.0
_SHAPE_ACCEPTANCE = 0.6  # That the length of a jump is tuned for.
_LONGEST_JUMP = 3.0
_JITTER = 1 + 1e-10 * np.eye(4)


class Quadratic(NamedTuple):
    """The levels' log posteriors, expanded in the coordinates of their variances."""

    heights: np.ndarray  # (L,)
    gradients: np.ndarray  # (L, 4)
    information: np.ndarray  # (L, 4, 4)

    @classmethod
    def at(cls, x: np.ndarray, collapsed: Collapsed, hyper: Hyperparameters) -> "Quadratic":
        """A level whose numbers overflow has no height, and a harmless expansion."""
        variances, slopes = hyper.variances(x)
        heights, gradients, information = collapsed.with_derivatives(variances)
        terms, prior_slopes = hyper.log_priors(x)
        heights += terms[hyper.variance_at].sum(1) + terms[hyper.shape_at].sum(1)
        jacobian = slopes[:, :, None] * hyper.ties
        gradients = (jacobian @ gradients[..., None])[..., 0] + prior_slopes[hyper.variance_at]
        information = jacobian @ information @ jacobian.mT * _JITTER
        is_broken = ~np.isfinite(heights + gradients.sum(1) + information.sum((1, 2)))
        heights[is_broken] = -np.inf
        gradients[is_broken] = 0.0
        information[is_broken] = 0.0
        return cls(heights, gradients, information + hyper.precision[:, None] * np.eye(4))


class _Newton(NamedTuple):
    """A Gaussian proposal for each level, in the coordinates that its information whitens."""

    heights: np.ndarray  # (L,) the log posterior, less the log determinant of the root.
    roots: np.ndarray  # (L, 4, 4) the information's Cholesky factors.
    inverses: np.ndarray  # Theirs.
    drifts: np.ndarray  # (L, 4, 1) the whitened Newton steps.

    @classmethod
    def of(cls, quadratic: Quadratic) -> "_Newton":
        roots = np.linalg.cholesky(quadratic.information)
        inverses = np.linalg.inv(roots)
        drifts = inverses @ quadratic.gradients[..., None]
        drifts *= drift_share((drifts**2).sum(1, keepdims=True), 4)
        log_roots = np.log(roots.diagonal(axis1=1, axis2=2)).sum(1)
        return cls(quadratic.heights + log_roots, roots, inverses, drifts)


def move_variances(
    state: State, collapsed: Collapsed, hyper: Hyperparameters, rng: np.random.Generator
) -> None:
    """Propose x + I⁻¹(ρg + √(ρ(2 − ρ))·I^½ξ), for the gradient g and the information I.

    At ρ = 1 that is an independent draw if the posterior is Gaussian. Smaller random ρ serve where
    it is not, as along a nugget that may vanish. There is nothing to tune.
    """
    if not hyper.is_free.any():
        return
    count = len(hyper.is_free)
    here = _Newton.of(Quadratic.at(state.x, collapsed, hyper))
    for _ in range(_VARIANCE_TRIES):
        reach = np.minimum(rng.uniform(0.05, 1.5, (count, 1, 1)), 1.0)
        spread = np.sqrt(reach * (2 - reach))
        white = rng.standard_normal((count, 4, 1)) * hyper.is_free[..., None]
        steps = here.inverses.mT @ (reach * here.drifts + spread * white)
        there = _Newton.of(Quadratic.at(hyper.moved(state.x, steps[..., 0]), collapsed, hyper))
        back = (there.roots.mT @ steps + reach * there.drifts) / spread
        log_ratios = there.heights - here.heights + (white**2 - back**2).sum((1, 2)) / 2
        is_taken = accepts(log_ratios, rng)
        state.x = hyper.moved(state.x, np.where(is_taken[:, None], steps[..., 0], 0.0))
        for old, new in zip(here, there, strict=True):
            old[is_taken] = new[is_taken]


def climb_variances(
    state: State, collapsed: Collapsed, hyper: Hyperparameters, rng: np.random.Generator
) -> None:
    """Repeat `move_variances` while it gains much. Only a warm-up may, as that is no exact step."""
    height = _heights(state.x, collapsed, hyper).sum()
    for _ in range(_MOST_CLIMBS):
        move_variances(state, collapsed, hyper, rng)
        before = height
        height = _heights(state.x, collapsed, hyper).sum()
        if height < before + _LEAST_GAIN:
            break


def leap_white_variances(
    state: State, collapsed: Collapsed, hyper: Hyperparameters, rng: np.random.Generator
) -> None:
    """Try long random steps of the nugget, and of the white noise beside smooth noise.

    Such a variance is often bounded only from above. Its posterior is then a plain that ends at a
    cliff, and a step that the plain's information suggests could not be reversed from the cliff.
    """
    kinds = [_NUGGET, _NUGGET, _WHITE_NOISE] if collapsed.grids.is_smooth else [_NUGGET, _NUGGET]
    kinds = [kind for kind in kinds if hyper.is_free[:, kind].any()]
    if not kinds:
        return
    heights = _heights(state.x, collapsed, hyper)
    for kind in kinds:
        steps = np.zeros(hyper.is_free.shape)
        sds = np.minimum(hyper.precision[:, kind] ** -0.5, _LONGEST_LEAP)
        steps[:, kind] = sds * rng.uniform(-1.5, 1.5, len(steps))
        heights = _try_steps(state, steps, heights, collapsed, hyper, rng)


def trade_noises(
    state: State, collapsed: Collapsed, hyper: Hyperparameters, rng: np.random.Generator
) -> None:
    """Try long random steps of the ratio of smooth to white noise, with their sum held.

    Few features hardly tell the two apart, so their logs lie on a ridge with a right-angled bend.
    The log sum and the log ratio are coordinates of equal volume, and in them it is straight.
    """
    pair = [_WHITE_NOISE, _SMOOTH_NOISE]
    is_free = hyper.is_free[:, _WHITE_NOISE] & hyper.is_free[:, _SMOOTH_NOISE]
    if not is_free.any():
        return
    heights = _heights(state.x, collapsed, hyper)
    for _ in range(_TRADES):
        logs = np.append(state.x, 0.0)[hyper.variance_at[:, pair]]
        raised = logs + np.outer(_LONGEST_LEAP * rng.uniform(-1.5, 1.5, len(logs)), [0, 1])
        excess = np.logaddexp(*raised.T) - np.logaddexp(*logs.T)
        steps = np.zeros(hyper.is_free.shape)
        steps[:, pair] = (raised - logs - excess[:, None]) * is_free[:, None]
        heights = _try_steps(state, steps, heights, collapsed, hyper, rng)


def _try_steps(
    state: State,
    steps: np.ndarray,
    heights: np.ndarray,
    collapsed: Collapsed,
    hyper: Hyperparameters,
    rng: np.random.Generator,
) -> np.ndarray:
    """Take each level's symmetric proposal by Metropolis's rule, and give the new heights."""
    new_heights = _heights(hyper.moved(state.x, steps), collapsed, hyper)
    is_taken = accepts(new_heights - heights, rng)
    state.x = hyper.moved(state.x, steps * is_taken[:, None])
    return np.where(is_taken, new_heights, heights)


def _heights(x: np.ndarray, collapsed: Collapsed, hyper: Hyperparameters) -> np.ndarray:
    """The levels' (L,) log posteriors."""
    terms = hyper.log_priors(x)[0]
    priors = terms[hyper.variance_at].sum(1) + terms[hyper.shape_at].sum(1)
    return collapsed.log_likelihoods(hyper.variances(x)[0]) + priors


class Lattice:
    """The nodes that the shape parameters move between, and one chain's way of moving.

    A longer kernel wants larger variances, so a shape moves along that ridge. It keeps its heading
    until it is refused (Gustafson, 1998), which crosses a posterior faster than a random walk.
    """

    def __init__(self, hyper: Hyperparameters, steps: np.ndarray) -> None:
        self._hyper = hyper
        self.steps = steps  # (L, q). The nodes are their multiples.
        self.ridges = np.zeros((*steps.shape, 4))  # The variances' slopes along each shape.
        self.jumps = steps.copy()
        self._headings = np.ones(steps.shape)

    def nodes(self, x: np.ndarray) -> list[Node]:
        """Each level's."""
        return list(map(tuple, x[self._hyper.shape_at].tolist()))

    def snapped(self, x: np.ndarray) -> np.ndarray:
        """The nearest point on the nodes, along the ridges."""
        shapes = x[self._hyper.shape_at]
        nearest = np.round(shapes / self.steps) * self.steps
        snapped = self._shifted(x, nearest - shapes)
        snapped[self._hyper.shape_at] = nearest
        return snapped

    def scattered(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A point that is uniform over the stretch of ridge for which its node stands."""
        return self._shifted(x, self.steps * (rng.random(self.steps.shape) - 0.5))

    def move(
        self,
        state: State,
        collapsed: Collapsed,
        directions: Directions,
        rng: np.random.Generator,
        rate: float,
        tries: int,
    ) -> Collapsed:
        """Try some jumps along each shape parameter. The jumps adapt at `rate`."""
        count, axes = self.steps.shape
        heights = _heights(state.x, collapsed, self._hyper)
        for axis in [*range(axes)] * tries:
            wanted = self.jumps[:, axis] * rng.uniform(0.5, 1.5, count)
            strides = np.floor(wanted / self.steps[:, axis] + rng.random(count)).clip(1)
            shifts = np.zeros(self.steps.shape)
            shifts[:, axis] = self._headings[:, axis] * strides * self.steps[:, axis]
            proposal = self._shifted(state.x, shifts)
            there = directions.at(self.nodes(proposal))
            new_heights = _heights(proposal, there, self._hyper)
            is_taken = accepts(new_heights - heights, rng)
            state.x = self._shifted(state.x, shifts * is_taken[:, None])
            collapsed = collapsed.where(is_taken, there)
            heights = np.where(is_taken, new_heights, heights)
            self._headings[~is_taken, axis] *= -1
            jumps = self.jumps[:, axis] * np.exp(rate * (is_taken - _SHAPE_ACCEPTANCE))
            self.jumps[:, axis] = jumps.clip(self.steps[:, axis] / 2, _LONGEST_JUMP)
        return collapsed

    def probe(self, x: np.ndarray, directions: Directions, rate: float) -> np.ndarray:
        """The (L, q) curvatures along the ridges, from the nodes on either side.

        First the ridges move by `rate` towards those that the information gives here.
        """
        here = directions.at(self.nodes(x))
        height = _heights(x, here, self._hyper)
        curvatures = np.empty(self.steps.shape)
        for axis, steps in enumerate(self.steps.T):
            shifts = np.zeros(self.steps.shape)
            shifts[:, axis] = steps
            above = directions.at(self.nodes(self._shifted(x, shifts)))
            below = directions.at(self.nodes(self._shifted(x, -shifts)))
            if rate:
                rises = (above.eigenvalues - below.eigenvalues) / here.grids.per_feature(2 * steps)
                self.ridges[:, axis] += rate * (self._ridge(x, here, rises) - self.ridges[:, axis])
            drops = 2 * height - _heights(self._shifted(x, shifts), above, self._hyper)
            drops -= _heights(self._shifted(x, -shifts), below, self._hyper)
            curvatures[:, axis] = drops / steps**2
        # A neighbour that the prior or the kernel rules out says nothing of the curvature.
        return np.where(np.isfinite(curvatures), curvatures, 0.0)

    def _ridge(self, x: np.ndarray, collapsed: Collapsed, rises: np.ndarray) -> np.ndarray:
        """The (L, 4) regression of the variances' coordinates on one shape parameter."""
        hyper = self._hyper
        variances, slopes = hyper.variances(x)
        shared = slopes * (collapsed.shared_information(variances, rises) @ hyper.ties.T)
        information = Quadratic.at(x, collapsed, hyper).information
        return np.nan_to_num(-np.linalg.solve(information, shared[..., None])[..., 0])

    def _shifted(self, x: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        shifted = self._hyper.moved(x, (shifts[..., None] * self.ridges).sum(1))
        shifted[self._hyper.shape_at] += shifts
        return shifted


def rounded_steps(longest: np.ndarray) -> np.ndarray:
    """Rounded down to 2 or 3 times a power of two, so that nodes are exact and are often shared."""
    unit = 2.0 ** (np.floor(np.log2(longest)) - 1)
    return np.floor(longest / unit) * unit


def lattice_errors(curvatures: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The divergence, in nats, of a density that is flat around each node from the true one."""
    return curvatures * steps**2 / 24
