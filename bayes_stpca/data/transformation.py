"""Transformations that even out a noise which grows with the signal."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features
from bayes_stpca.data.scaling import pilot_residuals

NAMES = ("log", "sqrt", "asinh")

_KNEE_CELLS = 50_000  # About as many cells as the choice of a knee looks at.


@dataclass(frozen=True)
class Transformation:
    """A rising function of each cell. The name None is the identity; only asinh has a knee."""

    name: str | None = None
    knee: float | None = None

    @classmethod
    def of(
        cls, name: str | None, knee: float | None, data: xr.DataArray, features: Features
    ) -> "Transformation":
        """Check that the data allow the transformation, and choose a knee if it lacks one."""
        if name is not None and name not in NAMES:
            raise InputError(
                f"transformation must be None or one of {', '.join(map(repr, NAMES))}, "
                f"not {name!r}."
            )
        if knee is not None and name != "asinh":
            raise InputError("Only asinh has a knee: set transformation='asinh', or leave it out.")
        if knee is not None and not (isinstance(knee, Real) and 0 < knee < np.inf):
            raise InputError(f"knee must be a positive number in the data's units, not {knee!r}.")
        if name == "asinh" and knee is None:
            knee = choose_knee(features.flatten(data.values))
        transformation = cls(name, None if knee is None else float(knee))
        transformation.check(data, features)
        return transformation

    def forward(self, x: np.ndarray) -> np.ndarray:
        """The data's units to the model's."""
        if self.name == "log":
            return np.log(x)
        if self.name == "sqrt":  # Odd, so that a simulated negative value has a way back.
            return np.sign(x) * np.sqrt(np.abs(x))
        return np.arcsinh(x / self._unit) if self.name == "asinh" else x

    def inverse(self, y: np.ndarray) -> np.ndarray:
        """The model's units to the data's."""
        if self.name == "log":
            return np.exp(y)
        if self.name == "sqrt":
            return y * np.abs(y)
        return self._unit * np.sinh(y) if self.name == "asinh" else y

    def log_slope(self, x: np.ndarray) -> np.ndarray:
        """The log derivative of `forward`, which takes a density back to the data's units.

        A root is infinitely steep at zero. A zero therefore stands for anything below half the
        smallest other value along the last axis, and gets the mean slope over that range.
        """
        if self.name == "log":
            return -np.log(x)
        if self.name == "sqrt":
            size = np.abs(np.asarray(x, dtype=float))
            last = -1 if size.ndim else None
            step = np.min(size, last, keepdims=True, where=size > 0, initial=np.inf)
            size = np.where(size == 0, np.where(np.isfinite(step), step, 1.0) / 8, size)
            return -0.5 * np.log(4 * size)
        if self.name == "asinh":
            return -np.log(np.hypot(x, self._unit))
        return np.where(np.isnan(x), np.nan, 0.0)

    def check(self, data: xr.DataArray, features: Features) -> None:
        """Refuse the first cell of an unmasked feature that the transformation cannot take."""
        if self.name not in ("log", "sqrt"):
            return
        values = features.flatten(data.values)
        bad = values <= 0 if self.name == "log" else values < 0
        if bad.any():
            sample, feature = np.unravel_index(bad.argmax(), bad.shape)
            raise InputError(
                f"The value at sample {data['sample'].values[sample]}, {features.name(feature)} is "
                f"{values[sample, feature]:g}, which has no "
                f"{'log' if self.name == 'log' else 'square root'}: use transformation='asinh', "
                "which takes zeros and negative values."
            )

    @property
    def _unit(self) -> float:
        return 1.0 if self.knee is None else self.knee


def choose_knee(values: np.ndarray) -> float:
    """The knee under which a pilot PCA's residuals are likeliest, for (N, d) values with NaNs."""
    values = values[:, np.isfinite(values).any(0)]
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return 1.0
    values = values[:, :: 1 + min(values.size // _KNEE_CELLS, values.shape[1] // 200)]
    seen = np.isfinite(values)
    values = np.where(seen, values, np.nanmean(values, axis=0, where=seen))
    # Below the smallest values the likelihood rewards only the exact zeros, without bound.
    knees = np.geomspace(np.quantile(sizes, 0.05), np.quantile(sizes, 0.999), 13)

    def log_likelihood(knee: float) -> float:
        transformation = Transformation("asinh", knee)
        y = transformation.forward(values)
        variance = np.mean(pilot_residuals(y - y.mean(0))[0] ** 2) + np.finfo(float).tiny
        return float(transformation.log_slope(values).mean() - 0.5 * np.log(variance))

    return float(max(knees, key=log_likelihood))
