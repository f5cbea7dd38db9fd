"""The held-out scores of one candidate after another, on the same folds."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import xarray as xr

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.data.design import Design
from bayes_stpca.data.features import Features
from bayes_stpca.data.scaling import noise_sds
from bayes_stpca.data.transformation import Transformation, choose_knee
from bayes_stpca.models.base import Model
from bayes_stpca.selection.choice.basis import KernelBasis
from bayes_stpca.selection.choice.labels import Labels
from bayes_stpca.selection.choice.plug_in import Bins as Cells
from bayes_stpca.selection.choice.plug_in import PlugIn

FOLDS = 5
_MIN_TRAINING_ROWS = 2

Split = tuple[np.ndarray, np.ndarray]


class Candidate(NamedTuple):
    """StPCA's arguments, as far as held-out samples decide them."""

    n_components: int
    robust: bool = False
    smooth_noise: bool = False
    by: str | None = None
    transformation: str | None = None
    scale: str | None = None

    @classmethod
    def like(cls, model: Model) -> "Candidate":
        """The nearest to any model. Every kind of scaling counts as that by the noise."""
        noise = model.robust, not model.noise.is_white, model.by
        return cls(model.n_components, *noise, model.transformation, model.scale and "noise")


class Scores(NamedTuple):
    """By sample, when it was held out; NaN where that tells nothing."""

    density: np.ndarray  # The log density per feature, in the data's units.
    label: np.ndarray  # The log probability of its value of the first effect.
    guess: np.ndarray  # That effect's likeliest level, or its standardised mean.


def split(
    groups: np.ndarray, strata: np.ndarray, folds: int, rng: np.random.Generator
) -> list[Split]:
    """Training and test positions. Groups stay whole, and each stratum is dealt round the folds."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    if require_count("folds", folds, minimum=2) > len(first):
        raise InputError(
            f"{folds} folds are more than the {len(first)} "
            f"{'groups' if len(first) < len(groups) else 'samples'} in the data: use fewer."
        )
    order = np.lexsort([rng.permutation(len(first)), strata[first]])
    fold = (np.argsort(order) % folds)[group]
    return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(folds)]


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Plug-in fits to parts of N samples."""

    features: Features
    values: np.ndarray  # (N, d) as measured.
    jittered: np.ndarray  # Whole numbers are spread over what they were rounded from.
    fixed: np.ndarray  # (N, p) the mean's and the adjusted columns.
    basis: KernelBasis
    splits: list[Split]
    labels: Labels | None = None
    _units: dict[object, tuple[Transformation, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: xr.DataArray,
        splits: list[Split],
        rng: np.random.Generator,
        adjust: tuple[str, ...] = (),
        kept: np.ndarray | slice = slice(None),
    ) -> "Evaluator":
        """For a labelled array. The splits count among the samples that are `kept`."""
        features = Features.of(data)
        values = jittered = features.flatten(data.values)[kept]
        if is_whole(values):  # Else the noise could fall below the rounding's, for a huge density.
            jittered = values + rng.uniform(-0.5, 0.5, values.shape)
        fixed = Design(data, True, adjust).columns[kept]
        return cls(features, values, jittered, fixed, KernelBasis.of(features.sites), splits)

    def with_splits(self, splits: list[Split]) -> "Evaluator":
        """The same samples in other folds."""
        return replace(self, splits=splits, _units={})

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

    def scores(self, candidates: list[Candidate], *, labels: bool = False) -> list[Scores]:
        """Each candidate's. Those in the same units should follow each other, to share work."""

        def in_fold(fold: int) -> list[Scores]:
            training, test = self.splits[fold]
            found = []
            units = None
            for candidate in candidates:
                checkpoint()
                if units != (candidate.transformation, candidate.scale):
                    units = candidate.transformation, candidate.scale
                    samples, jacobian = self._coefficients(candidate, fold, training)
                scores = self._held_out(candidate, samples, training, test, labels)
                found.append(scores._replace(density=scores.density + jacobian[test]))
            return found

        table = np.full((len(candidates), len(Scores._fields), len(self.values)), np.nan)
        by_fold = parallel_map(in_fold, range(len(self.splits)))
        for (_, test), found in zip(self.splits, by_fold, strict=True):
            table[..., test] = found
        return [Scores(*rows) for rows in table]

    def fit(self, candidate: Candidate) -> PlugIn:
        """To all the samples."""
        samples, _ = self._coefficients(candidate, None, np.arange(len(self.values)))
        return self._fit(candidate, samples, _independent(self.fixed))

    def _fit(self, candidate: Candidate, samples: np.ndarray, fixed: np.ndarray) -> PlugIn:
        return PlugIn.of(
            samples,
            fixed,
            Cells(self.basis, levels(self.features, candidate.by)),
            candidate.n_components,
            smooth_noise=candidate.smooth_noise,
            robust=candidate.robust,
        )

    def _coefficients(
        self, candidate: Candidate, fold: int | None, training: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """All samples in the training samples' units, and their log Jacobians per feature."""
        key = candidate.transformation, candidate.scale, fold
        if key not in self._units:
            self._units[key] = self._estimated_units(candidate, fold, training)
        transformation, divisors = self._units[key]
        jacobian = transformation.log_slope(self.jittered).mean(1) - np.log(divisors).mean()
        return self.basis.rotate(transformation.forward(self.jittered) / divisors), jacobian

    def _estimated_units(
        self, candidate: Candidate, fold: int | None, training: np.ndarray
    ) -> tuple[Transformation, np.ndarray]:
        transformation = Transformation(candidate.transformation)
        if known := self._units.get((candidate.transformation, None, fold)):
            transformation = known[0]
        elif transformation.name == "asinh":
            transformation = replace(transformation, knee=choose_knee(self.values[training]))
        if candidate.scale is None:
            return transformation, np.ones(self.values.shape[1])
        contrasts = scipy.linalg.null_space(self.fixed[training].T).T
        rows = contrasts @ transformation.forward(self.jittered[training])
        return transformation, noise_sds(rows, self.features)

    def _held_out(
        self,
        candidate: Candidate,
        samples: np.ndarray,
        training: np.ndarray,
        test: np.ndarray,
        labels: bool,
    ) -> Scores:
        fixed = _independent(self.fixed[training])
        seen = samples[training]
        fit = self._fit(candidate, seen, fixed)
        root = fit.noise_scale**-0.5
        estimator = np.linalg.pinv(root[:, None] * self.fixed[training], rcond=1e-9) * root
        coefficients = estimator @ seen
        weights = self.fixed[test] @ estimator
        residuals = samples[test] - self.fixed[test] @ coefficients

        # An adjusted level that training lacks is estimated among the test samples themselves.
        unknown = self.fixed[test] - weights @ self.fixed[training]
        axes, sizes, _ = np.linalg.svd(unknown, full_matrices=False)
        axes = axes[:, sizes > 1e-6]
        room = 1 - (axes**2).sum(1)
        residuals = (residuals - axes @ (axes.T @ residuals)) / np.sqrt(room.clip(1e-6))[:, None]
        density, scores = fit.predict(residuals, weights**2 @ fit.noise_scale)

        label = guess = np.full(len(test), np.nan)
        if labels and self.labels:
            own = fit.predict(seen - self.fixed[training] @ coefficients, np.zeros(len(seen)))
            scores = np.vstack([own.scores, scores])
            label, guess = self.labels.predict(training, test, fixed, weights, scores)
        return Scores(*np.where(room > 1e-6, [density / samples.shape[1], label, guess], np.nan))


def levels(features: Features, dim: str | None) -> np.ndarray:
    """(d,) each feature's level of a dimension, counting only the levels that are not masked."""
    if dim is None:
        return np.zeros(len(features.sites), dtype=int)
    position = features.by_feature(xr.DataArray(np.arange(features.active.sizes[dim]), dims=dim))
    return np.unique(position, return_inverse=True)[1]


def is_whole(values: np.ndarray) -> bool:
    """Whether the values look rounded to whole numbers."""
    return bool((values == np.round(values)).all())


def _independent(columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.orth(columns, rcond=1e-9)
