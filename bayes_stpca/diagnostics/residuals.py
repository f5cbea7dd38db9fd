"""Statistics of what the components leave unexplained, for data and replicates alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.spatial
import xarray as xr

from bayes_stpca.data.features import Features, Sites
from bayes_stpca.models.noise import Covariance

_TINY = 1e-12
_GAP = 1.5  # A step of more than this many median steps parts two features.


class Link(NamedTuple):
    """The scale on which a statistic's tail is Gaussian, or for an extreme at most Gumbel's."""

    forward: Callable[[np.ndarray], np.ndarray]
    back: Callable[[np.ndarray], np.ndarray]
    bound: float | None  # The end of the range that cannot fail; None if both can.


_CORRELATION = Link(lambda r: np.arctanh(r.clip(_TINY - 1, 1 - _TINY)), np.tanh, None)
_LARGE = Link(np.asarray, np.asarray, 0.0)
_LARGE_RATIO = Link(np.log, np.exp, 0.0)
_SMALL_RATIO = Link(lambda x: -np.log(x.clip(_TINY)), lambda z: np.exp(-z), 1.0)
_SHARE = Link(lambda h: -np.log((1 - h).clip(_TINY)), lambda z: -np.expm1(-z), 0.0)


class Statistic(NamedTuple):
    """One statistic of a batch of B data sets."""

    kind: str
    link: Link
    values: np.ndarray  # (B,)
    parts: np.ndarray | None = None  # (B, m) by sample, feature or level, to name the culprit.
    dimension: str = ""

    @property
    def name(self) -> str:
        """The row of the table."""
        return f"{self.kind} {self.dimension}".rstrip()


@dataclass(frozen=True, eq=False)
class ResidualMeter:
    """Measures samples once the mean and a draw's scores are projected out.

    Under the model that leaves pure noise whatever the loadings are, so a replicate needs none.
    """

    features: Features

    def measure(
        self, samples: np.ndarray, free: np.ndarray, scores: np.ndarray, noise: Covariance
    ) -> list[Statistic]:
        """Of (B, N, d) samples at equal noise scales, with their design's columns and their scores.

        `free` is (B, N, p) and `scores` (B, N, k). With P the projection on both, the residuals
        are (I − P)X, and sample i keeps the share 1 − Pᵢᵢ of its noise. No statistic depends on
        the units.
        """
        basis = np.linalg.qr(np.concatenate([free, scores], axis=-1))[0]
        leverage = (basis**2).sum(-1)
        room = (1 - leverage).clip(_TINY)  # The share of a sample's noise that is left.
        rows = samples - basis @ (basis.mT @ samples)
        solved = rows
        is_by_level = len(noise.blocks) > 1
        if is_by_level or noise.blocks[0].solvers:
            solved = noise.precision(rows.reshape(-1, rows.shape[-1]))[0].reshape(rows.shape)
        if is_by_level:
            sds = np.sqrt(noise.variances(rows.shape[-1]))
            rows = rows / sds
            solved = solved * sds

        squares = rows**2
        totals = squares.sum(1)
        by_feature = _relative(totals)
        by_sample = np.einsum("bnd,bnd->bn", rows, solved)
        share = _top_eigenvalue(rows, solved) / by_sample.sum(1).clip(np.finfo(float).tiny)
        by_sample = _relative(by_sample / room)
        squares /= room[..., None] * totals.mean(1)[:, None, None].clip(np.finfo(float).tiny)
        kurtosis = (squares**2).mean((1, 2)) / squares.mean((1, 2)) ** 2

        statistics = []
        for name, (left, right) in self.neighbours.items():
            products = np.einsum("bnp,bnp->b", rows.take(left, -1), rows.take(right, -1))
            sizes = np.sqrt(totals[:, left].sum(1)) * np.sqrt(totals[:, right].sum(1))
            values = products / sizes.clip(np.finfo(float).tiny)
            statistics.append(Statistic("correlation along", _CORRELATION, values, None, name))
        statistics.append(Statistic("largest residual eigenvalue", _LARGE, share))
        for name, level in self.levels.items():
            counts = np.bincount(level)
            sums = np.array([np.bincount(level, row) for row in by_feature])
            parts = np.where(counts, (sums / counts.clip(1)).clip(_TINY), np.nan)
            ratio = np.nanmax(parts, 1) / np.nanmin(parts, 1)
            statistics.append(Statistic("variance ratio by", _LARGE_RATIO, ratio, parts, name))
        statistics += [
            Statistic("noisiest feature", _LARGE, by_feature.max(1), by_feature),
            Statistic("quietest feature", _SMALL_RATIO, by_feature.min(1), by_feature),
            Statistic("kurtosis", _LARGE_RATIO, kurtosis),
            Statistic("noisiest sample", _LARGE, by_sample.max(1), by_sample),
        ]
        if scores.shape[-1]:
            statistics.append(Statistic("largest leverage", _SHARE, leverage.max(1), leverage))
        return statistics

    @cached_property
    def neighbours(self) -> dict[str, np.ndarray]:
        """(2, pairs) features next to each other, by numeric dimension."""
        sites = self.features.sites
        if sites.scattered:
            by_dimension = {", ".join(sites.names): _nearest(sites)}
        else:
            by_dimension = {name: _adjacent(sites, axis) for axis, name in enumerate(sites.names)}
        return {name: pairs for name, pairs in by_dimension.items() if pairs.size}

    @cached_property
    def levels(self) -> dict[str, np.ndarray]:
        """Each feature's level, by categorical dimension whose levels hold several features."""
        features = self.features
        by_dimension = {}
        for dim, size in features.active.sizes.items():
            level = features.by_feature(xr.DataArray(np.arange(size), dims=[dim]))
            if not features.location_names(str(dim)) and 1 < len(np.unique(level)) < len(level):
                by_dimension[str(dim)] = level
        return by_dimension


def _relative(values: np.ndarray) -> np.ndarray:
    return values / values.mean(1, keepdims=True).clip(np.finfo(float).tiny)


def _top_eigenvalue(rows: np.ndarray, solved: np.ndarray) -> np.ndarray:
    """Of the whitened rows' Gram matrix, from its smaller side."""
    if rows.shape[1] <= rows.shape[2]:
        return np.linalg.eigvalsh(rows @ solved.mT)[:, -1]
    if solved is rows:
        return np.linalg.eigvalsh(rows.mT @ rows)[:, -1]
    return np.linalg.eigvals(rows.mT @ solved).real.max(1)


def _adjacent(sites: Sites, axis: int) -> np.ndarray:
    place = sites.points[:, axis]
    line = np.column_stack([sites.category, np.delete(sites.points, axis, 1)])
    order = np.lexsort([place, *line.T])
    pairs = np.array([order[:-1], order[1:]])[:, (line[order[:-1]] == line[order[1:]]).all(1)]
    steps = place[pairs[1]] - place[pairs[0]]
    return pairs[:, steps <= _GAP * np.median(steps)] if steps.size else pairs


def _nearest(sites: Sites) -> np.ndarray:
    pairs = [np.zeros((2, 0), dtype=int)]
    for category in np.unique(sites.category):
        members = np.flatnonzero(sites.category == category)
        if len(members) > 1:
            points = sites.points[members]
            pairs.append(members[scipy.spatial.KDTree(points).query(points, k=2)[1].T])
    return np.unique(np.sort(np.hstack(pairs), axis=0), axis=1)
