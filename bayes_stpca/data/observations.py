"""Data as a model sees them: checked, transformed, scaled, and with the mean integrated out."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data import missing
from bayes_stpca.data.censoring import CENSORED, censored_sides, has_censoring
from bayes_stpca.data.completion import rough_completion
from bayes_stpca.data.constants import without_constants
from bayes_stpca.data.design import Design
from bayes_stpca.data.features import Features, Sites, check_cells
from bayes_stpca.data.scaling import noise_sds
from bayes_stpca.data.sentinels import refuse_sentinels
from bayes_stpca.data.transformation import Transformation

MIN_SAMPLES = 3


@dataclass(frozen=True, eq=False)
class Observations:
    """N samples of d unmasked features. A feature is masked if it is never measured, or constant.

    A cell is observed, missing or censored. A censored cell is a missing one with a bound, so it
    counts among the M missing cells, and `sides` and `recorded` give its bound.
    """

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
        check_cells(data, features.active)
        measured = _measured(data)
        features = without_constants(measured, data)
        check_cells(data, features.active)  # A sample may have had only constant features.
        missing.require_few(int(np.isnan(features.flatten(measured.values)).sum()))
        refuse_sentinels(measured, features, is_transformed=transformation is not None)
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
            and np.array_equal(censored_sides(self.data), censored_sides(other.data))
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
        values = self.recorded.copy()
        if self.cells is not None:
            values[self.is_missing] = self.cells
            return values
        if np.isnan(values).any():
            values[np.isnan(values)] = missing.rough_cells(values)
        return rough_completion(values, self.sides).values if self.is_censored else values

    @cached_property
    def recorded(self) -> np.ndarray:
        """The same with its limit in each censored cell, and NaN in the other gaps."""
        return self.to_model_units(self.features.flatten(self.data.values))

    @cached_property
    def observed(self) -> np.ndarray:
        """The same with NaN in all the gaps."""
        return (
            np.where(self.is_missing, np.nan, self.recorded) if self.is_censored else self.recorded
        )

    @cached_property
    def sides(self) -> np.ndarray:
        """(N, d): −1 where the value lies below the recorded one, 1 above, and else 0.

        Every transformation rises and every divisor is positive, so that holds in any units.
        """
        return self.features.flatten(censored_sides(self.data))

    @cached_property
    def is_missing(self) -> np.ndarray:
        """(N, d), with the censored cells. The M cells are always listed in row-major order."""
        return np.isnan(self.features.flatten(self.data.values)) | (self.sides != 0)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any cell of an unmasked feature is missing or censored."""
        return bool(self.is_missing.any())

    @cached_property
    def is_censored(self) -> bool:
        """Whether any is censored."""
        return bool(self.sides.any())

    @cached_property
    def never_measured(self) -> np.ndarray:
        """On the features' own dimensions: those that are masked for being always censored."""
        return censored_sides(self.data).any(0) & ~self.features.active.values

    def completed(self, cells: np.ndarray) -> "Observations":
        """With these (M,) values in the gaps, in the model's units."""
        filled = replace(self, cells=cells)
        for name in ("design", "recorded", "observed", "sides", "is_missing"):
            vars(filled)[name] = getattr(self, name)
        return filled

    def require_complete(self, user: str, remedy: str) -> None:
        """Refuse missing cells on behalf of a model or method."""
        self.require_uncensored(user)
        if self.has_gaps:
            count = self.is_missing.sum()
            raise InputError(f"{user} takes no missing cells, and there are {count:,}: {remedy}.")

    def require_uncensored(self, user: str) -> None:
        """Refuse censored cells on behalf of a model or method."""
        if self.is_censored:
            raise InputError(
                f"{user} takes no censored cells, and there are {np.count_nonzero(self.sides):,}: "
                "fit StPCA by gibbs, which does."
            )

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
        """The same for some features. A missing cell is left out; a censored one is its limit."""
        if not self.has_gaps:
            return float(np.mean(self.rows[:, positions] ** 2))
        squares, freedom = missing.observed_squares(
            self.design.columns, self.recorded[:, positions]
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
        is_constant = ~(self.features.active.values | self.never_measured)
        return np.where(is_constant, np.fmax.reduce(self.data.values), np.nan)

    def as_data(self, values: np.ndarray, *leading: str) -> xr.DataArray:
        """(..., d) values in the model's units as data: labelled, and with the constants again."""
        array = self.features.expand(self.to_data_units(values), *leading)
        is_constant = ~np.isnan(self.constants)
        if is_constant.any():  # Then `expand` has made a new array.
            array.values[..., is_constant] = self.constants[is_constant]
        return array


def _measured(data: xr.DataArray) -> xr.DataArray:
    """The data with NaN in the censored cells.

    A feature that has no other is thereby masked, as nothing would bound its mean on one side.
    """
    if not has_censoring(data):
        return data
    measured = data.drop_vars(CENSORED).where(censored_sides(data) == 0)
    if measured.isnull().all():
        raise InputError("Every cell is censored, so nothing was measured: check the limits.")
    return measured


def spectrum(rows: np.ndarray) -> np.ndarray:
    """The squared singular values, falling."""
    wide = rows if rows.shape[0] < rows.shape[1] else rows.T
    return np.linalg.eigvalsh(wide @ wide.T)[::-1].clip(0)


def _divisors(unscaled: Observations, scale: str) -> np.ndarray:
    features = unscaled.features
    values = unscaled.recorded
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
