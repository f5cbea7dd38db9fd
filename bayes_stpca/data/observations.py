"""Data as a model sees them: checked, transformed, scaled, and with the mean integrated out."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.design import Design
from bayes_stpca.data.features import Features, Sites, check_cells
from bayes_stpca.data.scaling import noise_sds
from bayes_stpca.data.transformation import Transformation

MIN_SAMPLES = 3


@dataclass(frozen=True, eq=False)
class Observations:
    """N samples of d unmasked features."""

    data: xr.DataArray  # As given.
    features: Features
    scale: np.ndarray  # (d,) divisors.
    center: bool
    adjust: tuple[str, ...] = ()
    transformation: Transformation = field(default_factory=Transformation)

    @classmethod
    def of(
        cls,
        data: xr.DataArray,
        *,
        center: bool,
        scale: str | None,
        adjust: tuple[str, ...] = (),
        transformation: str | None = None,
        knee: float | None = None,
    ) -> "Observations":
        """Check a labelled array, and work out the knee and the divisors that are asked for."""
        if len(data) < MIN_SAMPLES:
            raise InputError(f"At least {MIN_SAMPLES} samples are needed; there are {len(data)}.")
        features = Features.of(data)
        if not features.active.any():
            raise InputError("The data hold no numbers: every feature is NaN in every sample.")
        check_cells(data, features.active)
        if not np.ptp(features.flatten(data.values), axis=0).any():
            raise InputError("The data are constant: every sample is the same, so nothing varies.")
        function = Transformation.of(transformation, knee, data, features)
        unscaled = cls(
            data, features, np.ones(int(features.active.sum())), center, adjust, function
        )
        if unscaled.design.size < MIN_SAMPLES - 1:
            raise InputError(
                f"Adjusting for {', '.join(adjust)} uses up nearly all of the {len(data)} samples: "
                "adjust for less, or make them effects."
            )
        return unscaled if scale is None else replace(unscaled, scale=_divisors(unscaled, scale))

    def equals(self, other: "Observations") -> bool:
        """Whether the two have the same numbers, mask and scaling, so that evidences compare."""
        pairs = (self.data.values, other.data.values), (self.scale, other.scale)
        own, others = ((o.center, set(o.adjust), o.transformation) for o in (self, other))
        return own == others and all(np.array_equal(*p, equal_nan=True) for p in pairs)

    @property
    def sites(self) -> Sites:
        """The locations of the features."""
        return self.features.sites

    @cached_property
    def design(self) -> Design:
        """The mean and the adjusted columns."""
        return Design(self.data, self.center, self.adjust)

    @cached_property
    def values(self) -> np.ndarray:
        """(N, d), transformed and scaled."""
        return self.to_model_units(self.features.flatten(self.data.values))

    @cached_property
    def offset(self) -> np.ndarray:
        """(d,) sample mean; zero if the model has no mean."""
        return self.values.mean(0) if self.center else np.zeros(len(self.scale))

    @cached_property
    def rows(self) -> np.ndarray:
        """(n, d) zero-mean rows whose density is the evidence: the contrasts, or the samples."""
        return self.design.to_rows(self.values - self.offset)

    @cached_property
    def variance(self) -> float:
        """The mean variance of a feature, which sets the scale of the default priors."""
        return float(np.mean(self.rows**2))

    @cached_property
    def spectrum(self) -> np.ndarray:
        """The squared singular values of the rows, falling."""
        return spectrum(self.rows)

    def to_model_units(self, values: np.ndarray) -> np.ndarray:
        """(..., d) values in the data's units, transformed and scaled."""
        return self.transformation.forward(values) / self.scale

    def to_data_units(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `to_model_units`."""
        return self.transformation.inverse(values * self.scale)


def spectrum(rows: np.ndarray) -> np.ndarray:
    """The squared singular values, falling."""
    wide = rows if rows.shape[0] < rows.shape[1] else rows.T
    return np.linalg.eigvalsh(wide @ wide.T)[::-1].clip(0)


def _divisors(unscaled: Observations, scale: str) -> np.ndarray:
    features, values = unscaled.features, unscaled.values
    if scale == "noise" and scale not in features.dims:
        return noise_sds(unscaled.rows, features)
    # Taken about one sample, the variance of a constant feature is exactly zero.
    variance = np.var(values - values[0], axis=0, ddof=1)
    if unscaled.adjust:
        left = np.mean(unscaled.rows**2, axis=0)
        variance = np.where(left > 1e-20 * variance, left, 0.0) * (variance > 0)
    if scale == "pareto":
        variance = np.sqrt(variance)
    elif scale != "feature":
        if scale not in features.dims:
            raise InputError(
                f"scale must be None, 'feature', 'pareto', 'noise' or one of the dimensions "
                f"{', '.join(map(repr, features.dims))}, not {scale!r}."
            )
        others = [dim for dim in features.dims if dim != scale]
        variance = features.by_feature(features.expand(variance).mean(others))
    return np.where(variance > 0, np.sqrt(variance), 1.0)
