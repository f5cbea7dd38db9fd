"""A map that takes the skew out of each hyper-parameter.

A log nugget's posterior is its wide prior cut off by an exponential cliff, on which NUTS would
diverge. The warp is a smooth curve from normal quantiles to those of the profile likelihood.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.optimize
import scipy.special

from bayes_stpca.inference.mode import Mode
from bayes_stpca.targets.base import Density
from bayes_stpca.targets.search.optimisation import evaluate

_KNOTS = np.linspace(-3, 3, 9)  # Where the slope changes, in normal sds.
_SHARPNESS = 3.0
_LEAST_SLOPE = 0.02  # As a share of the greatest.
_RIDGE, _CLIFF = 0.3, 3.0  # Ratios of a conditional to a marginal sd, and between slopes.
_STEPS = np.sinh(np.linspace(0, 5.5, 21))[1:]  # Along a profile, in sds.
_DROP = 12.0  # Nats below the mode, where a profile ends.


class Warp(NamedTuple):
    """offset + slope·z + Σ change·softplus(z − knot), for each of h coordinates."""

    offset: Any  # (h,)
    slope: Any
    changes: Any  # (h, knots)

    @classmethod
    def fitted(cls, density: Density, mode: Mode, count: int) -> "Warp":
        """For the first `count` coordinates."""
        fits = [_fit(*_profile(density, mode, i)) for i in range(count)]
        rows = np.reshape(fits, (count, len(_KNOTS) + 2))
        # Bending one coordinate of a narrow ridge would curve the ridge; only a cliff is worth it.
        sds = np.linalg.norm(mode.root[:count], axis=1)
        given_the_rest = 1 / np.linalg.norm(
            np.linalg.solve(mode.root, np.eye(len(mode.root), count)), axis=0
        )
        levels = rows[:, 1:].cumsum(1)[:, 2:-2]
        is_ridge = (given_the_rest < _RIDGE * sds) & (levels.max(1) < _CLIFF * levels.min(1))
        rows[is_ridge, 1] = sds[is_ridge]
        rows[is_ridge, 2:] = 0.0
        rows[is_ridge, 0] = 0.0
        return cls(rows[:, 0], rows[:, 1], rows[:, 2:])

    def forward(self, z: Any, xp: Any = np) -> tuple[Any, Any]:
        """The values and their slopes."""
        softplus = xp.logaddexp(0, _SHARPNESS * (z[..., None] - _KNOTS))
        value = self.offset + self.slope * z + (self.changes * softplus).sum(-1) / _SHARPNESS
        return value, self.slope - (self.changes * xp.expm1(-softplus)).sum(-1)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """z for (S, h) x, by Newton's method from an interpolated start."""
        grid = np.linspace(-8, 8, 200)
        z = np.empty_like(x)
        for i, values in enumerate(self.forward(grid[:, None])[0].T):
            z[:, i] = np.interp(x[:, i], values, grid)
        for _ in range(4):
            value, slope = self.forward(z)
            z += (x - value) / slope
        return z

    def bending(self, z: np.ndarray) -> np.ndarray:
        """The derivative of the log of the slope."""
        rise = scipy.special.expit(_SHARPNESS * (z[..., None] - _KNOTS))
        return _SHARPNESS * (self.changes * rise * (1 - rise)).sum(-1) / self.forward(z)[1]


def _profile(density: Density, mode: Mode, i: int) -> tuple[np.ndarray, np.ndarray]:
    """Offsets of one coordinate, and the log density there with the others following its lead."""
    sd = np.linalg.norm(mode.root[i])
    along = mode.root[i] / sd
    heights = {0.0: mode.log_density}
    for sign in (-1, 1):
        white = np.zeros(len(along))
        heading = along
        before = 0.0
        for step in sign * _STEPS:
            trial = white + (step - before) * heading
            value, gradient = evaluate(density, mode.displaced(trial[None])[0])
            pull = gradient[mode.free] @ mode.root
            pull -= along * (along @ pull)
            for share in (1.0, 0.3):  # Newton's step, with the curvature at the mode.
                reached = evaluate(density, mode.displaced((trial + share * pull)[None])[0])[0]
                if reached > value:
                    trial = trial + share * pull
                    value = reached
                    break
            heights[step] = value
            heading = (trial - white) / (step - before)
            white = trial
            before = step
            if value < mode.log_density - _DROP:
                break
    steps = np.array(sorted(heights))
    return sd * steps, np.array([heights[step] for step in steps])


def _fit(offsets: np.ndarray, values: np.ndarray) -> list[float]:
    fine = np.linspace(offsets[0], offsets[-1], 2000)
    # The square root of the drop is nearly linear, and so interpolates well.
    drop = np.sqrt((values.max() - values).clip(max=1e4)) * np.sign(
        offsets - offsets[values.argmax()]
    )
    weights = np.exp(-(scipy.interpolate.pchip_interpolate(offsets, drop, fine) ** 2))
    mass = scipy.integrate.cumulative_trapezoid(weights, initial=0)
    z = np.linspace(-3.4, 3.4, 41)
    quantiles = np.interp(scipy.special.ndtr(z), mass / mass[-1], fine)
    wanted = np.gradient(quantiles, z)
    wanted = wanted.clip(_LEAST_SLOPE * wanted.max())
    # The slope is a blend of its levels between the knots, so positive levels keep it positive.
    rises = scipy.special.expit(_SHARPNESS * (z[:, None] - _KNOTS))
    blend = -np.diff(rises, prepend=1, append=0, axis=1) / wanted[:, None]
    least = wanted.min() / 2
    roughness = np.diff(np.eye(len(_KNOTS) + 1), axis=0) / np.interp(_KNOTS, z, wanted)[:, None]
    goal = np.append(1 - least / wanted, 0 * _KNOTS)
    levels = least + scipy.optimize.nnls(np.vstack([blend, 0.2 * roughness]), goal)[0]
    at_zero = Warp(0.0, levels[0], np.diff(levels)).forward(np.zeros(1))[0][0]
    return [quantiles[len(z) // 2] - at_zero, levels[0], *np.diff(levels)]
