"""A map under which a posterior looks like a standard normal.

    dense:  x = centre + warp(shift + root · y)        diagonal:  x = centre + scale · y

It starts from the curvature at the mode, and is then fitted to draws. The warp acts on the
hyper-parameters alone.
"""

from typing import Any, NamedTuple

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca.inference.mode import Mode, find_mode, still_stands
from bayes_stpca.inference.warp import Warp
from bayes_stpca.targets.base import FAR_EXCURSION, Target
from bayes_stpca.targets.search.optimisation import evaluate, optimise

_MAX_REBUILDS = 8
_MAX_RESTARTS = 2
_MAX_STAGES = 20  # Of a climb that is cut short whenever it has gone far.


class Geometry(NamedTuple):
    """The map from white coordinates y to a target's x."""

    centre: Any  # (D,)
    warp: Warp
    shift: Any  # (H,)
    root: Any  # (H, H)
    scale: Any  # (D − H,)

    @classmethod
    def at_mode(cls, target: Target, mode: Mode) -> "Geometry":
        """From the curvature at the mode, and each hyper-parameter's profile."""
        dense = target.dense_size
        h = len(target.parameters)
        is_dense = mode.free < target.dense_size
        sd = target.scale.copy()
        sd[mode.free] = np.linalg.norm(mode.root, axis=1)
        correlation = np.eye(dense)
        rows = (mode.root / sd[mode.free, None])[is_dense]
        correlation[np.ix_(mode.free[is_dense], mode.free[is_dense])] = rows @ rows.T
        sd[:h] = 1.0  # The warp has their scale.
        root = sd[:dense, None] * _power(correlation, 0.5)
        centre = np.where(target.is_fixed, 0.0, mode.point)
        return cls(
            centre, Warp.fitted(target.surrogate, mode, h), np.zeros(dense), root, sd[dense:]
        )

    def forward(self, y: Any, xp: Any = np) -> tuple[Any, Any]:
        """x for (..., D) y, and the part of the log Jacobian that varies."""
        dense = len(self.shift)
        h = len(self.warp.slope)
        z = self.shift + y[..., :dense] @ self.root.T
        warped, slope = self.warp.forward(z[..., :h], xp)
        offsets = xp.concatenate([warped, z[..., h:], y[..., dense:] * self.scale], -1)
        return self.centre + offsets, xp.log(slope).sum(-1)

    @property
    def log_volume(self) -> float:
        """The constant part of the log Jacobian."""
        return float(np.linalg.slogdet(self.root)[1] + np.log(self.scale).sum())

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """y for (S, D) x."""
        dense = len(self.shift)
        h = len(self.warp.slope)
        y = x - self.centre
        y[:, :h] = self.warp.inverse(y[:, :h])
        y[:, :dense] = np.linalg.solve(self.root, (y[:, :dense] - self.shift).T).T
        y[:, dense:] /= self.scale
        return y

    def pull_back(self, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the log density of (..., D) y, from that of x."""
        dense = len(self.shift)
        h = len(self.warp.slope)
        z = (self.shift + y[..., :dense] @ self.root.T)[..., :h]
        by_z = gradient[..., :dense].copy()
        by_z[..., :h] = by_z[..., :h] * self.warp.forward(z)[1] + self.warp.bending(z)
        return np.concatenate([by_z @ self.root, gradient[..., dense:] * self.scale], -1)

    def refitted(
        self, y: np.ndarray, gradients: np.ndarray, *, to_cover: bool = False
    ) -> "Geometry":
        """Whiten (S, D) draws, with the help of their gradients.

        The geometric mean of the draws' covariance and the gradients' inverse covariance is exact
        for a Gaussian however few the draws, and suits a sampler. With `to_cover`, variances that
        the draws show to be larger are restored, as suits a proposal.
        """
        dense = len(self.shift)
        count = len(y)
        mean = y.mean(0, dtype=float)
        # A few imagined draws that agree with the present map keep small samples from misleading.
        prior = 5 / count
        spread, steepness = (a[:, dense:].var(0, dtype=float) + prior for a in (y, gradients))
        diagonal = (spread / steepness) ** 0.25
        covariance, precision = (
            np.atleast_2d(np.cov(a[:, :dense].T)) + prior * np.eye(dense) for a in (y, gradients)
        )
        root = _power(precision, 0.5)
        inner = np.linalg.solve(root, _power(root @ covariance @ root, 0.25))
        if to_cover:
            whitened = np.linalg.solve(inner, np.linalg.solve(inner, covariance).T)
            variances, axes = np.linalg.eigh(whitened)
            by_chance = (1 + np.sqrt(2 * dense / count)) ** 2
            inner = inner @ (axes * np.sqrt(np.where(variances > by_chance, variances, 1.0)))
            is_wider = spread > diagonal**2 * (1 + 6 / np.sqrt(count))
            diagonal = np.where(is_wider, np.sqrt(spread), diagonal)
        # Gradients average to zero, so they cancel most of the mean's sampling error.
        pull = gradients.mean(0, dtype=float)
        mean += (
            np.concatenate([inner @ (pull[:dense] @ inner), diagonal**2 * pull[dense:]]) * to_cover
        )
        return self._replace(
            centre=self.centre + np.pad(self.scale * mean[dense:], (dense, 0)),
            shift=self.shift + self.root @ mean[:dense],
            root=self.root @ inner,
            scale=self.scale * diagonal,
        )


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-12) ** exponent @ vectors.T


class Preconditioned(NamedTuple):
    """A target whose tables serve the neighbourhood of its mode."""

    target: Target
    mode: Mode
    geometry: Geometry
    table_error: float


def precondition(target: Target, reach: float, progress: Progress) -> Preconditioned:
    """Find the mode, rebuilding the target until it serves points within `reach` sds of it."""
    rng = np.random.default_rng(0)  # Only probes are drawn, and no result depends on their luck.
    target, start = _climbed(target, progress)
    progress.stage("Measuring the curvature at the mode")
    mode = find_mode(target, start)
    rebuilds = 0
    geometry = Geometry.at_mode(target, mode)
    h = len(target.parameters)
    target = target.narrowed(mode.point, np.linalg.norm(mode.root[:h], axis=1), progress)
    while True:
        points = geometry.forward(reach * rng.standard_normal((100, len(mode.point))))[0]
        error, better, _ = target.review(
            np.array([target.randomise(point, rng) for point in points]), progress
        )
        if better is None or rebuilds == _MAX_REBUILDS:
            height = evaluate(target.surrogate, mode.point)[0]
            return Preconditioned(target, mode._replace(log_density=height), geometry, error)
        target = better
        rebuilds = rebuilds + 1
        if error == np.inf or not still_stands(target, mode):
            progress.stage("Measuring the curvature at the mode")
            start = optimise(
                target.surrogate, mode.point, mode.free, mode.root, excursion=target.excursion
            )[0]
            mode = find_mode(target, start)
            geometry = Geometry.at_mode(target, mode)


def _climbed(target: Target, progress: Progress) -> tuple[Target, np.ndarray]:
    """A point near the mode, and the target with tables that have followed the optimiser there."""
    target, point = _in_stages(target, progress)
    restarts = 0
    for _ in range(_MAX_REBUILDS):
        if restarts < _MAX_RESTARTS and (fresh := target.restarted(point, progress)):
            target, point = _in_stages(fresh, progress)
            restarts += 1
        elif moved := target.follow(point, progress):
            target = moved
            point = _climb(target, point, progress)
        else:
            break
    return target, point


def _in_stages(target: Target, progress: Progress) -> tuple[Target, np.ndarray]:
    """Climb from the start, and take new coordinates and tables before the old ones fail."""
    for _ in range(_MAX_STAGES):
        point = _climb(target, target.start, progress, FAR_EXCURSION)
        if target.excursion(point) <= FAR_EXCURSION:
            return target, point
        fresh = target.restarted(point, progress)
        if fresh is None:
            return target, _climb(target, point, progress)
        target = fresh
    return target, _climb(target, target.start, progress)


def _climb(
    target: Target, point: np.ndarray, progress: Progress, stop_at: float = np.inf
) -> np.ndarray:
    progress.stage("Finding the mode")
    free = np.flatnonzero(~target.is_fixed)
    scale = target.scale[free]
    return optimise(
        target.surrogate, point, free, scale, excursion=target.excursion, stop_at=stop_at
    )[0]
