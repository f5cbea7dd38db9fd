"""NUTS on one target, with its options and its restarts."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._progress import Progress
from bayes_stpca.inference.geometry import Preconditioned
from bayes_stpca.inference.sampling.augmentation import AugmentedChains
from bayes_stpca.inference.sampling.chains import DIVERGING, STATISTICS, Chains, TooManyDivergences
from bayes_stpca.results.verdict import MAX_DIVERGENT_SHARE, Verdict, judge_mixing
from bayes_stpca.targets.base import TABLE_TOLERANCE, Augmented

DRAWS = 1000
WARMUP = 200
_CAUTIOUS_ACCEPTS = 0.95, 0.99  # Tried in turn while too many draws diverge.
_MAX_TABLES = 4


class Settings(NamedTuple):
    """The sampler's options. None leaves one to the sampler."""

    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    target_accept: float | None = None
    seed: int = 0

    @classmethod
    def checked(cls, chains: Any, warmup: Any, draws: Any, accept: Any, seed: Any) -> "Settings":
        """From a user's arguments."""
        if accept is not None and not (isinstance(accept, Real) and 0 < float(accept) < 1):
            raise InputError(f"target_accept must be between 0 and 1, not {accept!r}.")
        return cls(
            require_count("chains", chains),
            None if warmup is None else require_count("warmup", warmup, minimum=0),
            None if draws is None else require_count("draws", draws),
            None if accept is None else float(accept),
            require_count("seed", seed, minimum=0),
        )


class Run:
    """Draws that start afresh if the table or the step size turns out not to serve them."""

    def __init__(
        self, mode: Preconditioned, settings: Settings, rng: np.random.Generator, progress: Progress
    ) -> None:
        target = mode.target
        shared = (mode.geometry, settings.chains, rng, progress)
        self.chains = (
            AugmentedChains(target, *shared, mode.mode)
            if isinstance(target, Augmented)
            else Chains(target, *shared)
        )
        self._progress = progress
        self._count = settings.chains
        self._warmup = WARMUP if settings.warmup is None else settings.warmup
        chosen = settings.target_accept
        self._accepts = [chosen] if chosen else [target.target_accept, *_CAUTIOUS_ACCEPTS]
        self._tables = 1

    @property
    def length(self) -> int:
        return self.points.shape[1]

    @property
    def flat_points(self) -> np.ndarray:
        return self.points.reshape(-1, self.points.shape[-1])

    def start(self, length: int) -> None:
        """Warm up, and take `length` draws a chain."""
        self._progress.stage("Sampling", self._count * (self._warmup + length))
        self.chains.warm_up(self._warmup, self._accepts[0])
        try:
            self.points, _, self._statistics = self.chains.sample(length, self._tolerated(length))
        except TooManyDivergences:
            self._restart_with_smaller_steps(length)
        else:
            self._review()

    def extend(self, count: int) -> None:
        """Take `count` further draws a chain, if that is positive."""
        if count <= 0:
            return
        self._progress.stage("Sampling further", self._count * count)
        points, _, statistics = self.chains.sample(count)
        self.points = np.concatenate([self.points, points], axis=1)
        self._statistics = np.concatenate([self._statistics, statistics], axis=1)
        self._review()

    def mixing(self) -> Verdict:
        """By what is known before the loadings are drawn, which is dear."""
        coordinates = np.moveaxis(self.points[..., : len(self.chains.target.parameters)], -1, 0)
        return judge_mixing(
            {
                **dict(zip(self.chains.target.parameters.names, coordinates, strict=True)),
                "lp": self.statistics()["lp"],
            }
        )

    def statistics(self) -> dict[str, np.ndarray]:
        by_name = dict(zip(STATISTICS, np.moveaxis(self._statistics, -1, 0), strict=True))
        steps = by_name["n_steps"].astype(int)
        target = self.chains.target
        leaves = steps // target.stride
        return by_name | {
            "n_steps": steps,
            "diverging": by_name["diverging"] > 0,
            "tree_depth": np.floor(np.log2(leaves)).astype(int) + 1,
            "reached_max_tree_depth": leaves == 2**target.max_tree_depth - 1,
        }

    def _review(self) -> None:
        self.table_error, better, self.problems = self.chains.target.review(
            self.flat_points, self._progress
        )
        if better and not self.table_error < TABLE_TOLERANCE and self._tables < _MAX_TABLES:
            self.chains.target = better
            self._tables = self._tables + 1
            self.start(self.length)
        elif self._statistics[..., DIVERGING].sum() > self._tolerated(self.length):
            self._restart_with_smaller_steps(self.length)

    def _tolerated(self, length: int) -> float:
        """The most divergences in chains of this length that are no reason to start afresh."""
        can_adapt = len(self._accepts) > 1 and self._warmup
        return MAX_DIVERGENT_SHARE * self._count * length if can_adapt else math.inf

    def _restart_with_smaller_steps(self, length: int) -> None:
        del self._accepts[0]
        self.start(length)
