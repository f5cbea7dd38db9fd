"""StPCA with plug-in scores and hyper-parameters, and with its loadings integrated out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import xarray as xr

from bayes_stpca.data.features import Features
from bayes_stpca.selection.choice.basis import KernelBasis
from bayes_stpca.selection.choice.quick_priors import QuickPriors
from bayes_stpca.selection.choice.variances import QuickEstimates, Squares

_SWEEPS = 7
_LEAST_ROOM = 0.02  # Of a sample's noise, once the components have taken their share.


@dataclass(frozen=True, eq=False)
class Bins:
    """The coefficients that share their variances: those of one level and one bin."""

    basis: KernelBasis
    level: np.ndarray  # (d,) integers from zero.

    @cached_property
    def index(self) -> np.ndarray:
        """(d,) each coefficient's cell."""
        return self.level * self.basis.spectra.shape[-1] + self.basis.bins

    @cached_property
    def counts(self) -> np.ndarray:
        """(cells,) coefficients in each."""
        size = (self.level.max() + 1) * self.basis.spectra.shape[-1]
        return np.bincount(self.index, minlength=size)

    def sum(self, rows: np.ndarray) -> np.ndarray:
        """(m, d) to (m, cells)."""
        return (self._members @ rows.T).T

    @cached_property
    def _members(self) -> scipy.sparse.csr_array:
        d = len(self.index)
        entries = np.ones(d), (self.index, np.arange(d))
        return scipy.sparse.csr_array(entries, (len(self.counts), d))


def feature_levels(features: Features, dim: str | None) -> np.ndarray:
    """(d,) each feature's level of a dimension, counting only the levels that are not masked."""
    if dim is None:
        return np.zeros(len(features.sites), dtype=int)
    position = features.by_feature(xr.DataArray(np.arange(features.active.sizes[dim]), dims=dim))
    return np.unique(position, return_inverse=True)[1]


class PlugInPrediction(NamedTuple):
    """Of m samples."""

    log_density: np.ndarray  # (m,)
    scores: np.ndarray  # (m, k), in units of the training scores' spread.


@dataclass(frozen=True, eq=False)
class PlugIn:
    """A fit to N samples' coefficients. Its components may differ in size."""

    cells: Bins
    variances: QuickEstimates
    squares: Squares
    loadings: np.ndarray  # (k, d) posterior means, for scores of unit variance.
    doubt: np.ndarray  # (k, cells) their posterior variances.
    noise_scale: np.ndarray  # (N,)
    noise_spread: float  # Zero unless robust.

    @classmethod
    def of(
        cls,
        samples: np.ndarray,
        fixed: np.ndarray,
        cells: Bins,
        k: int,
        priors: QuickPriors,
    ) -> "PlugIn":
        """Fit (N, d) coefficients. The (N, p) independent columns `fixed` have flat priors."""
        count, d = samples.shape
        n = len(samples) - fixed.shape[1]
        samples = samples - fixed @ (np.linalg.pinv(fixed) @ samples)
        squared = samples**2
        levels = cells.level.max() + 1
        by_level = np.bincount(cells.level, squared.sum(0)) / np.bincount(cells.level) / n
        by_level = by_level.clip(1e-12 * by_level.max() + 1e-300)
        variances = QuickEstimates.at_prior(cells.basis, priors, by_level, n, k)
        # The scores use up k of each sample's d degrees of freedom.
        counts = np.append(np.ones(k), (n - k) * (1 - k / d))[:, None] * cells.counts

        scale = np.ones(count)
        spread = 0.0
        if (
            priors.robust
        ):  # A far sample starts as a noisy one, lest it take a component for itself.
            sizes = squared @ (1 / by_level[cells.level])
            scale = np.maximum(sizes / np.median(sizes).clip(1e-300), 1)
        scores = _leading(samples / np.sqrt(np.outer(scale, by_level[cells.level])), k)
        scores *= np.sqrt(scale)[:, None]
        for sweep in range(_SWEEPS):
            root = scale[:, None] ** -0.5
            frame = np.linalg.qr(root * np.hstack([fixed, scores]))[0]
            along = (root * frame).T @ samples
            left = (1 / scale @ squared - (along**2).sum(0)).clip(0)
            projections = along[len(along) - k :]
            if sweep:
                projections, variances = _turned(projections, variances, cells)
            sums = cells.sum(np.vstack([projections**2, left]))
            squares = Squares(*(x.reshape(k + 1, levels, -1) for x in (sums, counts)))
            variances = variances.improved(squares, 3 if sweep else 12)
            noise, loading = (x.ravel() for x in variances.by_bin())
            signal = variances.sizes[:, None] * loading
            gain = signal / (signal + noise)
            loadings = gain[:, cells.index] * projections / math.sqrt(n)
            if sweep == _SWEEPS - 1:
                break
            precision = 1 / noise[cells.index]
            scores = samples @ (loadings * precision).T
            if priors.robust:
                fitted = frame / root
                weighted = along * precision
                distance = squared @ precision - 2 * (fitted * (samples @ weighted.T)).sum(1)
                distance += (fitted @ (along @ weighted.T) * fitted).sum(1)
                room = 1 - (frame**2).sum(1)
                scale, spread = _noise_scales(distance, room, d - k, priors.noise_spread)

        # The scores hold noise of their own, which is not to be counted twice.
        strength, axes = np.linalg.eigh(loadings / noise[cells.index] @ loadings.T)
        keep = np.sqrt((1 - 1 / strength.clip(1e-12)).clip(0.1))
        loadings = (axes * keep) @ axes.T @ loadings
        return cls(cells, variances, squares, loadings, gain * noise / n, scale, spread)

    def predict(self, residuals: np.ndarray, widening: np.ndarray) -> PlugInPrediction:
        """Of (m, d) coefficients less their estimated mean, whose error is `widening` x noise.

        A sample's scores and noise scale are integrated out by Laplace's method.
        """
        cells = self.cells
        loadings = self.loadings
        k = len(self.loadings)
        noise = self.variances.by_bin()[0].ravel()
        pairs = (loadings[:, None] * loadings).reshape(k * k, loadings.shape[1])
        grams = cells.sum(pairs).T
        log_scale = np.zeros((len(residuals), 1))
        scores = np.ones((len(residuals), k))
        for _ in range(3):
            rest = widening[:, None] * noise + scores**2 @ self.doubt
            variance = np.exp(log_scale) * noise + rest
            precision = np.eye(k) + (1 / variance @ grams).reshape(len(residuals), k, k)
            projected = (residuals / variance[:, cells.index]) @ loadings.T
            scores = np.linalg.solve(precision, projected[..., None])[..., 0]
            errors = cells.sum((residuals - scores @ loadings) ** 2)
            penalty = (scores**2).sum(1) + np.linalg.slogdet(precision)[1]
            if self.noise_spread:
                log_scale, cost = self._log_scales(errors, noise, rest, log_scale)
                variance = np.exp(log_scale) * noise + rest
                penalty = penalty + cost
        deviance = np.log(2 * math.pi * variance) @ cells.counts + (errors / variance).sum(1)
        return PlugInPrediction(-(deviance + penalty) / 2, scores)

    def _log_scales(
        self, errors: np.ndarray, noise: np.ndarray, rest: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (m, 1) modes, and what integrating about them adds to −2 log density."""
        mode = start[:, 0]
        prior = self.noise_spread**-2
        counts = self.cells.counts * (1 - len(self.loadings) / self.loadings.shape[1])
        for _ in range(8):
            scaled = np.exp(mode)[:, None] * noise
            share = scaled / (scaled + rest)
            ratio = errors / (scaled + rest)
            slope = (share * (ratio - counts)).sum(1) / 2 - prior * mode
            curvature = share**2 @ counts / 2 + prior
            step = slope / curvature
            mode = mode + np.where(step > 0, np.log1p(np.abs(step)), np.maximum(step, -2))
        return mode[:, None], prior * mode**2 + np.log(curvature / prior)


def _leading(rows: np.ndarray, k: int) -> np.ndarray:
    """The (N, k) scores of a PCA, from the smaller side."""
    wide = rows if len(rows) <= rows.shape[1] else rows.T
    axes = scipy.linalg.eigh(wide @ wide.T)[1][:, ::-1][:, :k]
    return axes.copy() if wide is rows else rows @ axes


def _turned(
    projections: np.ndarray, variances: QuickEstimates, cells: Bins
) -> tuple[np.ndarray, QuickEstimates]:
    """The (k, d) projections, turned so that the loadings are uncorrelated under their prior."""
    if len(projections) < 2:
        return projections, variances
    noise, loading = (x.ravel()[cells.index] for x in variances.by_bin())
    signal = np.median(variances.sizes) * loading
    axes = np.linalg.eigh(projections * (signal / (signal + noise) ** 2) @ projections.T)[1][
        :, ::-1
    ]
    return axes.T @ projections, replace(variances, sizes=np.sort(variances.sizes)[::-1])


def _noise_scales(
    distance: np.ndarray, room: np.ndarray, dof: int, fixed_spread: float | None
) -> tuple[np.ndarray, float]:
    """The samples' scales, shrunk as far as chance explains their spread, and that spread."""
    variance = distance / room.clip(_LEAST_ROOM)
    logs = np.log(variance.clip(1e-4 * np.median(variance) + 1e-300))
    logs -= logs.mean()
    # The scales of few samples understate how far the next may lie.
    spread = max(logs.var(ddof=1) - 2 / dof, 0.2 / dof) * (1 + 3 / len(logs))
    if fixed_spread is not None:
        spread = fixed_spread**2
    return np.exp(logs * spread / (spread + 2 / dof)), math.sqrt(spread)
