"""What is known about each sample, as columns; and the contrasts that remove the free ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import as_times, find_column, holds_numbers, is_unlabelled

_NO_PART = 1e-8  # Of a column's length.


@dataclass(frozen=True, eq=False)
class Term:
    """A column of the training samples: the indicators of its levels, or it standardised."""

    name: str
    levels: np.ndarray | None  # None for a number.
    centre: float = 0.0
    sd: float = 1.0

    @classmethod
    def of(cls, data: xr.DataArray, name: str) -> "Term":
        """Check that the column can tell the samples apart, and is no mere id.

        Samples that lack a value add no level.
        """
        column = find_column(data, name)
        values = column.values[~is_missing(column)]
        levels = np.unique(values)
        if not len(levels):
            raise InputError(f"{name} is missing in every sample: fill it in, or leave it out.")
        if len(levels) == 1:
            raise InputError(
                f"{name} is {levels[0]} in every sample, so it explains nothing: leave it out."
            )
        if holds_numbers(column):
            return cls(name, None, float(values.mean()), float(values.std()))
        if len(levels) == len(values):
            raise InputError(
                f"{name} has a level for every sample, so it cannot be told from the samples' own "
                "variation: leave it out."
            )
        return cls(name, levels)

    def is_known(self, data: xr.DataArray) -> np.ndarray:
        """(samples,) whether each has a value."""
        return ~is_missing(find_column(data, self.name))

    def columns(self, data: xr.DataArray) -> np.ndarray:
        """(samples, columns). A missing value, or a level that training lacked, gives zeros."""
        values = find_column(data, self.name).values
        if self.levels is None:
            if values.dtype.kind not in "iuf":
                raise InputError(f"{self.name} was a number in training, and is now {values[0]!r}.")
            return np.where(self.is_known(data), (values - self.centre) / self.sd, 0.0)[:, None]
        if {values.dtype.kind, self.levels.dtype.kind} <= set("biuf"):
            return 1.0 * (values[:, None] == self.levels)
        return 1.0 * (as_text(values)[:, None] == as_text(self.levels))


def is_missing(column: xr.DataArray) -> np.ndarray:
    """(N,) whether each sample lacks a value, or has an infinite one."""
    if column.dtype.kind == "f":
        return ~np.isfinite(column.values)
    return is_unlabelled(column)


def complete_column(data: xr.DataArray, name: str) -> xr.DataArray:
    """One column of the samples, which none of them may lack."""
    column = find_column(data, name)
    lacking = data["sample"].values[is_missing(column)]
    if len(lacking):
        raise InputError(
            f"{name} is missing for sample {lacking[0]}: fill it in, or leave that sample out by "
            f"reading with drop={{'sample': [{str(lacking[0])!r}]}} (--drop sample={lacking[0]})."
        )
    return column


def sample_values(data: xr.DataArray, name: str) -> np.ndarray:
    """The values of one column of the samples, with none missing."""
    return complete_column(data, name).values


def sample_times(data: xr.DataArray, name: str) -> np.ndarray:
    """A number as it is, or a date in days since 1970."""
    return as_times(complete_column(data, name))


@dataclass(frozen=True, eq=False)
class Design:
    """The columns A whose coefficients are free for every feature: the mean, and any adjusted.

    A flat prior on them integrates out exactly, and leaves the n orthonormal contrasts H, HA = 0.
    """

    data: xr.DataArray
    center: bool
    adjust: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> np.ndarray:
        """(N, p) A. After the mean's ones come the adjusted columns, centred."""
        return self.columns_of(self.data)

    @property
    def size(self) -> int:
        """n, the number of contrasts."""
        return len(self.data) - self.columns.shape[1]

    def columns_of(self, new: xr.DataArray) -> np.ndarray:
        """The same columns for other samples."""
        ones = np.ones((len(new), int(self.center)))
        if not self.adjust:
            return ones
        for term in self._terms:
            values = sample_values(new, term.name)
            if term.levels is not None and not (is_known := term.columns(new).any(1)).all():
                i = is_known.argmin()
                raise InputError(
                    f"Sample {new['sample'].values[i]} has the {term.name} "
                    f"{values[i]}, which training lacked, so it cannot be adjusted for: refit "
                    f"with that level, or with {term.name} among the effects instead."
                )
        centre, to_independent = self._reduction
        return np.hstack([ones, (self._raw(new) - centre) @ to_independent])

    def regression(self, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (..., p, N) weights that estimate the coefficients, and their (..., p, p) covariance.

        `scales` are the samples' (..., N) relative noise variances.
        """
        weighted = self.columns.T / scales[..., None, :]
        covariance = np.linalg.inv(weighted @ self.columns)
        return covariance @ weighted, covariance

    def to_rows(self, samples: np.ndarray) -> np.ndarray:
        """H times (..., N, m)."""
        if not self.center:
            return samples
        return self._unadjusted.T @ _helmert(samples) if self.adjust else _helmert(samples)

    def to_samples(self, rows: np.ndarray) -> np.ndarray:
        """Hᵀ times (..., n, m)."""
        if not self.center:
            return rows
        rows = self._unadjusted @ rows if self.adjust else rows
        i = np.arange(1.0, len(self.data))[:, None]
        weighted = rows / np.sqrt(i * (i + 1))
        samples = np.zeros((*rows.shape[:-2], len(self.data), rows.shape[-1]))
        samples[..., :-1, :] = np.cumsum(weighted[..., ::-1, :], axis=-2)[..., ::-1, :]
        samples[..., 1:, :] -= i * weighted
        return samples

    def require_part_outside(self, name: str, columns: np.ndarray) -> None:
        """Refuse an effect that the free columns would absorb whole."""
        if np.linalg.norm(self.to_rows(columns)) < _NO_PART * np.linalg.norm(columns):
            raise InputError(
                f"{name} has no part outside what adjust removes ({', '.join(self.adjust)}), so "
                "nothing is left to estimate it from: move those to effects, or leave it out."
            )

    @cached_property
    def _terms(self) -> list[Term]:
        return [Term.of(self.data, name) for name in self.adjust]

    def _raw(self, data: xr.DataArray) -> np.ndarray:
        return np.hstack([term.columns(data) for term in self._terms])

    @cached_property
    def _reduction(self) -> tuple[np.ndarray, np.ndarray]:
        """Indicators sum to one, and terms may nest, so the raw columns are not independent."""
        raw = self._raw(self.data)
        _, lengths, axes = np.linalg.svd(raw - raw.mean(0), full_matrices=False)
        is_kept = lengths > _NO_PART * lengths[0]
        return raw.mean(0), axes[is_kept].T / lengths[is_kept]

    @cached_property
    def _unadjusted(self) -> np.ndarray:
        """Among Helmert's contrasts, a basis of those that the adjusted columns do not touch."""
        adjusted = _helmert(self.columns[:, 1:])
        return scipy.linalg.qr(adjusted)[0][:, adjusted.shape[1] :]


def _helmert(samples: np.ndarray) -> np.ndarray:
    i = np.arange(1.0, samples.shape[-2])[:, None]
    earlier = np.cumsum(samples, axis=-2)[..., :-1, :]
    return (earlier - i * samples[..., 1:, :]) / np.sqrt(i * (i + 1))


def as_text(values: np.ndarray) -> np.ndarray:
    """Levels as they are written, so that those of different types can be matched."""
    is_date = values.dtype.kind == "M"
    return np.datetime_as_string(values, unit="auto") if is_date else values.astype(str)
