"""A map under which a posterior looks like a standard normal.

    head:  x = centre + outer · warp(shift + inner · y)        tail:  x = centre + scale · y

`outer` comes from the curvature at the mode. The warp takes the skew out of the hyper-parameters:
a nugget's posterior is its wide prior cut off by a cliff, on which NUTS would diverge. `shift`,
`inner` and the tail are then fitted to draws.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.special

from bayes_stpca.inference.mode import Mode
from bayes_stpca.models.ascent import evaluate
from bayes_stpca.models.target import Density, Target

_SHARPNESS = 2.5  # Of the warp's bend, per sd.
_MAX_SLOPE_RATIO = 15.0


class Geometry(NamedTuple):
    """The map from white coordinates y to a target's x."""

    centre: Any  # (D,)
    outer: Any  # (H, H), lower triangular.
    bend: Any  # (4, H): each warp is offset + slope·z + change·softplus(z − knee).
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
        bend = np.tile([[0.0], [1.0], [0.0], [0.0]], head)
        for i in range(len(target.parameters)):
            axis = np.pad(outer[:, i], (0, len(sd) - head))
            bend[:, i] = _fit_bend(target.surrogate, mode.point, axis)
        centre = np.where(target.held, 0.0, mode.point)
        return cls(centre, outer, bend, np.zeros(head), np.eye(head), sd[head:])

    def forward(self, y: Any, xp: Any = np) -> tuple[Any, Any]:
        """x for (..., D) y, and the part of the log Jacobian that varies."""
        head = len(self.shift)
        warped, slope = self._warp(self.shift + y[..., :head] @ self.inner.T, xp)
        offsets = xp.concatenate([warped @ self.outer.T, y[..., head:] * self.scale], -1)
        return self.centre + offsets, xp.log(slope).sum(-1)

    @property
    def log_volume(self) -> float:
        """The constant part of the log Jacobian."""
        matrices = np.linalg.slogdet(self.outer)[1] + np.linalg.slogdet(self.inner)[1]
        return float(matrices + np.log(self.scale).sum())

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """y for (S, D) x."""
        head, offsets = len(self.shift), x - self.centre
        wanted = scipy.linalg.solve_triangular(self.outer, offsets[:, :head].T, lower=True).T
        z = wanted.copy()
        for _ in range(50):  # Each warp is convex or concave, so Newton's method converges.
            warped, slope = self._warp(z, np)
            z += (wanted - warped) / slope
            if np.abs(wanted - warped).max() < 1e-12:
                break
        return np.hstack(
            [np.linalg.solve(self.inner, (z - self.shift).T).T, offsets[:, head:] / self.scale]
        )

    def pull_back(self, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the log density of (..., D) y, from that of x."""
        head, (_, base, change, knee) = len(self.shift), self.bend
        rise = scipy.special.expit(_SHARPNESS * (self.shift + y[..., :head] @ self.inner.T - knee))
        slope = base + change * rise
        by_z = gradient[..., :head] @ self.outer * slope
        by_z += _SHARPNESS * change * rise * (1 - rise) / slope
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
        offset, slope, change, knee = self.bend
        softplus = xp.logaddexp(0, _SHARPNESS * (z - knee))
        return offset + slope * z + change / _SHARPNESS * softplus, slope - change * xp.expm1(
            -softplus
        )


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(1e-12) ** exponent @ vectors.T


def _fit_bend(density: Density, point: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The two-slope warp that best maps normal quantiles to the density's along a line."""
    steps = np.sinh(np.linspace(-2.8, 2.8, 29))
    values = np.array([evaluate(density, point + step * axis)[0] for step in steps])
    fine = np.linspace(steps[0], steps[-1], 2000)
    # The square root of the drop is nearly linear, and so interpolates well.
    drop = np.sqrt((values.max() - values).clip(max=1e4)) * np.sign(steps - steps[values.argmax()])
    weights = np.exp(-(scipy.interpolate.pchip_interpolate(steps, drop, fine) ** 2))
    mass = scipy.integrate.cumulative_trapezoid(weights, initial=0)
    z = np.linspace(-3.3, 3.3, 34)
    quantiles = np.interp(scipy.special.ndtr(z), mass / mass[-1], fine)
    fits = []
    for knee in np.linspace(-1.5, 1.5, 7):
        right = np.logaddexp(0, _SHARPNESS * (z - knee)) / _SHARPNESS
        design = np.column_stack([z - right, right])
        slopes = np.linalg.lstsq(design - design.mean(0), quantiles - quantiles.mean())[0]
        slopes = slopes.clip(slopes.max() / _MAX_SLOPE_RATIO)
        residuals = quantiles - design @ slopes
        fits.append((residuals.var(), residuals.mean(), slopes[0], slopes[1] - slopes[0], knee))
    return np.array(min(fits)[1:])
