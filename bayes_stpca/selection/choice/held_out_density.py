"""The held-out density of one candidate model after another, on the same folds."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.data.completion import RoughCells, rough_completion
from bayes_stpca.data.folds import Split
from bayes_stpca.data.missing import rough_cells
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.scaling import noise_sds
from bayes_stpca.data.transformation import Transformation, choose_knee
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.selection.choice.basis import KernelBasis
from bayes_stpca.selection.choice.plug_in import Bins, PlugIn, feature_levels
from bayes_stpca.selection.choice.quick_priors import QuickPriors, kernel_basis

_MIN_TRAINING_ROWS = 2
_NO_ROOM = 1e-6  # Of a held-out sample's variation, once the adjusted columns have taken theirs.


class Candidate(NamedTuple):
    """StPCA's arguments, as far as held-out samples decide them."""

    n_components: int
    robust: bool = False
    smooth_noise: bool = False
    by: str | None = None
    transformation: str | None = None
    scale: str | None = None

    def applied_to(self, model: StPCA) -> StPCA:
        """The model with these arguments, and its others as they are."""
        return replace(model, **self._asdict())


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Quick fits of one model's variants to parts of N samples."""

    model: StPCA
    observations: Observations  # Of all the samples, of which N may be only some.
    values: np.ndarray  # (N, d) as measured, with any gaps filled.
    jittered: np.ndarray  # Whole numbers are spread over what they were rounded from.
    sides: np.ndarray  # (N, d) nonzero where a cell is censored, and so holds its limit.
    fixed: np.ndarray  # (N, p) the mean's and the adjusted columns.
    splits: list[Split]
    _units: dict[object, tuple[Transformation, np.ndarray]] = field(default_factory=dict)
    _completions: dict[Transformation, RoughCells] = field(default_factory=dict)
    _priors: dict[object, QuickPriors] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: StPCA,
        observations: Observations,
        splits: list[Split],
        rng: np.random.Generator,
        kept: np.ndarray | slice = slice(None),
    ) -> "Evaluator":
        """The splits count among the samples that are `kept`."""
        values = _roughly_filled(observations.features.flatten(observations.data.values))[kept]
        jittered = values
        sides = observations.sides[kept]
        # Else the noise could fall below the rounding's, for a huge density.
        if is_whole(values[sides == 0]):
            jittered = np.where(sides, values, values + rng.uniform(-0.5, 0.5, values.shape))
        fixed = observations.design.columns[kept]
        return cls(model, observations, values, jittered, sides, fixed, splits)

    @property
    def fewest_rows(self) -> int:
        """The contrasts of the smallest training set."""
        rows = min(len(at) - _independent(self.fixed[at]).shape[1] for at, _ in self.splits)
        if rows < _MIN_TRAINING_ROWS:
            raise InputError(
                "Too few samples are left when a fold is held out: use more folds or more "
                "samples, or fit a model of your own choice, such as StPCA(1)."
            )
        return rows

    def densities(self, candidates: list[Candidate]) -> np.ndarray:
        """(candidates, N) log densities per feature in the data's units, when each was held out.

        A sample that the adjusted columns absorb has NaN. Candidates in the same units should
        follow each other, to share work.
        """
        for candidate in candidates:  # Once, and not in every fold's thread.
            self._priors_of(candidate)

        def in_fold(fold: int) -> list[np.ndarray]:
            training, test = self.splits[fold]
            densities = []
            units = None
            for candidate in candidates:
                checkpoint()
                if units != (candidate.transformation, candidate.scale):
                    units = candidate.transformation, candidate.scale
                    samples, jacobian = self._coefficients(candidate, fold, training)
                density = self._held_out(candidate, samples, training, test)
                densities.append(density + jacobian[test])
            return densities

        table = np.full((len(candidates), len(self.values)), np.nan)
        by_fold = parallel_map(in_fold, range(len(self.splits)))
        for (_, test), densities in zip(self.splits, by_fold, strict=True):
            table[:, test] = densities
        return table

    def fit(self, candidate: Candidate) -> PlugIn:
        """The candidate's quick fit to all N samples."""
        samples, _ = self._coefficients(candidate, None, np.arange(len(self.values)))
        return self._fit(candidate, samples, self.fixed)

    @cached_property
    def _basis(self) -> KernelBasis:
        return kernel_basis(self.model, self.observations.sites)

    def _priors_of(self, candidate: Candidate) -> QuickPriors:
        key = candidate.robust, candidate.smooth_noise, candidate.by
        if key not in self._priors:
            model = candidate.applied_to(self.model)
            self._priors[key] = QuickPriors.of(model, self.observations, self._basis)
        return self._priors[key]

    def _fit(self, candidate: Candidate, samples: np.ndarray, fixed: np.ndarray) -> PlugIn:
        bins = Bins(self._basis, feature_levels(self.observations.features, candidate.by))
        priors = self._priors_of(candidate)
        return PlugIn.of(samples, _independent(fixed), bins, candidate.n_components, priors)

    def _coefficients(
        self, candidate: Candidate, fold: int | None, training: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """All samples in the training samples' units, and their log Jacobians per feature."""
        key = candidate.transformation, candidate.scale, fold
        if key not in self._units:
            self._units[key] = self._estimated_units(candidate, fold, training)
        transformation, divisors = self._units[key]
        values, log_density = self._transformed(transformation)
        # A sample's density with its drawn cells, over that of the draws, estimates its density
        # with their bounds. So transformations compare, although each has its own draws.
        slopes = np.where(self.sides, -log_density, transformation.log_slope(self.jittered))
        return self._basis.rotate(values / divisors), slopes.mean(1) - np.log(divisors).mean()

    def _transformed(self, transformation: Transformation) -> RoughCells:
        """With rough draws in the censored cells."""
        values = transformation.forward(self.jittered)
        if not self.sides.any():
            return RoughCells(values, np.zeros((1, 1)))
        if transformation not in self._completions:
            self._completions[transformation] = rough_completion(values, self.sides)
        return self._completions[transformation]

    def _estimated_units(
        self, candidate: Candidate, fold: int | None, training: np.ndarray
    ) -> tuple[Transformation, np.ndarray]:
        transformation = Transformation(candidate.transformation, self.model.knee)
        if known := self._units.get((candidate.transformation, None, fold)):
            transformation = known[0]
        elif transformation.name == "asinh" and transformation.knee is None:
            # Each knee needs its own draws of censored cells, so then the folds share one.
            seen = self.values if self.sides.any() else self.values[training]
            transformation = replace(transformation, knee=choose_knee(seen))
        if candidate.scale is None:
            return transformation, np.ones(self.values.shape[1])
        if candidate.scale != "noise":  # It is never chosen but held, so no rival gains by a leak.
            model = replace(candidate.applied_to(self.model), knee=transformation.knee)
            return transformation, model.observe(self.observations.data).scale
        contrasts = scipy.linalg.null_space(self.fixed[training].T).T
        rows = contrasts @ self._transformed(transformation).values[training]
        return transformation, noise_sds(rows, self.observations.features)

    def _held_out(
        self, candidate: Candidate, samples: np.ndarray, training: np.ndarray, test: np.ndarray
    ) -> np.ndarray:
        """The test samples' log densities per feature, about the training samples' fixed part."""
        seen = samples[training]
        fit = self._fit(candidate, seen, self.fixed[training])
        root = fit.noise_scale**-0.5
        estimator = np.linalg.pinv(root[:, None] * self.fixed[training], rcond=1e-9) * root
        weights = self.fixed[test] @ estimator
        residuals = samples[test] - self.fixed[test] @ (estimator @ seen)

        # An adjusted level that training lacks is estimated among the test samples themselves.
        unknown = self.fixed[test] - weights @ self.fixed[training]
        axes, sizes, _ = np.linalg.svd(unknown, full_matrices=False)
        axes = axes[:, sizes > _NO_ROOM]
        room = 1 - (axes**2).sum(1)
        residuals -= axes @ (axes.T @ residuals)
        residuals /= np.sqrt(room.clip(_NO_ROOM))[:, None]
        density = fit.predict(residuals, weights**2 @ fit.noise_scale).log_density
        return np.where(room > _NO_ROOM, density / samples.shape[1], np.nan)


def is_whole(values: np.ndarray) -> bool:
    """Whether the values look rounded to whole numbers."""
    return bool((values == np.round(values)).all())


def _roughly_filled(given: np.ndarray) -> np.ndarray:
    """Within each feature's observed range, so that whatever transformation suits it still does."""
    is_missing = np.isnan(given)
    if not is_missing.any():
        return given
    transformation = Transformation("asinh", choose_knee(given))
    cells = transformation.inverse(rough_cells(transformation.forward(given)))
    filled = given.copy()
    filled[is_missing] = cells.round() if is_whole(given[~is_missing]) else cells
    return filled.clip(np.nanmin(given, 0), np.nanmax(given, 0))


def _independent(columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.orth(columns, rcond=1e-9) if columns.size else columns
