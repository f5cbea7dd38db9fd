"""The prior on the scores: each column of V is N(0, Ω).

With unequal components the loadings are W₀Σ^½, where Σ is inverse Wishart. The sampler then works
on VΣ^½ with Σ integrated out, a matrix t that no rotation changes, and Σ is drawn afterwards.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special
import xarray as xr

from bayes_stpca._arrays import Array
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.effects import Effects, RowCovariance
from bayes_stpca.models.parts import COMPONENT_PAIRS, Part, Values, Variable
from bayes_stpca.models.priors import Prior

COMPONENT_COVARIANCE = Variable("component_covariance", COMPONENT_PAIRS)  # Σ
_EXTRA_FREEDOM = 2  # Σ has k + 2 degrees of freedom, the fewest for which its mean exists.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScoreDensity:
    """The density of the sampler's scores, in the chart's basis."""

    to_rows: Array  # (n, r), from that basis to the contrasts; None where only lengths matter.
    covariance: RowCovariance | None
    size: Array  # n
    constant: Array
    unequal: bool = field(metadata={"static": True})

    def __call__(self, scores: jax.Array, values: Values) -> tuple[jax.Array, jax.Array]:
        """The log density of (m, k) scores, and VᵀV.

        With Q = VᵀΩ⁻¹V, it is a constant − (k/2)·log|Ω| − ½ tr Q. With unequal components the last
        term is −½ (n + k + 2)·log|I + Q|.
        """
        rows = scores if self.to_rows is None else self.to_rows @ scores
        k = scores.shape[1]
        gram = rows.T @ rows
        white = gram
        total = self.constant
        if self.covariance is not None:
            matrix, scale = self.covariance.inner(values, jnp)
            root = jnp.linalg.cholesky(matrix)
            inside = self.covariance.basis.T @ rows
            solved = jax.scipy.linalg.solve_triangular(root, inside, lower=True)
            white = scale * (gram - inside.T @ inside + solved.T @ solved)
            total += k * (self.size / 2 * jnp.log(scale) - jnp.log(jnp.diag(root)).sum())
        if not self.unequal:
            return total - jnp.trace(white) / 2, gram
        pivots = jnp.diag(jnp.linalg.cholesky(np.eye(k) + white))
        return total - (self.size + k + _EXTRA_FREEDOM) * jnp.log(pivots).sum(), gram


@dataclass(frozen=True)
class ScorePrior(Part):
    """The prior on the scores, with its design."""

    k: int
    effects: Effects
    unequal: bool = False

    @property
    def is_exchangeable(self) -> bool:
        """Whether every rotation of the rows has the same density."""
        return not self.effects.names

    def variables(self) -> list[Variable]:
        variables = self.effects.variables()
        return [*variables, COMPONENT_COVARIANCE] if self.unequal else variables

    def defaults(self, observations: Observations) -> dict[str, object]:
        return self.effects.defaults(observations)

    def arguments(self, values: Mapping[str, Prior]) -> dict[str, object]:
        return self.effects.arguments(values)

    def statements(self, observations: Observations) -> Callable[[Values], tuple[Array, Array]]:
        """The NumPyro code that generates the (n, k) scores, and Σ^½ or None."""
        n = observations.design.size
        k = self.k
        covariance = self.effects.covariance(observations.data, observations.design.to_rows)

        def generate(values: Values) -> tuple[Array, Array]:
            prior = dist.Normal().expand([n, k]).to_event(2)
            if covariance is not None:
                prior = dist.MatrixNormal(
                    jnp.zeros((n, k)), covariance.root(values, jnp), jnp.eye(k)
                )
            scores = numpyro.sample("scores", prior)
            if not self.unequal:
                return scores, None
            wishart = dist.InverseWishart(k + _EXTRA_FREEDOM, scale_matrix=jnp.eye(k))
            return scores, jnp.linalg.cholesky(numpyro.sample(COMPONENT_COVARIANCE.name, wishart))

        return generate

    def draw(self, values: Values, data: xr.DataArray, rng: np.random.Generator) -> np.ndarray:
        """(N, k) scores for samples with the coordinates of `data`."""
        white = rng.standard_normal((len(data), self.k))
        covariance = self.effects.covariance(data)
        return white if covariance is None else covariance.root(values) @ white

    def mix(self, loadings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(k, d) loadings from their own prior, with the sizes that a draw of Σ gives them."""
        if not self.unequal:
            return loadings
        white = rng.standard_normal((self.k + _EXTRA_FREEDOM, self.k))
        return _power(white.T @ white, -0.5) @ loadings

    def tail_freedom(self, n: int) -> int | None:
        """The degrees of freedom of Σ given n rows of scores; None if their tails are normal."""
        return n + self.k + _EXTRA_FREEDOM if self.unequal else None

    def rough_log_prior(self, norms: np.ndarray, n: int) -> np.ndarray:
        """Of the logs of VᵀV's (..., k) eigenvalues, for a pilot. It leaves the effects out."""
        freedom = self.tail_freedom(n)
        return (n * np.log(norms) - (freedom * np.log1p(norms) if freedom else norms)).sum(-1) / 2

    def density(self, observations: Observations, to_rows: np.ndarray | None) -> ScoreDensity:
        """For scores in a basis that (n, n) `to_rows` takes to the contrasts."""
        n = observations.design.size
        k = self.k
        freedom = self.k + _EXTRA_FREEDOM
        constant = -n * k / 2 * math.log(math.pi if self.unequal else 2 * math.pi)
        if self.unequal:
            constant += scipy.special.multigammaln((freedom + n) / 2, k)
            constant -= scipy.special.multigammaln(freedom / 2, k)
        if to_rows is not None:
            constant += k * np.linalg.slogdet(to_rows)[1]
        covariance = self.effects.covariance(observations.data, observations.design.to_rows)
        return ScoreDensity(to_rows, covariance, np.float64(n), np.float64(constant), self.unequal)

    def completion(self, observations: Observations) -> "Completion":
        """For the draws of one fit."""
        return Completion(self, observations)

    def sampled(self, draws: Draws) -> Draws:
        """Undo `Completion.unmix`."""
        if not self.unequal:
            return draws
        covariance = draws.variables[COMPONENT_COVARIANCE.name]
        loadings = _power(covariance, -0.5) @ draws.loadings
        return draws._replace(scores=draws.scores @ _power(covariance, 0.5), loadings=loadings)


class Completion:
    """Draws what the sampler integrated out of the scores, or with no `rng` gives its mean."""

    def __init__(self, prior: ScorePrior, observations: Observations) -> None:
        self._prior = prior
        self._design = observations.design
        data = observations.data
        self._free = self._design.columns / np.linalg.norm(self._design.columns, axis=0)
        self._of_rows = prior.effects.covariance(data, self._design.to_rows)
        self._of_samples = prior.effects.covariance(data)

    def unmix(self, draws: Draws, rng: np.random.Generator | None) -> Draws:
        """V and W with their variables, from the sampler's (B, n, k) U = VΣ^½ and (B, k, d) W₀.

        Given U, Σ is inverse Wishart with n + k + 2 degrees of freedom and the scale I + UᵀΩ⁻¹U.
        """
        count, n, k = draws.scores.shape
        variables = {**draws.variables, **self._prior.effects.shares(draws.values, count)}
        if not self._prior.unequal or COMPONENT_COVARIANCE.name in variables:
            return draws._replace(variables=variables)
        solved = _solve_each(self._of_rows, draws.values, draws.scores)
        scale = np.eye(k) + draws.scores.mT @ solved
        freedom = n + k + _EXTRA_FREEDOM
        covariance = scale / (freedom - k - 1)
        if rng is not None:
            white = rng.standard_normal((count, freedom, k))
            root = np.linalg.cholesky(scale)
            covariance = root @ np.linalg.solve(white.mT @ white, root.mT)
        return draws._replace(
            scores=draws.scores @ _power(covariance, -0.5),
            loadings=_power(covariance, 0.5) @ draws.loadings,
            variables=variables | {COMPONENT_COVARIANCE.name: covariance},
        )

    def by_sample(
        self, rows: np.ndarray, values: Values, rng: np.random.Generator | None
    ) -> np.ndarray:
        """(B, N, k) scores from their contrasts.

        The data say nothing of their part along the design's columns, which offsets the mean.
        """
        scores = self._design.to_samples(rows)
        free = self._free
        shape = (len(rows), free.shape[1], rows.shape[-1])
        along = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        if self._of_samples is not None:
            solved = _solve_each(
                self._of_samples, values, np.broadcast_to(free, (len(rows), *free.shape))
            )
            covariance = np.linalg.inv(free.T @ solved)
            along = np.linalg.cholesky(covariance) @ along - covariance @ (solved.mT @ scores)
        return scores + free @ along


def _solve_each(covariance: RowCovariance | None, values: Values, rows: np.ndarray) -> np.ndarray:
    if covariance is None:
        return rows
    each = {name: np.broadcast_to(value, len(rows)) for name, value in values.items()}
    return np.array(
        [covariance.solve({k: v[i] for k, v in each.items()}, one) for i, one in enumerate(rows)]
    )


def _power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    """The symmetric power, which turns with the components as the matrix does."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * values[..., None, :] ** exponent @ vectors.mT
