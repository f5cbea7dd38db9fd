"""Data as a model sees them: checked, transformed, scaled, and with the mean integrated out."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data import missing
from bayes_stpca.data.censoring import has_censoring
from bayes_stpca.data.design import Design
from bayes_stpca.data.features import Features, Sites, check_cells
from bayes_stpca.data.scaling import noise_sds
from bayes_stpca.data.sentinels import refuse_sentinels
from bayes_stpca.data.transformation import Transformation

MIN_SAMPLES = 3
_ROUNDING = 8 * np.finfo(float).eps  # Of a value's size.


@dataclass(frozen=True, eq=False)
class Observations:
    """N samples of d unmasked features. A feature is masked if it is all NaN, or constant."""

    data: xr.DataArray  # As given.
    features: Features
    scale: np.ndarray  # (d,) divisors.
    center: bool
    adjust: tuple[str, ...] = ()
    transformation: Transformation = field(default_factory=Transformation)
    cells: np.ndarray | None = None  # What stands in for the missing ones; by default a rough fill.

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
        if has_censoring(data):
            raise InputError(
                "Censored cells cannot be fitted yet: make them NaN to fit them as missing."
            )
        check_cells(data, features.active)
        features = _without_constants(features, data)
        check_cells(data, features.active)  # A sample may have had only constant features.
        given = features.flatten(data.values)
        missing.require_few(int(np.isnan(given).sum()))
        refuse_sentinels(data, features, is_transformed=transformation is not None)
        function = Transformation.of(transformation, knee, data, features)
        unscaled = cls(
            data, features, np.ones(int(features.active.sum())), center, adjust, function
        )
        if unscaled.design.size < MIN_SAMPLES - 1:
            raise InputError(
                f"Adjusting for {', '.join(adjust)} uses up nearly all of the {len(data)} samples: "
                "adjust for less, or make them effects."
            )
        if unscaled.has_gaps:
            missing.require_estimable(unscaled.design.columns, unscaled.is_missing, features)
        return unscaled if scale is None else replace(unscaled, scale=_divisors(unscaled, scale))

    def equals(self, other: "Observations") -> bool:
        """Whether the two have the same numbers, mask and scaling, so that evidences compare."""
        return (
            self.center == other.center
            and set(self.adjust) == set(other.adjust)
            and self.transformation == other.transformation
            and np.array_equal(self.data.values, other.data.values, equal_nan=True)
            and np.array_equal(self.scale, other.scale)
        )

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
        """(N, d), transformed and scaled, with `cells` in the gaps."""
        if not self.has_gaps:
            return self.observed
        values = self.observed.copy()
        values[self.is_missing] = missing.rough_cells(values) if self.cells is None else self.cells
        return values

    @cached_property
    def observed(self) -> np.ndarray:
        """The same with NaN in the gaps."""
        return self.to_model_units(self.features.flatten(self.data.values))

    @cached_property
    def is_missing(self) -> np.ndarray:
        """(N, d). The M missing cells are always listed in row-major order."""
        return np.isnan(self.features.flatten(self.data.values))

    @property
    def has_gaps(self) -> bool:
        """Whether any cell of an unmasked feature is missing."""
        return bool(self.is_missing.any())

    def completed(self, cells: np.ndarray) -> "Observations":
        """With these (M,) values in the gaps, in the model's units."""
        filled = replace(self, cells=cells)
        vars(filled).update(design=self.design, observed=self.observed, is_missing=self.is_missing)
        return filled

    def require_complete(self, user: str, remedy: str) -> None:
        """Refuse missing cells on behalf of a model or method."""
        if self.has_gaps:
            count = self.is_missing.sum()
            raise InputError(f"{user} takes no missing cells, and there are {count:,}: {remedy}.")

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
        return self.variance_of(slice(None))

    def variance_of(self, positions: slice | np.ndarray) -> float:
        """The same for some features. Only observed cells count."""
        if not self.has_gaps:
            return float(np.mean(self.rows[:, positions] ** 2))
        squares, freedom = missing.observed_squares(
            self.design.columns, self.observed[:, positions]
        )
        return float(squares.sum() / max(freedom.sum(), 1))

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

    @cached_property
    def constants(self) -> np.ndarray:
        """On the features' own dimensions: the value of each masked constant, and else NaN."""
        return np.where(self.features.active.values, np.nan, np.fmax.reduce(self.data.values))

    def as_data(self, values: np.ndarray, *leading: str) -> xr.DataArray:
        """(..., d) values in the model's units as data: labelled, and with the constants again."""
        array = self.features.expand(self.to_data_units(values), *leading)
        is_constant = ~np.isnan(self.constants)
        if is_constant.any():  # Then `expand` has made a new array.
            array.values[..., is_constant] = self.constants[is_constant]
        return array


def _without_constants(features: Features, data: xr.DataArray) -> Features:
    """With those masked that never vary. They have no noise, and would hide that of the rest."""
    low = np.fmin.reduce(data.values)
    high = np.fmax.reduce(data.values)
    is_flat = high - low <= _ROUNDING * np.abs(high)
    if (is_flat | ~features.active.values).all():
        raise InputError("The data are constant: every sample is the same, so nothing varies.")
    is_constant = is_flat & (np.isfinite(data.values).sum(0) > 1)
    return Features(features.active.copy(data=features.active.values & ~is_constant))


def spectrum(rows: np.ndarray) -> np.ndarray:
    """The squared singular values, falling."""
    wide = rows if rows.shape[0] < rows.shape[1] else rows.T
    return np.linalg.eigvalsh(wide @ wide.T)[::-1].clip(0)


def _divisors(unscaled: Observations, scale: str) -> np.ndarray:
    features = unscaled.features
    values = unscaled.observed
    if scale == "noise" and scale not in features.dims:
        return noise_sds(unscaled.rows, features)

    def variance_about(columns: np.ndarray) -> np.ndarray:
        squares, freedom = missing.observed_squares(columns, values)
        return squares / freedom.clip(1)

    variance = variance_about(np.ones((len(values), 1)))
    if unscaled.adjust:
        left = variance_about(unscaled.design.columns)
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
