"""Running a target's jobs: aligning their draws, summarising all in a stream, and keeping some."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from bayes_stpca._runtime import Progress, checkpoint, parallel_map
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.noise import Noise
from bayes_stpca.models.target import Draws, Job
from bayes_stpca.results.alignment import alignments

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
        self._model, self._data, self._reference = model, observations, reference
        self.shape = chains, draws = shape
        k, count = model.n_components, len(observations.data)
        bytes_each = 8 * observations.features.active.size * (k + 1 + len(model.by_feature))
        room = max(FEATURE_BUDGET // bytes_each, _LEAST_KEPT, chains) // chains
        self.stride = -(-draws // room)
        kept, d = (chains, -(-draws // self.stride)), reference.shape[1]

        self.values = {name: np.empty(shape) for name in model.hyperparameters()}
        self.scores = np.empty((*shape, count, k))
        self.component_variance = np.empty((*shape, k))
        self.explained_variance = np.empty((*shape, k))
        self.loadings = np.empty((*kept, k, d))
        self.by_feature = {name: np.empty((*kept, d)) for name in ("mean", *model.by_feature)}
        self._sums: dict[Any, Any] = defaultdict(float)

    def run(self, jobs: list[Job], rng: np.random.Generator, progress: Progress) -> "Collection":
        """Fill the collection. Each job has its own random stream, so threads change no result."""

        def run_job(item: tuple[Job, np.random.Generator]) -> dict[Any, Any]:
            (job, stream), done = item, 0
            sums: dict[Any, Any] = defaultdict(float)
            for draws in job.run(stream):
                checkpoint()
                self._add(draws, job.indices[done : done + len(draws.scores)], stream, sums)
                done += len(draws.scores)
                progress.advance(len(draws.scores))
            return sums

        progress.stage("Drawing the loadings", math.prod(self.shape))
        for sums in parallel_map(run_job, zip(jobs, rng.spawn(len(jobs)), strict=True)):
            for key, value in sums.items():
                self._sums[key] += value
        return self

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

    def _block(self, indices: np.ndarray) -> np.ndarray:
        return indices * min(_BLOCKS, self.shape[1]) // self.shape[1]

    def _add(self, draws: Draws, indices: np.ndarray, rng: Any, sums: dict[Any, Any]) -> None:
        observations, where = self._data, np.divmod(indices, self.shape[1])
        turns = alignments(draws.loadings, self._reference, self._model.rotates)
        loadings, scores = turns @ draws.loadings, draws.scores @ turns.mT
        gram, noise = loadings @ loadings.mT, Noise.of(draws.values, draws.noise_solver)
        for name, store in self.values.items():
            store[where] = draws.values[name]
        self.component_variance[where] = np.linalg.eigvalsh(gram)[:, ::-1].clip(0)
        noise_total = (noise.white + noise.smooth) * observations.rows.size
        self.explained_variance[where] = _shares(scores, gram, noise_total)

        # The mean and the scores' own mean are drawn jointly, as they offset each other.
        spread = (observations.center and rng is not None) / math.sqrt(len(observations.data))
        shift = np.zeros((len(indices), 1, scores.shape[-1]))
        shift += spread * rng.standard_normal(shift.shape) if spread else 0.0
        self.scores[where] = observations.to_samples(scores) + shift
        is_kept = where[1] % self.stride == 0
        if is_kept.any():
            kept = where[0][is_kept], where[1][is_kept] // self.stride
            self.loadings[kept] = chosen = loadings if is_kept.all() else loadings[is_kept]
            mean = observations.offset - (shift[is_kept] @ chosen)[:, 0]
            if spread:
                values = {name: store[where][is_kept] for name, store in self.values.items()}
                mean += spread * Noise.of(values, draws.noise_solver).draw(rng, mean.shape)
            self.by_feature["mean"][kept] = mean
            for name, variable in draws.by_feature.items():
                self.by_feature[name][kept] = variable[is_kept]

        squares = np.einsum("bkd,bkd->kd", loadings, loadings)
        positive = (np.sign(loadings).sum(0) + len(loadings)) / 2  # A zero counts for both signs.
        sums["loadings"] += np.array([loadings.sum(0), squares, positive])
        blocks = self._block(indices)
        for name, variable in draws.by_feature.items():
            for block in np.unique(blocks):
                sums[name, block] += variable[blocks == block].sum(0)


def _shares(scores: np.ndarray, gram: np.ndarray, noise_total: Any) -> np.ndarray:
    """The share of the variance that each component's scores explain beyond the earlier ones'.

    Scores may be correlated, so the components' own variances would count some of it twice.
    """
    triangle = np.linalg.qr(scores, mode="r")
    parts = ((triangle @ gram) * triangle).sum(-1)
    return parts / (parts.sum(-1, keepdims=True) + noise_total)
