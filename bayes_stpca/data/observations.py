"""Data as a model sees them: checked, scaled, and with the mean integrated out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features, Sites, check_cells

MIN_SAMPLES = 3


@dataclass(frozen=True, eq=False)
class Observations:
    """N samples of d unmasked features."""

    data: xr.DataArray  # As given.
    features: Features
    scale: np.ndarray  # (d,) divisors.
    center: bool

    @classmethod
    def of(cls, data: xr.DataArray, *, center: bool, scale: str | None) -> "Observations":
        """Check a labelled array, and work out the divisors that `scale` asks for."""
        if len(data) < MIN_SAMPLES:
            raise InputError(f"At least {MIN_SAMPLES} samples are needed; there are {len(data)}.")
        features = Features.of(data)
        if not features.active.any():
            raise InputError("The data hold no numbers: every feature is NaN in every sample.")
        check_cells(data, features.active)
        if not np.ptp(features.flatten(data.values), axis=0).any():
            raise InputError("The data are constant: every sample is the same, so nothing varies.")
        return cls(data, features, _divisors(data, features, scale), center)

    def equals(self, other: "Observations") -> bool:
        """Whether the two have the same numbers, mask and scaling, so that evidences compare."""
        pairs = (self.data.values, other.data.values), (self.scale, other.scale)
        return self.center == other.center and all(
            np.array_equal(*p, equal_nan=True) for p in pairs
        )

    @property
    def sites(self) -> Sites:
        """The locations of the features."""
        return self.features.sites

    @cached_property
    def values(self) -> np.ndarray:
        """(N, d), scaled."""
        return self.features.flatten(self.data.values) / self.scale

    @cached_property
    def offset(self) -> np.ndarray:
        """(d,) sample mean; zero if the model has no mean."""
        return self.values.mean(0) if self.center else np.zeros(len(self.scale))

    @cached_property
    def rows(self) -> np.ndarray:
        """(n, d) zero-mean rows whose density is the evidence: the contrasts, or the samples."""
        return self.to_rows(self.values - self.offset)

    @cached_property
    def variance(self) -> float:
        """The mean variance of a feature, which sets the scale of the default priors."""
        return float(np.mean(self.rows**2))

    @cached_property
    def spectrum(self) -> np.ndarray:
        """The squared singular values of the rows, falling."""
        wide = self.rows if len(self.rows) < len(self.scale) else self.rows.T
        return np.linalg.eigvalsh(wide @ wide.T)[::-1].clip(0)

    def to_rows(self, samples: np.ndarray) -> np.ndarray:
        """(..., N, m) to (..., n, m), by Helmert's orthonormal contrasts."""
        if not self.center:
            return samples
        i = np.arange(1.0, len(self.data))[:, None]
        earlier = np.cumsum(samples, axis=-2)[..., :-1, :]
        return (earlier - i * samples[..., 1:, :]) / np.sqrt(i * (i + 1))

    def to_samples(self, rows: np.ndarray) -> np.ndarray:
        """The transpose of `to_rows`."""
        if not self.center:
            return rows
        i = np.arange(1.0, len(self.data))[:, None]
        weighted = rows / np.sqrt(i * (i + 1))
        samples = np.zeros((*rows.shape[:-2], len(self.data), rows.shape[-1]))
        samples[..., :-1, :] = np.cumsum(weighted[..., ::-1, :], axis=-2)[..., ::-1, :]
        samples[..., 1:, :] -= i * weighted
        return samples


def _divisors(data: xr.DataArray, features: Features, scale: str | None) -> np.ndarray:
    if scale is None:
        return np.ones(int(features.active.sum()))
    # Taken about one sample, the variance of a constant feature is exactly zero.
    variance = np.var(data.values - data.values[0], axis=0, ddof=1)
    if scale == "pareto":
        variance = np.sqrt(variance)
    elif scale != "feature":
        if scale not in features.dims:
            raise InputError(
                f"scale must be None, 'feature', 'pareto' or one of the dimensions "
                f"{', '.join(map(repr, features.dims))}, not {scale!r}."
            )
        others = [dim for dim in features.dims if dim != scale]
        by_level = features.active.copy(data=variance).mean(others)
        variance = by_level.variable.set_dims(dict(features.active.sizes)).values
    divisors = np.sqrt(features.flatten(variance))
    return np.where(divisors > 0, divisors, 1.0)
