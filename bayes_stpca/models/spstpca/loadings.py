"""SpStPCA's prior on the loadings: each column is ∝ N(0, K)·exp(−‖w‖₁/b)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import numpyro

from bayes_stpca._arrays import Array
from bayes_stpca._runtime import random_key
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.parts import LoadingPrior, Values, Variable
from bayes_stpca.models.spstpca.normaliser import normaliser_for
from bayes_stpca.models.spstpca.prior import SparseNormal, draw_columns
from bayes_stpca.models.stpca.model import StPCA


@dataclass(frozen=True)
class SparseLoadings(LoadingPrior):
    """The prior of `dense`, times the L1 term. The kernel's shape must be fixed."""

    dense: StPCA
    l1_scale: priors.Prior

    rotates: ClassVar[bool] = False

    def variables(self) -> list[Variable]:
        variables = self.dense.loading_prior.variables()
        if not self.dense.n_components:
            return variables
        return [*variables, Variable.scalar("l1_scale", self.l1_scale)]

    def defaults(self, observations: Observations) -> dict[str, object]:
        if not self.dense.n_components:
            return {}
        scale = priors.or_log_normal(self.l1_scale, math.sqrt(observations.variance / 3), 1.5)
        return {"l1_scale": scale}

    def arguments(self, values: Mapping[str, priors.Prior]) -> dict[str, object]:
        scale = {"l1_scale": values.get("l1_scale", self.l1_scale)}
        return self.dense.loading_prior.arguments(values) | scale

    def statements(self, features: Features) -> Callable[[Values], Array]:
        k = self.dense.n_components
        if not k:
            return self.dense.loading_prior.statements(features)
        normaliser = normaliser_for(self.dense.kernel, features.sites).reaching(self.log_t(4.5))

        def generate(values: Values) -> Array:
            variances = values["signal_variance"], values["l1_scale"]
            prior = SparseNormal(normaliser.column, normaliser.curve, *variances)
            return numpyro.sample("columns", prior.expand([k]).to_event(1)).T

        return generate

    def draw(self, values: Values, features: Features, rng: np.random.Generator) -> np.ndarray:
        k = self.dense.n_components
        if not k:
            return np.zeros((0, len(features.sites)))
        column = normaliser_for(self.dense.kernel, features.sites).column
        sd = np.sqrt(values["signal_variance"])
        return sd * np.asarray(draw_columns(column, sd / values["l1_scale"], random_key(rng), k))

    def sites(
        self, values: Values, loadings: np.ndarray, features: Features, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        return {"columns": loadings.mT} if self.dense.n_components else {"white_loadings": loadings}

    def log_t(self, sds: float) -> float:
        """log(√a/b) at this many prior sds above its centre."""
        signal, scale = map(priors.log_moments, (self.dense.kernel.signal_variance, self.l1_scale))
        return signal[0] / 2 - scale[0] + sds * math.hypot(signal[1] / 2, scale[1])
