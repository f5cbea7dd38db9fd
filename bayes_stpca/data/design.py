"""What is known about each sample, as columns; and the contrasts that remove the free ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from bayes_stpca._errors import InputError

_ALWAYS_CATEGORICAL = ("label", "group", "batch")
_BLANKS = ("", "nan", "none", "nat", "<na>")
_NO_PART = 1e-8  # Of a column's length.


@dataclass(frozen=True, eq=False)
class Term:
    """A coordinate of the training samples: the indicators of its levels, or it standardised."""

    name: str
    levels: np.ndarray | None  # None for a number.
    centre: float = 0.0
    sd: float = 1.0

    @classmethod
    def of(cls, data: xr.DataArray, name: str) -> "Term":
        """Check that the coordinate can tell the samples apart, and is no mere id."""
        values = sample_values(data, name)
        levels = np.unique(values)
        if len(levels) == 1:
            raise InputError(
                f"{name} is {levels[0]} in every sample, so it explains nothing: leave it out."
            )
        if values.dtype.kind in "iuf" and name not in _ALWAYS_CATEGORICAL:
            return cls(name, None, float(values.mean()), float(values.std()))
        if len(levels) == len(values):
            raise InputError(
                f"{name} has a level for every sample, so it cannot be told from the samples' own "
                "variation: leave it out."
            )
        return cls(name, levels)

    def columns(self, data: xr.DataArray) -> np.ndarray:
        """(samples, columns). A level that training lacked has a row of zeros."""
        values = sample_values(data, self.name)
        if self.levels is None:
            if values.dtype.kind not in "iuf":
                raise InputError(f"{self.name} was a number in training, and is now {values[0]!r}.")
            return ((values - self.centre) / self.sd)[:, None]
        if {values.dtype.kind, self.levels.dtype.kind} <= set("biuf"):
            return 1.0 * (values[:, None] == self.levels)
        return 1.0 * (_as_text(values)[:, None] == _as_text(self.levels))


def sample_values(data: xr.DataArray, name: str) -> np.ndarray:
    """One coordinate of the samples, with no value missing."""
    known = [str(key) for key, c in data.coords.items() if c.dims == ("sample",)]
    if name not in known:
        listed = ", ".join(repr(key) for key in known if key != "sample") or "none"
        raise InputError(f"The samples have no coordinate {name!r}; they have {listed}.")
    values = data[name].values
    is_missing = np.isin(np.char.lower(np.char.strip(values.astype(str))), _BLANKS)
    is_missing |= ~np.isfinite(values) if values.dtype.kind == "f" else False
    if is_missing.any():
        raise InputError(
            f"{name} is missing for sample {data['sample'].values[is_missing.argmax()]}: fill it "
            "in, or drop that sample."
        )
    return values


def sample_times(data: xr.DataArray, name: str) -> np.ndarray:
    """A number as it is, or a date in days since 1970."""
    values = sample_values(data, name)
    if values.dtype.kind not in "iuf":
        dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
        if dates.isna().any():
            raise InputError(
                f"A drift needs a number or a date such as 2026-03-31, and {name} holds "
                f"{str(values[dates.isna().argmax()])!r}: convert it, or make it an effect."
            )
        values = np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1))
    return values.astype(float)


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
            if term.levels is not None and not (is_known := term.columns(new).any(1)).all():
                i = is_known.argmin()
                raise InputError(
                    f"Sample {new['sample'].values[i]} has the {term.name} "
                    f"{new[term.name].values[i]}, which training lacked, so it cannot be adjusted "
                    f"for: refit with that level, or with {term.name} among the effects instead."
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


def _as_text(values: np.ndarray) -> np.ndarray:
    is_date = values.dtype.kind == "M"
    return np.datetime_as_string(values, unit="auto") if is_date else values.astype(str)
