"""StPCA's features, pooled so that the work for a draw does not grow with their number."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.models.kernels import Independent, Kernel
from bayes_stpca.models.levels import Level
from bayes_stpca.models.stpca.loadings import GaussianLoadings
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.leave_one_out.interpolation import Interpolant, interpolate
from bayes_stpca.results.leave_one_out.others import ScoreBatch
from bayes_stpca.results.leave_one_out.regression import PooledRegression, Pools
from bayes_stpca.results.leave_one_out.skeleton import Skeleton
from bayes_stpca.solvers.base import Correlation, Solver, Variances
from bayes_stpca.solvers.choice import solver_for

MAX_NUMBERS = 2**28  # That the interpolants of all levels hold together.
_TOLERANCE = 0.01  # Nats, of a sample's density at the shapes that test an interpolant.
_NODE_SHARE = 3  # With more nodes than one draw in this many, each draw is worked out exactly.
_SIZE_FACTORS = np.array([0.0, 0.03, 0.2, 1.0, 5.0])  # What one sample can make of an eigenvalue.


class _Sums(NamedTuple):
    """Of each pool's features x, at b shapes. M = Σxxᵀ is held in the data's own basis U."""

    counts: np.ndarray  # (b, J)
    diagonal: np.ndarray  # (b, N, J) of UMUᵀ.
    matrices: np.ndarray  # (b, J·r, r) M.


class GaussianFeatures:
    """The integrands of a fit whose loadings are normal, or which has none."""

    is_dear = False

    def __init__(self, draws: FlatDraws, values: np.ndarray) -> None:
        """`values` are the (N, d) data in the model's units."""
        model = draws.model
        prior = model.loading_prior
        reads_kernel = model.n_components or not model.noise.is_white
        levels = model.noise.levels.each

        def pooled(level: Level) -> _PooledLevel:
            kernel: Kernel = Independent()
            if reads_kernel and isinstance(prior, GaussianLoadings):
                kernel = prior.kernel_of(level)
            return _PooledLevel(draws, level, kernel, values, MAX_NUMBERS // len(levels))

        self._levels = [*parallel_map(pooled, levels)]
        count, k = draws.scores.shape[1:]
        per_pool = count * (k + 1) ** 2 + min(values.shape) ** 2 // 16
        self.numbers_per_draw = per_pool * sum(level.size for level in self._levels)

    def integrand(self, batch: ScoreBatch) -> PooledRegression:
        """For every sample at each of the batch's draws."""
        parts = [level.pools(batch, level.sums_at(batch.at)) for level in self._levels]
        return PooledRegression.of(batch.others, Pools.joined(parts))

    def integrand_of(
        self, batch: ScoreBatch, samples: np.ndarray, rows: np.ndarray
    ) -> PooledRegression:
        """For some samples at the batch's only draw, from their own `ScoreBatch.rows`."""
        parts = [level.pools_of(batch, rows) for level in self._levels]
        return PooledRegression.of(batch.others.take(samples), Pools.joined(parts))


class _PooledLevel:
    """One level's features, at every draw."""

    def __init__(
        self, draws: FlatDraws, level: Level, kernel: Kernel, values: np.ndarray, room: int
    ) -> None:
        self._draws = draws
        self._level = level
        self._kernel = kernel
        self._sites = level.sites(draws.observations.features)
        self._positions = level.positions(draws.observations.features)
        of_level = values[:, self._positions]
        count, d = of_level.shape
        self._basis = np.linalg.qr(of_level)[0] if d < count else np.eye(count)
        self._rows = self._basis.T @ of_level
        is_identity = self._correlation(0) is None
        self._skeleton = Skeleton.identity() if is_identity else Skeleton.serving(self._taus(), d)
        self.size = len(self._skeleton.taus)
        self._interpolant = self._interpolated(room)

    def sums_at(self, at: np.ndarray) -> _Sums:
        """At some of the draws."""
        if self._interpolant is None:
            return self._unpacked(np.array([self._exact(draw) for draw in at]))
        return self._unpacked(self._interpolant.weights[at] @ self._interpolant.terms)

    def pools(self, batch: ScoreBatch, sums: _Sums) -> Pools:
        """The sums of products of (t, r) for every pair, without forming any N x N product.

        With C = QV, they follow from CᵀMC, QMC and the diagonal of QMQ, where Q = D⁻¹ − FFᵀ.
        """
        b, count, k = batch.scores.shape
        scores = batch.weighted_scores
        removed = batch.removed
        columns = np.concatenate([scores, removed], -1)
        inside = (sums.matrices @ (self._basis.T @ columns)).reshape(
            b, self.size, -1, len(columns.T)
        )
        inside = inside.transpose(0, 2, 3, 1).reshape(b, len(self._rows), -1)
        times = (self._basis @ inside).reshape(b, count, -1, self.size)  # M[C, F], pools last.
        times_scores = times[:, :, :k].reshape(b, count, k * self.size)
        times_removed = times[:, :, k:]

        diagonal = batch.diagonal[..., None]
        weights = 1 / batch.noise_scales[..., None]
        weighed = batch.weigh(times_removed.reshape(b, count, -1)).reshape(times_removed.shape)
        overlap = np.einsum("bip,bipj->bij", removed, weighed + weights[..., None] * times_removed)
        squares = (weights**2 * sums.diagonal - overlap) / diagonal**2
        cross = (batch.weigh(times_scores) / diagonal).reshape(b, count, k, self.size)
        whole = (scores.mT @ times_scores).reshape(b, 1, k, k, self.size)

        # The others' t is the whole data's, less Cᵢ times r.
        products = np.empty((b, count, k + 1, k + 1, self.size))
        products[:, :, k, k] = squares
        without = cross - scores[..., None] * squares[:, :, None]
        products[:, :, :k, k] = products[:, :, k, :k] = without
        products[:, :, :k, :k] = whole - scores[..., None, None] * cross[:, :, None]
        products[:, :, :k, :k] -= without[:, :, :, None] * scores[:, :, None, :, None]
        by_draw = (sums.counts, *self._pool_variances(batch.at))
        counts, prior, noise = (array.repeat(count, 0) for array in by_draw)
        return Pools(counts, prior, noise, products.reshape(b * count, *products.shape[2:]))

    def pools_of(self, batch: ScoreBatch, rows: np.ndarray) -> Pools:
        """The same at one draw, straight from each sample's (k + 1, d) rows."""
        of_level = rows[..., self._positions]
        solver = self._solver(batch.at[0])
        forms = [of_level @ of_level.mT]
        logdets = []
        for tau in self._skeleton.taus[1:]:
            checkpoint()
            logdet, solve = solver.shifted(tau)
            forms.append(
                of_level
                @ solve(of_level.reshape(-1, of_level.shape[-1])).reshape(of_level.shape).mT
            )
            logdets.append(logdet)
        counts = self._skeleton.counts(np.array(logdets), of_level.shape[-1])[None]
        by_draw = (counts, *self._pool_variances(batch.at))
        counts, prior, noise = (array.repeat(len(rows), 0) for array in by_draw)
        products = np.moveaxis(self._skeleton.products(np.array(forms)), 0, -1)
        return Pools(counts, prior, noise, products)

    @cached_property
    def _variances(self) -> Variances:
        """(B, 1) each."""
        names = ("signal_variance", "nugget", "noise_variance", "smooth_noise_variance")
        zero = np.zeros(len(self._draws))
        by_name = dict.fromkeys(names, zero) | self._level.own(self._draws.values, names)
        by_name["nugget"] = zero + self._kernel.nugget_at(by_name)
        return Variances(*(by_name[name][:, None] for name in names))

    def _pool_variances(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(b, J) κ and ψ."""
        signal, nugget, noise, smooth = (variance[at] for variance in self._variances)
        eigenvalues = self._skeleton.eigenvalues
        return signal * eigenvalues + nugget, smooth * eigenvalues + noise

    def _taus(self) -> np.ndarray:
        """Those that the likelihood may read, with or without any one sample."""
        batch = ScoreBatch(self._draws, np.arange(len(self._draws)))
        sizes = np.linalg.eigvalsh(batch.scores.mT @ batch.weighted_scores).clip(0)
        sizes = np.column_stack([np.zeros(len(sizes)), np.kron(sizes, _SIZE_FACTORS)])
        return self._variances.tau(sizes).ravel()

    def _correlation(self, draw: int) -> Correlation | None:
        shape = self._level.own(self._draws.values_at(draw), self._kernel.shape_parameters())
        return self._kernel.correlation(shape, self._sites.names)

    def _solver(self, draw: int) -> Solver:
        return solver_for(self._correlation(draw), self._sites)

    def _exact(self, draw: int) -> np.ndarray:
        """The sums at one draw's shape, as one vector."""
        rows = self._rows
        logdets, forms = self._solver(draw).forms(rows, self._skeleton.taus[1:])
        matrices = self._skeleton.products(np.concatenate([[rows @ rows.T], forms]))
        diagonal = [np.einsum("ir,ir->i", self._basis @ each, self._basis) for each in matrices]
        counts = self._skeleton.counts(logdets, rows.shape[1])
        return np.concatenate([counts, np.transpose(diagonal).ravel(), matrices.ravel()])

    def _unpacked(self, vectors: np.ndarray) -> _Sums:
        count, r = self._basis.shape
        counts, diagonal, matrices = np.split(vectors, [self.size, self.size * (1 + count)], 1)
        b = len(vectors)
        return _Sums(counts, diagonal.reshape(b, count, -1), matrices.reshape(b, -1, r))

    def _interpolated(self, room: int) -> Interpolant | None:
        """None if the shapes range so widely that each draw might as well have its own sums."""
        draws = self._draws
        count, r = self._basis.shape
        affordable = room // (self.size * (1 + count + r * r))
        worthwhile = max(len(draws) // _NODE_SHARE, 1)
        shapes = self._level.own(draws.values, self._kernel.shape_parameters()).values()
        logs = [np.log(shape) if (shape > 0).all() else shape for shape in shapes]
        coordinates = np.reshape(logs, (len(logs), len(draws))).T

        def is_close(draw: int, predicted: np.ndarray, exact: np.ndarray) -> bool:
            batch = ScoreBatch(draws, np.array([draw]))
            point = batch.others.start[:, None]
            each = (self.pools(batch, self._unpacked(v[None])) for v in (predicted, exact))
            first, second = (
                PooledRegression.of(batch.others, p).log_likelihood(point) for p in each
            )
            return bool(np.abs(first - second).max() < _TOLERANCE)

        interpolant = interpolate(coordinates, self._exact, is_close, min(affordable, worthwhile))
        if interpolant is None and affordable < worthwhile:
            raise InputError(
                f"Leave-one-out for {count:,} samples of {len(self._sites):,} features would need "
                f"over {8 * MAX_NUMBERS // 2**30} GB: use compare_models(folds=)."
            )
        return interpolant
