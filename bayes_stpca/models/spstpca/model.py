"""SpStPCA's definition."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.spstpca import shape
from bayes_stpca.models.spstpca.loadings import SparseLoadings
from bayes_stpca.models.stpca.model import KernelModel, StPCA
from bayes_stpca.targets.base import Target, Targets
from bayes_stpca.targets.charts.coordinates import ChartedScores, chart_around
from bayes_stpca.targets.search.modes import Pilot
from bayes_stpca.targets.spstpca import estimate
from bayes_stpca.targets.spstpca.rotation import MAX_COMPONENTS
from bayes_stpca.targets.spstpca.target import sparse_target
from bayes_stpca.targets.stpca.pilot import find_modes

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
    n_components, noise_variance, center, scale, transformation, knee
        As for `StPCA`.
    effects, effect_variance, drift, drift_length, adjust
        As for `StPCA`.
    unequal_components, by, robust, noise_spread
        They are refused: only `StPCA` has them all.
    kernel
        Only its `signal_variance` can have a prior. A shape or nugget that is left out comes from
        StPCA's mode for the same data. The nugget keeps a fixed ratio to the signal variance: if
        that has a prior, a given nugget holds at the prior's median.
    l1_scale
        b. The smaller it is, the sparser the loadings.

    Raises
    ------
    InputError
        If an argument is not valid, or the kernel's shape has a prior.

    Examples
    --------
    >>> from bayes_stpca import SpStPCA, kernels
    >>> SpStPCA(2, kernels.Matern(length=3.0), l1_scale=0.5).l1_scale
    0.5
    """

    _: KW_ONLY
    l1_scale: priors.Prior = None

    _lacks: ClassVar[tuple[str, ...]] = ("unequal_components", "by", "robust")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_prior("l1_scale")
        if self.n_components > MAX_COMPONENTS:
            raise InputError(f"SpStPCA takes at most {MAX_COMPONENTS} components: use StPCA.")
        for name, value in self.kernel.hyperparameters().items():
            if name != "signal_variance" and value is not None and priors.is_free(value):
                raise InputError(
                    f"SpStPCA cannot take a prior on {name}, as its prior's normaliser depends on "
                    "it: give a number, or leave it out to take it from a StPCA fit."
                )

    @property
    def loading_prior(self) -> SparseLoadings:
        return SparseLoadings(self.dense(), self.l1_scale)

    def dense(self, kernel: Kernel | None = None) -> StPCA:
        """The same model without the L1 term."""
        settings = {name: value for name, value in self.settings().items() if name != "l1_scale"}
        settings["kernel"] = kernel or self.kernel
        return StPCA(**settings)

    def check_size(self, observations: Observations) -> None:
        observations.require_complete("SpStPCA", "use StPCA or GsPPCA, or drop those samples")
        super().check_size(observations)

    def quick_stand_in(self) -> Model:
        return self.dense()._replace(noise_variance=None)

    def describe(self) -> list[str]:
        is_tied = self.n_components and "nugget" not in self.kernel.hyperparameters()
        ratio = self.kernel.nugget_ratio if is_tied else 0
        return super().describe() + [f"nugget = {ratio:.4g} × signal_variance"] * bool(ratio)

    def sampled_size(self, n: int, d: int) -> int:
        return super().sampled_size(n, d) + self.n_components * d // 2  # Kept in float32.

    def comparable(
        self, models: Mapping[Hashable, Model], observations: Observations
    ) -> tuple[dict[Hashable, Model], str]:
        if not self.n_components:
            return {}, ""
        family = shape.shared(self.dense(), models, observations)
        has_dense = any(isinstance(model, StPCA) for model in family.values())
        return family, _SAME_SHAPE if has_dense else _OWN_SHAPE

    def targets(self, observations: Observations, progress: Progress) -> Targets:
        if not self.n_components:
            return self.dense().targets(observations, progress)
        normaliser = shape.normaliser(self.kernel, observations.sites)
        # The pilot is a StPCA whose loadings are a priori as large as the L1 term leaves ours.
        signal, scale = map(priors.log_moments, (self.kernel.signal_variance, self.l1_scale))
        t = math.exp(self.loading_prior.log_t(0))
        column = normaliser.column
        shrinkage = column.variance(column.precision(t)) / column.variance(0.0)
        variance = math.exp(signal[0]) * shrinkage
        spread = math.hypot(signal[1], 2 * scale[1] * (1 - shrinkage))
        prior = priors.or_log_normal(None, variance, spread) if spread > 1e-3 else variance
        problem = self.dense(self.kernel.scaled_to(prior)).problem(observations)
        modes = find_modes(problem, progress)
        parameters = priors.Parameters.of(self.hyperparameters())

        def translated(pilot: Pilot) -> Pilot:
            values = problem.parameters.values(pilot.x)
            growth = values["signal_variance"] / variance
            values["signal_variance"] = math.exp(signal[0]) * growth
            values["l1_scale"] = math.exp(scale[0]) * math.sqrt(growth)
            return pilot._replace(x=parameters.near(values), sd=parameters.spread)

        modes = modes._replace(pilots=list(map(translated, modes.pilots)))
        sharpen = partial(estimate.sharpen, observations.rows, column, parameters)
        targets: list[Target] = []
        for pilot, share in modes.shares():
            scores = ChartedScores(*chart_around(self, observations, parameters, pilot, share))
            targets.append(sparse_target(scores, observations.rows, normaliser, sharpen, progress))
        return Targets(targets, modes.names, modes.problems)
