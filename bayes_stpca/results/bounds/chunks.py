"""The hidden cells of censored samples, in chunks of equal width whose noise is independent.

Under smooth noise, the cells of one sample and category are correlated, given the observed ones.
Up to `WIDTH` of them are one chunk. More are parted where they are least correlated, and the
correlation between the parts is dropped. Each cell keeps its exact mean and variance.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.cluster.hierarchy
import scipy.linalg
import scipy.spatial.distance

from bayes_stpca.targets.cells.conditional import GapNoise

WIDTH = 48
_PADDING = -1


@dataclass(frozen=True, eq=False)
class Chunks:
    """G chunks of w cells, of R samples, in the order of the samples."""

    samples: np.ndarray  # (R,) positions among all the samples.
    row: np.ndarray  # (G,) each chunk's sample among those R.
    cells: np.ndarray  # (G, w) positions among all the hidden cells, or _PADDING.
    sides: np.ndarray  # (G, w), zero for a missing cell and for padding.
    limits: np.ndarray  # (G, w)
    gaps: GapNoise
    covariance: np.ndarray  # (G, w, w) of Qₘₘ⁻¹; under white noise only its (G, w, 1) diagonal.

    @classmethod
    def of(
        cls, gaps: GapNoise, sides: np.ndarray, limits: np.ndarray, width: int = WIDTH
    ) -> "Chunks":
        """`sides` and `limits` are (m, d), as the samples are."""
        samples = np.flatnonzero(sides.any(1))
        sample = np.nonzero(gaps.is_missing)[0]
        parts = []
        if gaps.blocks:
            for cells, root in gaps.blocks:
                if sample[cells[0]] in samples:
                    parts += [cells[part] for part in _parts(root, width)]
        else:
            for i in samples:
                cells = np.arange(*np.searchsorted(sample, [i, i + 1]))
                parts += np.array_split(cells, -(-len(cells) // width))
        table = np.full((len(parts), max(map(len, parts))), _PADDING)
        for chunk, part in zip(table, parts, strict=True):
            chunk[: len(part)] = part
        is_cell = table != _PADDING
        chunk_sides = np.where(is_cell, sides[gaps.is_missing][table], 0)
        chunk_limits = np.where(chunk_sides != 0, limits[gaps.is_missing][table], 0.0)
        row = np.searchsorted(samples, sample[table[:, 0]])
        return cls(samples, row, table, chunk_sides, chunk_limits, gaps, _covariance(gaps, table))

    def under(self, gaps: GapNoise) -> "Chunks":
        """The same cells under another draw's noise."""
        if gaps is self.gaps:
            return self
        return replace(self, gaps=gaps, covariance=_covariance(gaps, self.cells))

    @property
    def is_cell(self) -> np.ndarray:
        """(G, w), false for padding."""
        return self.cells != _PADDING

    def gather(self, values: np.ndarray) -> np.ndarray:
        """(M, ...) values of all the hidden cells as (G, w, ...), with zeros for padding."""
        return np.concatenate([values, np.zeros_like(values[:1])])[self.cells]

    def by_sample(self, values: np.ndarray, function: np.ufunc = np.add) -> np.ndarray:
        """(G, ...) to (R, ...)."""
        return function.reduceat(values, np.flatnonzero(np.diff(self.row, prepend=-1)))


def _covariance(gaps: GapNoise, table: np.ndarray) -> np.ndarray:
    if not gaps.blocks:
        return np.where(table == _PADDING, 1.0, gaps.diagonal[table] ** -2.0)[..., None]
    covariance = np.tile(np.eye(table.shape[1]), (len(table), 1, 1))
    for cells, root in gaps.blocks:
        members = np.flatnonzero(np.isin(table[:, 0], cells))
        if not len(members):
            continue
        inverse = _inverse(root)
        for chunk in members:
            at = np.searchsorted(cells, table[chunk][table[chunk] != _PADDING])
            covariance[chunk, : len(at), : len(at)] = inverse[np.ix_(at, at)]
    return covariance


def _inverse(root: np.ndarray) -> np.ndarray:
    lower = np.tril(scipy.linalg.lapack.dpotri(root, lower=1)[0])
    return lower + np.tril(lower, -1).T


def _parts(root: np.ndarray, width: int) -> list[list[int]]:
    """A block's cells in clusters by their correlation, with small ones put together."""
    if len(root) <= width:
        return [list(range(len(root)))]
    covariance = _inverse(root)
    sds = np.sqrt(np.diag(covariance))
    distances = (1 - np.abs(covariance / np.outer(sds, sds))).clip(0)
    pairs = scipy.spatial.distance.squareform(distances, checks=False)
    nodes = [scipy.cluster.hierarchy.to_tree(scipy.cluster.hierarchy.average(pairs))]
    clusters = []
    while nodes:
        node = nodes.pop()
        if node.count > width:
            nodes += [node.left, node.right]
        else:
            clusters.append(node.pre_order())
    parts: list[list[int]] = []
    for cluster in sorted(clusters, key=len, reverse=True):
        roomy = next((part for part in parts if len(part) + len(cluster) <= width), None)
        if roomy is None:
            parts.append(cluster)
        else:
            roomy += cluster
    return parts
