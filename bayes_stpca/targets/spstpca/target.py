"""SpStPCA's posterior: its variational pilot, and the way between points and draws."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import scipy.special

from bayes_stpca._progress import Progress
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.spstpca.normaliser import Normaliser
from bayes_stpca.models.spstpca.prior import MEAN_ABSOLUTE, Column
from bayes_stpca.solvers.cosine import CosineForm, Edges
from bayes_stpca.targets.base import Job, Review, Target, batches, split
from bayes_stpca.targets.charts.coordinates import ChartedScores
from bayes_stpca.targets.search.optimisation import optimise
from bayes_stpca.targets.spstpca import rotation
from bayes_stpca.targets.spstpca.density import Linearisation, SparseDensity

_MANY_FEATURES = 500  # Beyond these, t is known more finely than the even nodes resolve.
# Beyond these, a long trajectory gains less than it costs, and a leaf costs as much as a gradient.
_MANY_LOADINGS = 5000
_MAX_BIAS = 0.25  # Of log t, in its posterior sds, from the normaliser's error.
_NORMALISER_ERROR = 0.35  # Nats of the evidence.
_ROUNDINGS = 0.03, 0.1  # The narrowest and the widest.
_ROUNDING_VARIANCE = 0.07  # That it may add to the energy, were the loadings normal.
_TRAVEL = 0.8  # The stride times the rounding, which limits the step.


def sparse_target(
    scores: ChartedScores,
    rows: np.ndarray,
    normaliser: Normaliser,
    sharpen: Callable[[Draws], Draws],
    progress: Progress,
) -> "SparseTarget":
    """Fit a Gaussian to the loadings, starting from StPCA's mode turned to be sparse."""
    k = len(scores.frame.norms)
    d = rows.shape[1]
    column = normaliser.column
    edges = None
    if form := CosineForm.attempt(*column):
        column = Column(form.eigenvalues, form.basis)
        edges = form.edges
    spanning = column.basis.rotate(scores.frame.basis.T @ rows)
    linearisation = Linearisation(np.eye(k), np.zeros((k, d)), *np.array([1e-9, _ROUNDINGS[1]]))
    start = _join(scores, scores.start, 0.0, 0.0, d)
    target = SparseTarget(
        scores, spanning, column, edges, normaliser, linearisation, start, sharpen
    )
    _, w, sd = target.loadings_at(start)
    target = replace(
        target, linearisation=linearisation._replace(turn=rotation.sparsest(w, sd.mean()))
    )

    progress.stage("Measuring the prior's normaliser")
    is_free = {"signal_variance", "l1_scale"} & set(scores.parameters.names)
    margin = 0.0 if not is_free else 4.0 if d <= _MANY_FEATURES else 1.0
    target = target.reaching(target.log_t(start) + margin)
    progress.stage("Fitting a Gaussian to the loadings")
    target = target.refined()
    if is_free and d > _MANY_FEATURES:
        nodes = [float(target.log_t(target.start)) + offset for offset in (-0.2, -0.05, 0.05, 0.2)]
        closer = target.normaliser.reaching(nodes[-1] + 0.5).including(nodes)
        target = replace(target, normaliser=closer).refined()
    return target


@dataclass(frozen=True, eq=False)
class SparseTarget(Target):
    """The posterior of the hyper-parameters, the rotation, the scores and the loadings."""

    scores: ChartedScores
    rows: np.ndarray  # The data in the chart's basis and the column's.
    column: Column  # K₀, or its cosine form.
    edges: Edges | None  # Which correct that form.
    normaliser: Normaliser
    linearisation: Linearisation
    start: np.ndarray
    sharpen: Callable[[Draws], Draws]  # From conditional means to the MAP, with its exact zeros.

    needs_loadings = True

    @cached_property
    def density(self) -> SparseDensity:  # type: ignore[override]
        return jax.device_put(replace(self._plain, column=self.column.for_sampling()))

    @cached_property
    def surrogate(self) -> SparseDensity:  # type: ignore[override]
        return jax.device_put(replace(self._plain, blurred=True))

    @property
    def parameters(self) -> Any:  # type: ignore[override]
        return self.scores.parameters

    @property
    def weak(self) -> int:  # type: ignore[override]
        return self.scores.weak

    @property
    def dense_size(self) -> int:  # type: ignore[override]
        return self.scores.dense_size + rotation.angles(self._k)

    @cached_property
    def scale(self) -> np.ndarray:  # type: ignore[override]
        return _join(self.scores, self.scores.scale, 0.05, 1.0, self.rows.shape[1])

    @cached_property
    def is_fixed(self) -> np.ndarray:  # type: ignore[override]
        return _join(self.scores, self.scores.is_fixed, False, True, self.rows.shape[1]).astype(
            bool
        )

    @property
    def max_tree_depth(self) -> int:  # type: ignore[override]
        return 8 if self.stride == 1 else 2

    @property
    def stride(self) -> int:  # type: ignore[override]
        is_large = self.linearisation.signs.size > _MANY_LOADINGS
        return round(_TRAVEL / self.linearisation.rounding) if is_large else 1

    @property
    def target_accept(self) -> float:  # type: ignore[override]
        # The rounding rejects some moves at any step, so a high rate would shrink it without end.
        return Target.target_accept if self.stride == 1 else 0.7

    @property
    def log_density_error(self) -> float:  # type: ignore[override]
        return self._k * self.normaliser.error(self.log_t(self.start))

    def correction(self, points: np.ndarray, progress: Progress) -> tuple[float, float]:
        """The draws need only the normaliser's slope, but the evidence needs its value."""
        log_t = np.atleast_1d(self.log_t(points))
        better = self.normaliser.sharpened(log_t.mean(), _NORMALISER_ERROR / self._k, progress)
        shifts = self._k * (self.normaliser.curve.at(log_t)[0] - better.curve.at(log_t)[0])
        shift = scipy.special.logsumexp(shifts, b=1 / len(shifts))
        return float(shift), self._k * better.error(log_t.mean())

    def review(self, points: np.ndarray, progress: Progress) -> Review:
        log_t = np.broadcast_to(self.log_t(points), len(points))
        if not self.normaliser.covers(log_t.max()):
            progress.stage("Measuring the prior's normaliser")
            return Review(np.inf, self.reaching(log_t.max() + min(2 * log_t.std(), 2)))
        return self._bias_review(log_t)

    def strict_density(self) -> SparseDensity:
        return replace(self.density, highest=np.float64(self.normaliser.highest + 1e-9))

    def audit(self, points: np.ndarray) -> Review:
        log_t = np.broadcast_to(self.log_t(points), len(points))
        if self.normaliser.covers(log_t.max() + log_t.std() / 2 - 1e-9):
            return self._bias_review(log_t)
        problem = (
            "The points reach the smallest l1_scale at which the prior's normaliser is known, so a "
            "tail may be cut off: give l1_scale a narrower prior, or use nuts."
        )
        return Review(0.0, problems=(problem,))

    def _bias_review(self, log_t: np.ndarray) -> Review:
        ends = log_t.mean() + log_t.std() * np.array([1, -1])
        bias = self._k * self.normaliser.error(*ends) / 2
        problem = (
            f"The error of the prior's normaliser may bias l1_scale by {bias:.1f} posterior sds: "
            "bin the data, or fix l1_scale and signal_variance."
        )
        return Review(0.0, problems=(problem,) if bias > _MAX_BIAS else ())

    def anchored(self) -> Target:
        return self  # Its own pilot's centre serves, and it has its own Laplace approximation.

    def randomise(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scalars, theta, charted, z = self._plain.split(point)
        scattered = self.scores.randomise(np.append(scalars, charted), rng)
        return _join(self.scores, scattered, theta, rng.standard_normal(z.size), z.shape[1])

    def centre(self, mode: np.ndarray) -> Draws:
        return next(self._complete(mode[None], None))

    def estimate(self, centre: Draws) -> Draws:
        return self.sharpen(centre)

    def jobs(self, points: np.ndarray) -> list[Job]:
        parts = split(np.arange(len(points)))
        return [
            Job(part, partial(self._complete, points[part[0] : part[-1] + 1])) for part in parts
        ]

    def locate(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        points, to_sparse = self.scores.locate_scores(draws, rng)
        scalars, charted = np.split(points, [len(self.parameters)], axis=1)
        theta = rotation.locate(to_sparse @ self.linearisation.turn.T, rng)
        given = self._plain.gaussian(scalars, charted)
        eigenvalues, basis = self.column
        w = (to_sparse @ given.axes).mT @ draws.loadings
        u = basis.rotate(w.reshape(-1, w.shape[-1])).reshape(w.shape)
        u /= np.sqrt(np.reshape(given.values["signal_variance"], (-1, 1, 1)) * eigenvalues)
        z = given.axes @ ((u - given.mean) * np.sqrt(given.precision))
        return np.hstack([scalars, theta, charted, z.reshape(len(z), -1)])

    @property
    def _k(self) -> int:
        return len(self.linearisation.turn)

    @cached_property
    def _plain(self) -> SparseDensity:
        """The density with NumPy's arrays."""
        return SparseDensity(
            self.scores.coordinates,
            self.column,
            self.normaliser.curve,
            self.linearisation,
            self.rows,
            np.sum(self.rows**2),
            np.float64(len(self.scores.frame.basis) * self.rows.shape[1]),
            self.edges,
        )

    def log_t(self, points: np.ndarray) -> Any:
        values = self.parameters.values(points[..., : len(self.parameters)].astype(float))
        return np.log(values["signal_variance"]) / 2 - np.log(values["l1_scale"])

    def reaching(self, log_t: float) -> "SparseTarget":
        return replace(self, normaliser=self.normaliser.reaching(log_t))

    def loadings_at(self, points: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        scalars, theta, charted, z = self._plain.split(points)
        given = self._plain.gaussian(scalars, charted)
        return given, *self._plain.loadings(given, rotation.cayley(theta, self._k), z)[1:]

    def _turn(self, points: np.ndarray) -> np.ndarray:
        return rotation.cayley(self._plain.split(points)[1], self._k) @ self.linearisation.turn

    def _complete(self, points: np.ndarray, rng: np.random.Generator | None) -> Iterator[Draws]:
        for part in batches(len(points), 4 * points.shape[1]):
            given, w, _ = self.loadings_at(points[part].astype(float))
            scores = (
                self.scores.to_rows(given.scores, rng) @ self._turn(points[part].astype(float)).mT
            )
            sd = np.sqrt(np.reshape(given.values["signal_variance"], (-1, 1, 1)))
            yield Draws(given.values, scores, sd * w)

    def refined(self) -> "SparseTarget":
        """Climb the bound and linearise anew, until the loadings' offsets z have gone to zero."""
        target = self.linearised(self.start, with_signs=self.linearisation.signs.any())
        free = np.flatnonzero(
            ~_join(self.scores, self.scores.is_fixed, 0, 0, self.rows.shape[1]).astype(bool)
        )
        value = -math.inf
        for _ in range(8):
            # With many features the L1 term pins t and the rotation far more than the guess says.
            scale = self.scale.copy()
            scale[: len(self.parameters) + rotation.angles(self._k)] = min(
                2 / math.sqrt(len(free)), 0.2
            )
            before = value
            point, value = optimise(target.surrogate, target.start, free, scale[free], 150)
            target = target.linearised(point, with_signs=True)
            if abs(value - before) < 0.2:
                break
        return target

    def linearised(self, point: np.ndarray, *, with_signs: bool) -> "SparseTarget":
        """The target whose z = 0 is the bound's Gaussian at `point`."""
        given, w, sd = self.loadings_at(point)
        turn = self._turn(point)
        ratio = w / sd / math.sqrt(2)
        signs = self.column.basis.rotate(turn.T @ scipy.special.erf(ratio))
        gamma = given.t * MEAN_ABSOLUTE * np.mean(np.exp(-(ratio**2)) / sd)
        stiffness = gamma / np.exp(self.normaliser.curve.at(np.log(given.t))[1])
        # Each loading within the rounding adds to the energy's variance, by the width cubed.
        variance = MEAN_ABSOLUTE / 20 * np.sum(np.exp(-(ratio**2)) * (given.t * sd) ** 2)
        rounding = np.clip(np.cbrt(_ROUNDING_VARIANCE / (variance + 1e-300)), *_ROUNDINGS)
        scalars, _, charted, z = self._plain.split(point)
        return replace(
            self,
            linearisation=Linearisation(turn, signs * with_signs, np.float64(stiffness), rounding),
            start=_join(self.scores, np.append(scalars, charted), 0.0, 0.0, z.shape[1]),
        )


def _join(scores: ChartedScores, charted: np.ndarray, theta: Any, z: Any, d: int) -> np.ndarray:
    """A whole point, from the chart's own and values for θ and z."""
    h = len(scores.parameters)
    k = len(scores.frame.norms)
    theta = np.broadcast_to(theta, rotation.angles(k))
    z = np.broadcast_to(z, k * d)
    return np.concatenate([charted[:h], theta, charted[h:], z])
