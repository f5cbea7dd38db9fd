"""Missing cells, which the views cannot take: a best guess, and the guesses that would do too."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_stpca.data import missing
from bayes_stpca.data.features import Sites

_MOST_REFERENCES = 128  # Each sample with gaps costs an eigendecomposition of this size.
_SWEEPS = 2  # Over the references' own gaps.
_PENALTIES = np.logspace(-6, 1, 8)  # In mean eigenvalues.
_JUDGING_GAPS = 64  # The penalty is chosen on about so many of a sample's gaps.
_FREE_MEAN = 1e3  # The intercept's prior variance, in mean eigenvalues.
_COMPLETIONS = 32


@dataclass(frozen=True, eq=False)
class Filler:
    """Regresses a sample's gaps on its other cells, among training samples. It sees no label."""

    mean: np.ndarray  # (d,)
    sd: np.ndarray  # (d,) zero where training shows no variation.
    references: np.ndarray  # (n, d) standardised training samples, with their own gaps filled.
    lines: np.ndarray  # (d,) features that lie in order along one line share a number.

    @classmethod
    def of(cls, values: np.ndarray, sites: Sites) -> "Filler":
        """From (N, d) training values, of which the most complete become the references."""
        gaps = np.isnan(values).sum(1)
        # The golden ratio spreads equally complete samples over the whole order of measurement.
        order = np.lexsort([np.arange(len(values)) * 0.6180339887 % 1, gaps])
        is_seen = ~np.isnan(values)
        counts = is_seen.sum(0).clip(1)
        mean = values.sum(0, where=is_seen) / counts
        sd = np.sqrt(((values - mean) ** 2).sum(0, where=is_seen) / counts)
        sd[~(np.fmax.reduce(values) > np.fmin.reduce(values))] = 0.0

        references = _standardised(values[order[:_MOST_REFERENCES]], mean, sd)
        references[:, np.isnan(references).all(0) | (sd == 0)] = 0.0
        is_missing = np.isnan(references)
        lines = _lines(sites)
        if is_missing.any():
            references[is_missing] = missing.rough_cells(references)
            for _ in range(_SWEEPS if len(references) > 2 else 0):
                gram = references @ references.T
                before = references.copy()
                for i in np.flatnonzero(is_missing.any(1)):
                    others = np.arange(len(before)) != i
                    among = _GapRidge(before[others], gram[np.ix_(others, others)], lines)
                    references[i, is_missing[i]] = among.guess(before[i], is_missing[i])[0]
        return cls(mean, sd, references, lines)

    def filled(self, values: np.ndarray) -> np.ndarray:
        """(m, d) values with the best guess in each gap."""
        if not np.isnan(values).any():
            return values
        values = np.where(np.isnan(values) & (self.sd == 0), self.mean, values)
        for i in np.flatnonzero(np.isnan(values).any(1)):
            values[i, np.isnan(values[i])] = self._guess(values[i])[0]
        return values

    def completions(self, sample: np.ndarray) -> np.ndarray:
        """(J, d) versions of one (d,) sample, whose gaps differ as far as they are in doubt.

        Each adds to the best guess, or takes from it, the error that the same guess makes in a
        held-out training sample with the same gaps.
        """
        guess, errors = self._guess(sample)
        errors = errors[:_COMPLETIONS]
        versions = np.tile(sample, (2 * len(errors), 1))
        versions[:, np.isnan(sample)] = guess + np.vstack([errors, -errors])
        return versions

    @cached_property
    def _regression(self) -> "_GapRidge":
        return _GapRidge(self.references, self.references @ self.references.T, self.lines)

    def _guess(self, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`_GapRidge.guess` in the data's units."""
        gaps = np.isnan(sample)
        guess, errors = self._regression.guess(_standardised(sample, self.mean, self.sd), gaps)
        return self.mean[gaps] + self.sd[gaps] * guess, self.sd[gaps] * errors


@dataclass(frozen=True, eq=False)
class _GapRidge:
    """Ridge regression of any features on all the others, among n complete rows."""

    rows: np.ndarray  # (n, d)
    gram: np.ndarray  # (n, n) of the rows.
    lines: np.ndarray  # (d,)

    def guess(self, sample: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (g,) guess for a sample's gaps, and its (n, g) errors in each left-out row.

        With K the rows' Gram matrix over the seen cells, k their products with the sample, and
        A = (K + λI)⁻¹, a column z has the guess kᵀAz and the errors (Az)ᵢ / Aᵢᵢ. The λ is that of
        least error. Smooth noise shows in the residuals beside a gap, so these are interpolated,
        and added as far as that lessens the errors.
        """
        sample = np.where(gaps, 0.0, sample)
        hidden = self.rows[:, gaps]
        gram = self.gram - hidden @ hidden.T
        typical = max(np.trace(gram) / len(gram), 1e-6)
        sizes, axes = np.linalg.eigh(gram + _FREE_MEAN * typical)
        inverses = (axes / (sizes.clip(0) + typical * _PENALTIES[:, None, None])) @ axes.T
        judging = hidden[:, :: 1 + hidden.shape[1] // _JUDGING_GAPS]
        left_out = inverses / np.einsum("lii->li", inverses)[..., None]
        best = ((left_out @ judging) ** 2).sum((1, 2)).argmin()
        weights = inverses[best] @ (self.rows @ sample + _FREE_MEAN * typical)

        before, after, shares = self._neighbours(gaps)
        beside = shares[0] * self.rows[:, before] + shares[1] * self.rows[:, after]
        residual = shares[0] * sample[before] + shares[1] * sample[after] - weights @ beside
        errors = left_out[best] @ hidden
        residuals = left_out[best] @ beside
        slope = np.clip((errors * residuals).sum() / max((residuals**2).sum(), 1e-12), 0, 1)
        return weights @ hidden + slope * residual, errors - slope * residuals

    def _neighbours(self, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each gap, the nearest seen cell on each side, and their (2, g) shares.

        A cell on another line has no share, and leaves all to the other side.
        """
        positions = np.arange(len(gaps))
        at = positions[gaps]
        before = np.maximum.accumulate(np.where(gaps, 0, positions))[gaps]
        after = np.minimum.accumulate(np.where(gaps, len(gaps) - 1, positions)[::-1])[::-1][gaps]
        sides = np.array([before, after])
        nearness = ((self.lines[sides] == self.lines[at]) & ~gaps[sides]) / abs(sides - at).clip(1)
        return before, after, nearness / nearness.sum(0).clip(1e-12)


def _standardised(values: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return (values - mean) / np.where(sd > 0, sd, np.inf)


def _lines(sites: Sites) -> np.ndarray:
    """A line goes on while only the last axis changes. Points with no order are each their own."""
    d, axes = sites.points.shape
    if not axes or (sites.scattered and axes > 1):
        return np.arange(d)
    if sites.scattered and len(np.unique(np.sign(np.diff(sites.points[:, 0])))) > 1:
        return np.arange(d)
    others = np.column_stack([sites.category, sites.points[:, :-1]])
    return np.append(0, np.diff(others, axis=0).any(1).cumsum())
