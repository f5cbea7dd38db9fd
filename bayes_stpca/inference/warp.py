"""A map that takes the skew out of each hyper-parameter.

A log nugget's posterior is its wide prior cut off by an exponential cliff, on which NUTS would
diverge. A warp that turns from linear to logarithmic makes the cliff a parabola.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.special

from bayes_stpca.inference.mode import Mode
from bayes_stpca.models.ascent import evaluate
from bayes_stpca.models.target import Density

# The warps that are tried, from a straight line to a sharp cliff on either side.
_RATES, _KNEES = (
    grid.ravel()
    for grid in np.meshgrid(np.outer([-1, 1], np.geomspace(0.2, 6, 12)), np.linspace(-9, 4, 27))
)
_STEPS = np.sinh(np.linspace(0, 3.4, 15))[1:]  # Along a profile, in sds.
_DROP = 12.0  # Nats below the mode, where a profile ends.


class Warp(NamedTuple):
    """offset + size·log softplus(rate·z + knee), for each of h coordinates."""

    offset: Any
    size: Any
    rate: Any
    knee: Any

    @classmethod
    def fitted(cls, density: Density, mode: Mode, count: int) -> "Warp":
        """The warps that best map normal quantiles to those of the first coordinates' profiles."""
        return cls(
            *np.reshape([_fit(*_profile(density, mode, i)) for i in range(count)], (-1, 4)).T
        )

    def forward(self, z: Any, xp: Any = np) -> tuple[Any, Any]:
        """The values and their slopes."""
        value, slope = _log_softplus(self.rate * z + self.knee, xp)
        return self.offset + self.size * value, self.size * self.rate * slope

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """z."""
        softplus = np.exp(((x - self.offset) / self.size).clip(-700, 700))
        return (softplus + np.log(-np.expm1(-softplus)) - self.knee) / self.rate

    def bending(self, z: np.ndarray) -> np.ndarray:
        """The derivative of the log of the slope."""
        inside = self.rate * z + self.knee
        return self.rate * (scipy.special.expit(-inside) - _log_softplus(inside)[1])


def _log_softplus(x: Any, xp: Any = np) -> tuple[Any, Any]:
    """The function and its derivative."""
    safe = xp.maximum(x, -40)  # Below this it is x itself.
    softplus = xp.logaddexp(0, safe)
    return xp.log(softplus) + (x - safe), -xp.expm1(-softplus) / softplus


def _profile(density: Density, mode: Mode, i: int) -> tuple[np.ndarray, np.ndarray]:
    """Offsets of one coordinate, and the log density there with the others following its lead."""
    sd = np.linalg.norm(mode.root[i])
    along = mode.root[i] / sd
    found = {0.0: mode.log_density}
    for sign in (-1, 1):
        white, heading, before = np.zeros(len(along)), along, 0.0
        for step in sign * _STEPS:
            trial = white + (step - before) * heading
            value, gradient = evaluate(density, mode.displaced(trial[None])[0])
            pull = gradient[mode.free] @ mode.root
            pull -= along * (along @ pull)
            for share in (1.0, 0.3):  # Newton's step, with the curvature at the mode.
                reached = evaluate(density, mode.displaced((trial + share * pull)[None])[0])[0]
                if reached > value:
                    trial, value = trial + share * pull, reached
                    break
            found[step], heading = value, (trial - white) / (step - before)
            white, before = trial, step
            if value < mode.log_density - _DROP:
                break
    steps = np.array(sorted(found))
    return sd * steps, np.array([found[step] for step in steps])


def _fit(offsets: np.ndarray, values: np.ndarray) -> list[float]:
    fine = np.linspace(offsets[0], offsets[-1], 2000)
    # The square root of the drop is nearly linear, and so interpolates well.
    drop = np.sqrt((values.max() - values).clip(max=1e4)) * np.sign(
        offsets - offsets[values.argmax()]
    )
    weights = np.exp(-(scipy.interpolate.pchip_interpolate(offsets, drop, fine) ** 2))
    mass = scipy.integrate.cumulative_trapezoid(weights, initial=0)
    z = np.linspace(-3.3, 3.3, 34)
    quantiles = np.interp(scipy.special.ndtr(z), mass / mass[-1], fine)
    curves = _log_softplus(_RATES[:, None] * z + _KNEES[:, None])[0]
    centred = curves - curves.mean(1, keepdims=True)
    sizes = centred @ quantiles / (centred**2).sum(1)
    residuals = quantiles - sizes[:, None] * curves
    best = residuals.var(1).argmin()
    return [residuals[best].mean(), sizes[best], _RATES[best], _KNEES[best]]
