"""StPCA's prior on the loadings: each column is N(0, K)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.kernels import Kernel, Matern
from bayes_stpca.models.levels import Level, Levels
from bayes_stpca.models.parts import LoadingPrior, Values, Variable
from bayes_stpca.models.priors import Prior, is_free
from bayes_stpca.solvers.choice import solver_for

_MAX_DENSE = 5000  # Features.


@dataclass(frozen=True)
class GaussianLoadings(LoadingPrior):
    """With a kernel for each level. With no components, only smooth noise needs its shape."""

    k: int
    kernel: Kernel | Mapping[str, Kernel]
    levels: Levels
    lends_shape: bool = False

    def kernel_of(self, level: Level) -> Kernel:
        """A level's own."""
        return level.pick(self.kernel) or Matern()

    def variables(self) -> list[Variable]:
        if self.k:
            return self.levels.variables(lambda level: self.kernel_of(level).variables())
        if self.lends_shape:
            return self.levels.variables(lambda level: self.kernel_of(level).shape_variables())
        return []

    def defaults(self, observations: Observations) -> dict[str, object]:
        features = observations.features
        levels = self.levels.seen_in(observations.features)
        kernels = {
            level: self.kernel_of(level).resolve(
                level.sites(features), level.variance(observations)
            )
            for level in levels.each
        }
        kinds = {
            (type(kernel), *((name, is_free(p)) for name, p in kernel.hyperparameters().items()))
            for kernel in kernels.values()
        }
        if len(kinds) > 1:
            raise InputError(
                f"The levels of {levels.dim} need one kind of kernel, with the same parameters "
                "free: give one kernel for all, and mask any level that has a single location."
            )
        return {"kernel": levels.argument(kernels.__getitem__)}

    def arguments(self, values: Mapping[str, Prior]) -> dict[str, object]:
        def replaced(level: Level) -> Kernel:
            return self.kernel_of(level).with_values(self._kernel_values(level, values))

        return {"kernel": self.levels.argument(replaced)}

    def statements(self, features: Features) -> Callable[[Values], Array]:
        def generate(values: Values) -> Array:
            shape = (len(features.sites), self.k)
            loadings = numpyro.sample("white_loadings", dist.Normal().expand(shape).to_event(2))
            loadings = jnp.asarray(loadings)
            for level in self._loaded_levels:
                at = level.positions(features)
                loadings = loadings.at[at].set(self._root(level, features, values) @ loadings[at])
            return loadings

        return generate

    def draw(self, values: Values, features: Features, rng: np.random.Generator) -> np.ndarray:
        loadings = np.zeros((self.k, len(features.sites)))
        for level in self._loaded_levels:
            kernel = self.kernel_of(level)
            at_level = self._kernel_values(level, values)
            sites = level.sites(features)
            loadings[:, level.positions(features)] = solver_for(
                kernel.correlation(at_level, sites.names), sites
            ).draw_sum(
                rng, at_level["signal_variance"], kernel.nugget_at(at_level), (self.k, len(sites))
            )
        return loadings

    def sites(
        self, values: Values, loadings: np.ndarray, features: Features, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        def whiten(level: Level, draw: tuple[Values, Array]) -> Array:
            root = self._root(level, features, draw[0])
            return jax.scipy.linalg.solve_triangular(root, draw[1], lower=True)

        white = np.empty(loadings.shape)
        for level in self._loaded_levels:
            if (count := len(level.sites(features))) > _MAX_DENSE:
                raise InputError(
                    f"The generative model factorises K for each draw, which is too slow for "
                    f"{count:,} features: bin them to at most {_MAX_DENSE:,}, or use simulate(fit)."
                )
            at = level.positions(features)
            # Without a `jit` of its own, JAX would keep the loop's program for ever.
            loop = jax.jit(partial(jax.lax.map, partial(whiten, level)))
            white[:, at] = loop((dict(values), loadings[:, at]))
        return {"white_loadings": white}

    @property
    def _loaded_levels(self) -> list[Level]:
        """Those that have loadings: all, unless there are no components."""
        return self.levels.each if self.k else []

    def _root(self, level: Level, features: Features, values: Values) -> Array:
        """The Cholesky factor of a level's K."""
        kernel = self.kernel_of(level)
        at_level = self._kernel_values(level, values)
        sites = level.sites(features)
        # Without a floor under the nugget, a smooth K has no Cholesky factor.
        floor = (
            10 * len(sites) * jnp.finfo(jnp.result_type(float)).eps * at_level["signal_variance"]
        )
        nugget = jnp.maximum(kernel.nugget_at(at_level), floor)
        return jnp.linalg.cholesky(
            kernel.matrix(at_level, sites, at_level["signal_variance"], nugget)
        )

    def _kernel_values(self, level: Level, values: Values) -> Values:
        return level.own(values, self.kernel_of(level).hyperparameters())
