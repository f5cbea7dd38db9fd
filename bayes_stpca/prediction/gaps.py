"""Missing cells, which the views cannot take: a best guess, and the guesses that would do too."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bayes_stpca.data import missing
from bayes_stpca.data.features import Sites

_MOST_AXES = 20
_DONORS = 32
_LEAST_NOISE = 1e-9  # Of a standardised feature's variance.


@dataclass(frozen=True, eq=False)
class Filler:
    """A probabilistic PCA of the standardised training samples, which never sees a label."""

    mean: np.ndarray  # (d,)
    sd: np.ndarray  # (d,) zero where training shows no variation.
    loadings: np.ndarray  # (k, d) for scores of unit variance.
    noise: float
    donors: np.ndarray  # (J, d) standardised training samples.
    lines: np.ndarray  # (d,) features that lie in order along one line share a number.

    @classmethod
    def of(cls, values: np.ndarray, sites: Sites) -> "Filler":
        """From (n, d) training values, which may have gaps themselves."""
        is_seen = ~np.isnan(values).all(0)
        values = np.where(is_seen, values, 0.0)
        if np.isnan(values).any():
            values[np.isnan(values)] = missing.rough_cells(values)
        n, d = values.shape
        mean = values.mean(0)
        sd = np.where(np.ptp(values, axis=0) > 0, values.std(0), 0.0)
        values -= mean
        values /= np.where(sd > 0, sd, np.inf)

        k = min(_MOST_AXES, n // 4, d // 2)
        loadings = np.zeros((0, d))
        if k:
            wide = values if n <= d else values.T
            top = (len(wide) - k, len(wide) - 1)
            sizes, axes = scipy.linalg.eigh(wide @ wide.T, subset_by_index=top)
            loadings = axes.T @ values if n <= d else (axes * np.sqrt(sizes.clip(0))).T
            loadings /= np.sqrt(n)
        noise = (np.count_nonzero(sd) - (loadings**2).sum()) / (d - k)
        donors = values[np.linspace(0, n - 1, min(n, _DONORS)).astype(int)]
        return cls(mean, sd, loadings, max(noise, _LEAST_NOISE), donors, _lines(sites))

    def filled(self, values: np.ndarray) -> np.ndarray:
        """(m, d) values with the best guess in each gap."""
        is_missing = np.isnan(values)
        if not is_missing.any():
            return values
        values = values.copy()
        for i in np.flatnonzero(is_missing.any(1)):
            gaps = is_missing[i]
            standardised = (values[i] - self.mean) / np.where(self.sd > 0, self.sd, np.inf)
            guess = self._guess(standardised[None], gaps)[0]
            values[i, gaps] = self.mean[gaps] + self.sd[gaps] * guess
        return values

    def completions(self, sample: np.ndarray) -> np.ndarray:
        """(2J, d) versions of one (d,) sample, which differ in its gaps as far as they are in doubt.

        Each adds to the best guess, or takes from it, the error that the same guess makes in a
        training sample with the same gaps.
        """
        gaps = np.isnan(sample)
        errors = self.sd[gaps] * (self.donors[:, gaps] - self._guess(self.donors, gaps))
        versions = np.repeat(self.filled(sample[None]), 2 * len(errors), axis=0)
        versions[:, gaps] += np.vstack([errors, -errors])
        return versions

    def _guess(self, rows: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """The gaps of standardised rows: the PCA's mean, and its residuals interpolated."""
        seen = self.loadings[:, ~gaps]
        precision = seen @ seen.T + self.noise * np.eye(len(seen))
        scores = np.linalg.solve(precision, seen @ rows[:, ~gaps].T).T
        signal = scores @ self.loadings
        before, after, share = self._neighbours(gaps)
        residuals = np.where(gaps, 0.0, rows - signal)
        return signal[:, gaps] + (1 - share) * residuals[:, before] + share * residuals[:, after]

    def _neighbours(self, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each gap, the nearest seen cell of its line on each side, and the second's share.

        Where a side has none, the gap stands in for it, and so gives a residual of zero.
        """
        positions = np.arange(len(gaps))
        before = np.maximum.accumulate(np.where(gaps, 0, positions))[gaps]
        after = np.minimum.accumulate(np.where(gaps, len(gaps) - 1, positions)[::-1])[::-1][gaps]
        at = positions[gaps]
        is_between = (self.lines[before] == self.lines[after]) & ~gaps[before] & ~gaps[after]
        before = np.where(is_between, before, at)
        after = np.where(is_between, after, at)
        return before, after, (at - before) / (after - before).clip(1)


def _lines(sites: Sites) -> np.ndarray:
    """A line goes on while only the last axis changes. Points with no order are each their own."""
    d, axes = sites.points.shape
    if not axes or (sites.scattered and axes > 1):
        return np.arange(d)
    if sites.scattered and len(np.unique(np.sign(np.diff(sites.points[:, 0])))) > 1:
        return np.arange(d)
    others = np.column_stack([sites.category, sites.points[:, :-1]])
    return np.append(0, np.diff(others, axis=0).any(1).cumsum())
