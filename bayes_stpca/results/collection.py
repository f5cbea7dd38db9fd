"""Running a target's jobs: aligning their draws, summarising all in a stream, and keeping some."""

import math
from collections import defaultdict

import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.parts import COMPONENT_PAIRS, FEATURES
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.results.alignment import alignments
from bayes_stpca.results.variances import BY_RANK, Variation
from bayes_stpca.targets.base import Job

FEATURE_BUDGET = 2**27  # Bytes for the draws of variables with feature dimensions.
_LEAST_KEPT = 8  # Draws in all, even if they pass the budget.
_BLOCKS = 10  # To a chain, for the Monte Carlo error of a streamed mean.


class Collection:
    """Aligned draws, on the axes (chain, draw). Those by feature keep every `stride`-th draw."""

    def __init__(
        self,
        model: Model,
        observations: Observations,
        reference: np.ndarray,
        shape: tuple[int, int],
    ) -> None:
        self._model = model
        self._data = observations
        self.reference = reference
        self.shape = shape
        chains, draws = shape
        k = model.n_components
        count = len(observations.data)
        declared = {v.name: v.dims for v in model.variables() if not v.priors}
        by_feature = ["mean", *(name for name, dims in declared.items() if FEATURES in dims)]
        self._dims = {name: dims for name, dims in declared.items() if name not in by_feature}
        self._completion = model.score_prior.completion(observations)
        bytes_each = 8 * observations.features.active.size * (k + len(by_feature))
        gaps = int(observations.is_missing.sum())
        bytes_each += 8 * gaps
        room = max(FEATURE_BUDGET // bytes_each, _LEAST_KEPT, chains) // chains
        self.stride = -(-draws // room)
        kept = (chains, -(-draws // self.stride))
        d = reference.shape[1]

        self.values = {name: np.empty(shape) for name in model.hyperparameters()}
        self.scores = np.empty((*shape, count, k))
        self.by_rank = {name: np.empty((*shape, k)) for name in BY_RANK}
        self.explained_variance = np.empty((*shape, k))
        self.loadings = np.empty((*kept, k, d))
        self.by_feature = {name: np.empty((*kept, d)) for name in by_feature}
        self.cells = np.empty((*kept, gaps))
        sizes = {"sample": count} | dict.fromkeys(COMPONENT_PAIRS, k)
        sizes |= {dim: len(labels) for v in model.variables() for dim, labels in v.labels.items()}
        self.variables = {
            name: np.empty((*shape, *(sizes[dim] for dim in dims)))
            for name, dims in self._dims.items()
        }
        self._sums: dict[object, Array] = defaultdict(float)
        self.rng: np.random.Generator | None = None  # For what is drawn later; a point has none.

    def run(self, jobs: list[Job], rng: np.random.Generator, progress: Progress) -> "Collection":
        """Fill the collection. Each job has its own random stream, so threads change no result."""

        def run_job(item: tuple[Job, np.random.Generator]) -> dict[object, Array]:
            job, stream = item
            done = 0
            sums: dict[object, Array] = defaultdict(float)
            for draws in job.run(stream):
                checkpoint()
                self._add(draws, job.indices[done : done + len(draws.scores)], stream, sums)
                done += len(draws.scores)
                progress.advance(len(draws.scores))
            return sums

        jobs = [part for job in jobs for part in self._abridged(job)]
        progress.stage("Drawing the loadings", math.prod(self.shape))
        for sums in parallel_map(run_job, zip(jobs, rng.spawn(len(jobs)), strict=True)):
            for key, value in sums.items():
                self._sums[key] += value
        self.rng = rng.spawn(1)[0]
        return self

    def thin(self, factor: float) -> np.ndarray:
        """Keep about one draw in `factor`, at the front, so that another run can fill the rest.

        It returns their old positions. It serves a model that has no variables by feature but the
        loadings and the mean.
        """
        # Those that land on a stride must have their variables by feature.
        stored = np.round(np.arange(0, self.loadings.shape[1] + factor, factor)).astype(int)
        anchors = self.stride * np.arange(len(stored))
        kept = np.interp(np.arange(anchors[-1]), anchors, self.stride * stored).astype(int)
        kept = kept[kept < self.shape[1]]
        whole = [self.scores, self.explained_variance]
        for named in (self.values, self.by_rank, self.variables):
            whole += named.values()
        for store in whole:
            move_to_front(store, kept)
        for store in (self.loadings, self.cells, self.by_feature["mean"]):
            move_to_front(store, kept[:: self.stride] // self.stride)
        if self.stride == 1:
            self._sums["loadings"] = sum(_sums(chain[: len(kept)]) for chain in self.loadings)
        else:  # The draws are gone, but their mean stands for that of those that are left.
            self._sums["loadings"] *= len(kept) / self.shape[1]
        return kept

    @classmethod
    def of_point(
        cls, model: Model, observations: Observations, reference: np.ndarray, point: Draws
    ) -> "Collection":
        """One aligned point estimate, with the mean at the samples' own."""
        collection = cls(model, observations, reference, (1, 1))
        collection._add(point, np.zeros(1, dtype=int), None, defaultdict(float))
        return collection

    def loading_summaries(self) -> dict[str, np.ndarray]:
        """(k, d) summaries of all draws."""
        mean, square, positive = self._sums["loadings"] / math.prod(self.shape)
        sd = np.sqrt((square - mean**2).clip(0))
        return {"loadings_mean": mean, "loadings_sd": sd, "sign_probability": positive}

    def chain_means(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A variable's (chain, d) means over all draws, and their Monte Carlo errors."""
        chains, draws = self.shape
        sizes = np.bincount(self._block(np.arange(draws)))
        sums = np.array([self._sums[name, block] for block in range(chains * len(sizes))])
        sums = sums.reshape(chains, len(sizes), -1)
        errors = (sums / sizes[:, None]).std(1) / math.sqrt(max(len(sizes) - 1, 1))
        return sums.sum(1) / draws, errors

    def _abridged(self, job: Job) -> list[Job]:
        if job.abridge is None:
            return [job]
        is_kept = job.indices % self.shape[1] % self.stride == 0
        return [part.placed(job.indices) for part in job.abridge(is_kept)]

    def _block(self, indices: np.ndarray) -> np.ndarray:
        return indices * min(_BLOCKS, self.shape[1]) // self.shape[1]

    def _add(
        self,
        draws: Draws,
        indices: np.ndarray,
        rng: np.random.Generator | None,
        sums: dict[object, Array],
    ) -> None:
        model = self._model
        observations = self._data
        where = np.divmod(indices, self.shape[1])
        draws = self._completion.unmix(draws, rng)
        projection = draws.projection
        reference = projection.coordinates(self.reference) if projection else self.reference
        turns = alignments(draws.loadings, reference, model.loading_prior.rotates)
        loadings = turns @ draws.loadings
        rows = draws.scores @ turns.mT
        for name, store in self.values.items():
            store[where] = draws.values[name]
        for name, dims in self._dims.items():
            value = draws.variables[name]
            self.variables[name][where] = (
                turns @ value @ turns.mT if dims == COMPONENT_PAIRS else value
            )
        variation = Variation.of(rows, loadings)
        for name, eigenvalues in variation.by_rank().items():
            self.by_rank[name][where] = eigenvalues
        scales = draws.variables.get(NOISE_SCALE.name, np.ones((len(rows), len(observations.data))))
        noise = model.noise.total_variance(draws.values, observations.features) * scales.mean(1)
        self.explained_variance[where] = variation.shares(noise)

        scores = self._completion.by_sample(rows, draws.values, rng)
        self.scores[where] = scores
        at = np.flatnonzero(where[1] % self.stride == 0)
        if at.size:
            kept = where[0][at], where[1][at] // self.stride
            chosen = loadings if len(at) == len(indices) else loadings[at]
            self.loadings[kept] = chosen
            self.by_feature["mean"][kept] = self._means(
                draws, at, scales[at], scores[at], chosen, rng
            )
            if draws.cells is not None:
                self.cells[kept] = draws.cells[at]
            for name in self.by_feature.keys() - {"mean"}:
                self.by_feature[name][kept] = draws.variables[name][at]

        sums["loadings"] += projection.sums(loadings) if projection else _sums(loadings)
        blocks = self._block(indices)
        for name in self.by_feature.keys() - {"mean"}:
            for block in np.unique(blocks):
                sums[name, block] += draws.variables[name][blocks == block].sum(0)

    def _means(
        self,
        draws: Draws,
        at: np.ndarray,
        scales: np.ndarray,
        scores: np.ndarray,
        loadings: np.ndarray,
        rng: np.random.Generator | None,
    ) -> np.ndarray:
        """Of the draws `at`. They are drawn given the scores, whose own mean offsets them."""
        observations = self._data
        if not observations.center:
            return np.zeros((len(at), loadings.shape[-1]))
        weights, covariance = (array[:, :1] for array in observations.design.regression(scales))
        is_even = NOISE_SCALE.name not in draws.variables
        means = observations.offset if is_even else weights[:, 0] @ observations.values
        if draws.cells is not None:
            each = zip(weights[:, 0], draws.cells[at], strict=True)
            means = np.array([w @ observations.completed(cells).values for w, cells in each])
        means = means - (weights @ scores @ loadings)[:, 0]
        if rng is None:
            return means
        values = {k: np.broadcast_to(v, len(draws.scores))[at] for k, v in draws.values.items()}
        solvers = [[by_draw[i] for i in at] for by_draw in draws.solvers]
        noise = self._model.noise.covariance(values, observations.features, solvers)
        return means + np.sqrt(covariance[:, 0, :1]) * noise.draw(rng, means.shape)


def move_to_front(store: np.ndarray, draws: np.ndarray) -> None:
    """Move some draws of a (chain, draw, ...) array to the front of their chain."""
    for chain in store:
        chain[: len(draws)] = chain[draws]


def _sums(loadings: np.ndarray) -> np.ndarray:
    """Of (B, k, d) loadings, of their squares, and of the count of positive ones."""
    squares = np.einsum("bkd,bkd->kd", loadings, loadings)
    positive = (np.sign(loadings).sum(0) + len(loadings)) / 2  # A zero counts for both signs.
    return np.array([loadings.sum(0), squares, positive])
