"""A map under which a posterior looks like a standard normal.

    head:  x = centre + outer · warp(shift + inner · y)        tail:  x = centre + scale · y

`outer` comes from the curvature at the mode. The warp takes the skew out of the hyper-parameters.
A log nugget's posterior is its wide prior cut off by an exponential cliff, on which NUTS would
diverge; a warp that turns from linear to logarithmic makes the cliff a parabola. `shift`, `inner`
and the tail are then fitted to draws.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.special

from bayes_stpca.inference.mode import Mode, find_mode
from bayes_stpca.models.ascent import evaluate
from bayes_stpca.models.target import Density, Target

# The warps that are tried, from a straight line to a sharp cliff on either side.
_RATES = np.outer([-1, 1], np.geomspace(0.2, 6, 12)).ravel()
_KNEES = np.linspace(-9, 4, 27)
_MAX_REBUILDS = 8


class Geometry(NamedTuple):
    """The map from white coordinates y to a target's x."""

    centre: Any  # (D,)
    outer: Any  # (H, H), lower triangular.
    bend: Any  # (4, h): each hyper-parameter's warp is offset + size·log softplus(rate·z + knee).
    shift: Any  # (H,)
    inner: Any  # (H, H)
    scale: Any  # (D − H,)

    @classmethod
    def at_mode(cls, target: Target, mode: Mode) -> "Geometry":
        """From the curvature at the mode, and the density along each hyper-parameter's axis."""
        head, in_head = target.head, mode.free < target.head
        sd = target.scale.copy()
        sd[mode.free] = np.linalg.norm(mode.root, axis=1)
        covariance = np.diag(sd[:head] ** 2)
        rows = mode.root[in_head]
        covariance[np.ix_(mode.free[in_head], mode.free[in_head])] = rows @ rows.T
        outer = np.linalg.cholesky(covariance)
        axes = np.pad(outer[:, : len(target.parameters)].T, ((0, 0), (0, len(sd) - head)))
        bend = np.reshape([_fit_bend(target.surrogate, mode.point, a) for a in axes], (-1, 4)).T
        centre = np.where(target.held, 0.0, mode.point)
        return cls(centre, outer, bend, np.zeros(head), np.eye(head), sd[head:])

    def forward(self, y: Any, xp: Any = np) -> tuple[Any, Any]:
        """x for (..., D) y, and the part of the log Jacobian that varies."""
        head, h = len(self.shift), self.bend.shape[1]
        z = self.shift + y[..., :head] @ self.inner.T
        warped, slope = self._warp(z[..., :h], xp)
        offsets = xp.concatenate([warped, z[..., h:]], -1) @ self.outer.T
        offsets = xp.concatenate([offsets, y[..., head:] * self.scale], -1)
        return self.centre + offsets, xp.log(slope).sum(-1)

    @property
    def log_volume(self) -> float:
        """The constant part of the log Jacobian."""
        matrices = np.linalg.slogdet(self.outer)[1] + np.linalg.slogdet(self.inner)[1]
        return float(matrices + np.log(self.scale).sum())

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """y for (S, D) x."""
        head, offsets = len(self.shift), x - self.centre
        z = scipy.linalg.solve_triangular(self.outer, offsets[:, :head].T, lower=True).T
        offset, size, rate, knee = self.bend
        softplus = np.exp(((z[:, : len(rate)] - offset) / size).clip(-700, 700))
        z[:, : len(rate)] = (softplus + np.log(-np.expm1(-softplus)) - knee) / rate
        return np.hstack(
            [np.linalg.solve(self.inner, (z - self.shift).T).T, offsets[:, head:] / self.scale]
        )

    def pull_back(self, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the log density of (..., D) y, from that of x."""
        head, (_, size, rate, knee) = len(self.shift), self.bend
        inside = rate * (self.shift + y[..., :head] @ self.inner.T)[..., : len(rate)] + knee
        ratio = _log_softplus(inside)[1]
        by_z = gradient[..., :head] @ self.outer
        by_z[..., : len(rate)] *= size * rate * ratio
        by_z[..., : len(rate)] += rate * (scipy.special.expit(-inside) - ratio)
        return np.concatenate([by_z @ self.inner, gradient[..., head:] * self.scale], -1)

    def refitted(
        self, y: np.ndarray, gradients: np.ndarray, *, to_cover: bool = False
    ) -> "Geometry":
        """Whiten (S, D) draws, with the help of their gradients.

        The geometric mean of the draws' covariance and the gradients' inverse covariance is exact
        for a Gaussian however few the draws, and suits a sampler. With `to_cover`, variances that
        the draws show to be larger are restored, as suits a proposal.
        """
        head, count = len(self.shift), len(y)
        mean = y.mean(0, dtype=float)
        # A few imagined draws that agree with the present map keep small samples from misleading.
        prior = 5 / count
        spread, steepness = (a[:, head:].var(0, dtype=float) + prior for a in (y, gradients))
        tail = (spread / steepness) ** 0.25
        covariance, precision = (
            np.atleast_2d(np.cov(a[:, :head].T)) + prior * np.eye(head) for a in (y, gradients)
        )
        root = _power(precision, 0.5)
        inner = np.linalg.solve(root, _power(root @ covariance @ root, 0.25))
        if to_cover:
            whitened = np.linalg.solve(inner, np.linalg.solve(inner, covariance).T)
            variances, axes = np.linalg.eigh(whitened)
            by_chance = (1 + np.sqrt(2 * head / count)) ** 2
            inner = inner @ (axes * np.sqrt(np.where(variances > by_chance, variances, 1.0)))
            is_wider = spread > tail**2 * (1 + 6 / np.sqrt(count))
            tail = np.where(is_wider, np.sqrt(spread), tail)
        # Gradients average to zero, so they cancel most of the mean's sampling error.
        pull = gradients.mean(0, dtype=float)
        mean += np.concatenate([inner @ (pull[:head] @ inner), tail**2 * pull[head:]]) * to_cover
        return self._replace(
            centre=self.centre + np.pad(self.scale * mean[head:], (head, 0)),
            shift=self.shift + self.inner @ mean[:head],
            inner=self.inner @ inner,
            scale=self.scale * tail,
        )

    def _warp(self, z: Any, xp: Any) -> tuple[Any, Any]:
        offset, size, rate, knee = self.bend
        value, slope = _log_softplus(rate * z + knee, xp)
        return offset + size * value, size * rate * slope


def _log_softplus(x: Any, xp: Any = np) -> tuple[Any, Any]:
    """The function and its derivative."""
    safe = xp.maximum(x, -40)  # Below this it is x itself.
    softplus = xp.logaddexp(0, safe)
    return xp.log(softplus) + (x - safe), -xp.expm1(-softplus) / softplus


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-12) ** exponent @ vectors.T


def _fit_bend(density: Density, point: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The warp that best maps normal quantiles to the density's along a line."""
    steps = np.sinh(np.linspace(-2.8, 2.8, 29))
    values = np.array([evaluate(density, point + step * axis)[0] for step in steps])
    fine = np.linspace(steps[0], steps[-1], 2000)
    # The square root of the drop is nearly linear, and so interpolates well.
    drop = np.sqrt((values.max() - values).clip(max=1e4)) * np.sign(steps - steps[values.argmax()])
    weights = np.exp(-(scipy.interpolate.pchip_interpolate(steps, drop, fine) ** 2))
    mass = scipy.integrate.cumulative_trapezoid(weights, initial=0)
    z = np.linspace(-3.3, 3.3, 34)
    quantiles = np.interp(scipy.special.ndtr(z), mass / mass[-1], fine)
    rates, knees = (grid.ravel() for grid in np.meshgrid(_RATES, _KNEES))
    curves = _log_softplus(rates[:, None] * z + knees[:, None])[0]
    centred = curves - curves.mean(1, keepdims=True)
    sizes = centred @ quantiles / (centred**2).sum(1)
    residuals = quantiles - sizes[:, None] * curves
    best = residuals.var(1).argmin()
    return np.array([residuals[best].mean(), sizes[best], rates[best], knees[best]])


class Settled(NamedTuple):
    """A target whose tables serve the neighbourhood of its mode."""

    target: Target
    mode: Mode
    geometry: Geometry
    table_error: float


def settle(target: Target, reach: float) -> Settled:
    """Find the mode, rebuilding the target until it serves points within `reach` sds of it."""
    rng = np.random.default_rng(0)  # Only probes are drawn, and no result depends on their luck.
    mode, rebuilds = None, 0
    while True:
        mode = find_mode(target, mode)
        geometry = Geometry.at_mode(target, mode)
        points = geometry.forward(reach * rng.standard_normal((100, len(mode.point))))[0]
        error, better, _ = target.review(np.array([target.scatter(point, rng) for point in points]))
        if better is None or rebuilds == _MAX_REBUILDS:
            return Settled(target, mode, geometry, error)
        target, rebuilds = better, rebuilds + 1
