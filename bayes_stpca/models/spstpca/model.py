"""SpStPCA's definition."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import numpyro

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import Progress, random_key
from bayes_stpca.data.features import Sites
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.coordinates import ChartedScores
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.modes import Pilot
from bayes_stpca.models.spstpca import estimate, shape
from bayes_stpca.models.spstpca.normaliser import Normaliser
from bayes_stpca.models.spstpca.prior import SparseNormal, draw_columns
from bayes_stpca.models.spstpca.rotation import MAX_COMPONENTS
from bayes_stpca.models.spstpca.target import sparse_target
from bayes_stpca.models.stpca.model import KernelModel, StPCA
from bayes_stpca.models.stpca.pilot import find_modes
from bayes_stpca.models.target import Target, Targets

_SAME_SHAPE = (
    "StPCA and SpStPCA are compared at the same fixed kernel shape and nugget ratio, so neither "
    "pays for tuning them."
)
_OWN_SHAPE = "SpStPCA's kernel shape is fixed, so its evidence does not pay for tuning it."


@dataclass(frozen=True, eq=False, repr=False)
class SpStPCA(KernelModel):
    """Sparse structured PCA: each column of the loadings is ∝ N(0, K)·exp(−‖w‖₁/b) a priori.

    Parameters
    ----------
    n_components, noise_variance, center, scale
        As for `StPCA`.
    kernel
        Only its `signal_variance` can have a prior. A shape or nugget that is left out comes from
        StPCA's mode for the same data. The nugget keeps a fixed ratio to the signal variance: if
        that has a prior, a given nugget holds at the prior's median.
    l1_scale
        b. The smaller it is, the sparser the loadings.
    """

    _: KW_ONLY
    l1_scale: priors.Hyperparameter = None

    rotates: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("l1_scale", priors.checked("l1_scale", self.l1_scale))
        if self.n_components > MAX_COMPONENTS:
            raise InputError(f"SpStPCA takes at most {MAX_COMPONENTS} components: use StPCA.")
        for name, value in self.kernel.hyperparameters().items():
            if name != "signal_variance" and value is not None and priors.is_free(value):
                raise InputError(
                    f"SpStPCA cannot take a prior on {name}, as its prior's normaliser depends on "
                    "it: give a number, or leave it out to take it from a StPCA fit."
                )

    def resolve(self, observations: Observations) -> Model:
        noise = Model.resolve(self, observations)
        if not self.n_components:
            return noise
        scale = priors.or_log_normal(self.l1_scale, math.sqrt(observations.variance / 3), 1.5)
        return noise._replace(l1_scale=scale, kernel=shape.fixed(self.dense(), observations))

    def dense(self, kernel: Kernel | None = None) -> StPCA:
        """The same model without the L1 term."""
        settings = {name: value for name, value in self.settings().items() if name != "l1_scale"}
        settings["kernel"] = kernel or self.kernel
        return StPCA(**settings)

    def hyperparameters(self) -> dict[str, Any]:
        own = self.kernel.hyperparameters() | {"l1_scale": self.l1_scale}
        return super().hyperparameters() | (own if self.n_components else {})

    def sampled_size(self, n: int, d: int) -> int:
        return super().sampled_size(n, d) + self.n_components * d // 2  # Kept in float32.

    def comparable(
        self, models: Mapping[Any, Model], observations: Observations
    ) -> tuple[dict[Any, Model], str]:
        if not self.n_components:
            return {}, ""
        family = shape.shared(self.dense(), models, observations)
        has_dense = any(isinstance(model, StPCA) for model in family.values())
        return family, _SAME_SHAPE if has_dense else _OWN_SHAPE

    def loading_sampler(self, sites: Sites) -> Callable[[Mapping[str, Any]], Any]:
        if not self.n_components:
            return self.dense().loading_sampler(sites)
        normaliser = self.normaliser(sites).reaching(self._log_t_reach(4.5))
        return partial(self._loadings, sites=sites, normaliser=normaliser)

    def _loadings(self, values: Mapping[str, Any], sites: Sites, normaliser: Any = None) -> Any:
        variances = values["signal_variance"], values["l1_scale"]
        prior = SparseNormal(normaliser.column, normaliser.curve, *variances)
        return numpyro.sample("columns", prior.expand([self.n_components]).to_event(1)).T

    def draw_loadings(
        self, values: Mapping[str, float], sites: Sites, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if not self.n_components:
            return np.zeros((0, len(sites))), {}
        sd, column = np.sqrt(values["signal_variance"]), self.normaliser(sites).column
        z = draw_columns(column, sd / values["l1_scale"], random_key(rng), self.n_components)
        return sd * np.asarray(z), {}

    def targets(self, observations: Observations, progress: Progress) -> Targets:
        if not self.n_components:
            return self.dense().targets(observations, progress)
        return self._sparse_targets(observations, progress)

    def normaliser(self, sites: Sites) -> Normaliser:
        return shape.normaliser(self.kernel, sites)

    def _log_t_reach(self, sds: float) -> float:
        """log t at this many prior sds above its centre."""
        signal, scale = map(priors.log_moments, (self.kernel.signal_variance, self.l1_scale))
        return signal[0] / 2 - scale[0] + sds * math.hypot(signal[1] / 2, scale[1])

    def _sparse_targets(self, observations: Observations, progress: Progress) -> Targets:
        normaliser = self.normaliser(observations.sites)
        # The pilot is a StPCA whose loadings are a priori as large as the L1 term leaves ours.
        signal, scale = map(priors.log_moments, (self.kernel.signal_variance, self.l1_scale))
        t, column = math.exp(self._log_t_reach(0)), normaliser.column
        shrinkage = column.variance(column.precision(t)) / column.variance(0.0)
        variance = math.exp(signal[0]) * shrinkage
        spread = math.hypot(signal[1], 2 * scale[1] * (1 - shrinkage))
        prior = priors.or_log_normal(None, variance, spread) if spread > 1e-3 else variance
        problem = self.dense(self.kernel.scaled_to(prior)).problem(observations)
        modes, parameters = (
            find_modes(problem, progress),
            priors.Parameters.of(self.hyperparameters()),
        )

        def translated(pilot: Pilot) -> Pilot:
            values = problem.parameters.values(pilot.x)
            growth = values["signal_variance"] / variance
            values["signal_variance"] = math.exp(signal[0]) * growth
            values["l1_scale"] = math.exp(scale[0]) * math.sqrt(growth)
            return pilot._replace(x=parameters.near(values), sd=parameters.spread)

        modes = modes._replace(pilots=list(map(translated, modes.pilots)))
        sharpen = partial(estimate.sharpen, observations.rows, column, parameters)
        targets: list[Target] = []
        for (x, _, frame, _), share in modes.shares():
            scores = ChartedScores(parameters, x, frame, frame.anchors, share)
            targets.append(sparse_target(scores, observations.rows, normaliser, sharpen, progress))
        return Targets(targets, modes.names, modes.problems)
