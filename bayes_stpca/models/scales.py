"""How the noise differs between samples: it is D^½E, and each part here is one kind of D.

The pilot settles on scales D₀, and the contrasts are whitened by them. Scales that are known need
nothing more. Scales that are sampled enter the density only through the weights w = D₀/D, near one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.linalg

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.data.design import Design
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.parts import Part, Values, Variable

NOISE_SCALE = Variable("noise_scale", ("sample",))
_SPREADS = np.linspace(-4, 4, 81)  # The pilot's tries, in prior sds.
_PCA_ROUNDS = 15


class Whitening(NamedTuple):
    """The noise scales D₀ that a pilot settled on."""

    design: Design
    scales: np.ndarray  # (N,)
    root: np.ndarray  # (n, n) Cholesky factor of H D₀ Hᵀ.
    values: Values  # The hyper-parameters that go with them.
    log_prior: float  # Of the scales, with their volume; up to a constant.
    sd: float = 0.0  # About that of a log scale, in the posterior.

    @classmethod
    def of(
        cls, design: Design, scales: np.ndarray, values: Values | None = None, log_prior: float = 0
    ) -> "Whitening":
        """For these scales."""
        root = np.linalg.cholesky(design.to_rows(design.to_rows(np.diag(scales)).T))
        return cls(design, scales, root, values or {}, log_prior)

    @property
    def logdet(self) -> float:
        """log|H D₀ Hᵀ|."""
        return 2 * float(np.log(np.diag(self.root)).sum())

    def whiten(self, rows: np.ndarray) -> np.ndarray:
        """(n, m) contrasts, with noise that is independent between rows if D = D₀."""
        return scipy.linalg.solve_triangular(self.root, rows, lower=True)

    def lift(self, white: np.ndarray) -> np.ndarray:
        """Whitened (n, m) rows as (N, m) standardised samples. It keeps lengths and angles."""
        rows = scipy.linalg.solve_triangular(self.root, white, lower=True, trans="T")
        return np.sqrt(self.scales)[:, None] * self.design.to_samples(rows)


class Weighted(NamedTuple):
    """What the likelihood needs of the noise's precision P between rows."""

    scores: Array  # (..., m, k) PV.
    weights: Array  # (..., N) w, or a single one.
    removed: Array  # (..., r, p) E. tr PG is Σ w·(G's diagonal by sample) − tr EᵀGE.
    logdet: Array  # (...) log|HDHᵀ|.


class ScaleChart(NamedTuple):
    """Coordinates for log-normal scales, which are nearly standard normal at any spread.

    They standardise the log scales' conditional posterior, so they are centred where the data
    decide and non-centred where the prior does. The first is the scales' common level, which trades
    against the noise variance.
    """

    lift: Array  # (N, r) F, from the chart's basis to standardised samples.
    free: Array  # (N, p) an orthonormal basis of the design's columns, which F avoids.
    pilot: Array  # (N,) log D₀.
    estimates: Array  # (N,) the same, before the prior shrank them.
    information: Array  # That the data hold on a log scale.

    def log_scales(self, z: Array, values: Values, xp: Namespace = np) -> Array:
        """(..., N) log D = v·I·estimates + √v·z, with the information I and v = 1 / (ς⁻² + I)."""
        variance = self._variance(values, xp)
        return variance * self.information * self.estimates + xp.sqrt(variance) * _reflect(z)

    def locate(self, scales: np.ndarray, values: Values) -> np.ndarray:
        """The (B, N) coordinates of scales."""
        offsets = np.log(scales) - self.log_scales(np.zeros(len(self.pilot)), values)
        return _reflect(offsets / np.sqrt(self._variance(values, np)))

    def log_prior(self, log_scales: Array, values: Values) -> Array:
        """The prior density of one point's coordinates."""
        spread = values["noise_spread"]
        constant = jnp.log(self._variance(values, jnp)[0] / (2 * math.pi * spread**2))
        return 0.5 * jnp.sum(constant - (log_scales / spread) ** 2)

    def weighted(self, scores: Array, log_scales: Array, xp: Namespace = np) -> Weighted:
        """P = Fᵀ(W − WA(AᵀWA)⁻¹AᵀW)F, applied to (..., r, k) scores."""
        log_weights = self.pilot - log_scales
        weights = xp.exp(log_weights)
        lifted = self.lift @ scores
        tilted = weights[..., None] * self.free
        root = xp.linalg.cholesky(self.free.T @ tilted)
        removed = tilted @ xp.linalg.inv(root).mT
        product = weights[..., None] * lifted - removed @ (removed.mT @ lifted)
        both = self.lift.T @ xp.concatenate([product, removed], -1)
        logdet = 2 * xp.log(xp.diagonal(root, axis1=-2, axis2=-1)).sum(-1) - log_weights.sum(-1)
        k = scores.shape[-1]
        return Weighted(both[..., :k], weights, both[..., k:], logdet)

    def _variance(self, values: Values, xp: Namespace) -> Array:
        return 1 / (xp.asarray(values["noise_spread"])[..., None] ** -2 + self.information)


class Scales(Part):
    """D = I: each sample is as noisy as the next. A subclass with another D has `NOISE_SCALE`."""

    def statements(self, values: Values, count: int) -> Array | None:
        """The NumPyro code that generates D's diagonal; None for ones."""
        return None

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        """D's diagonal, from the same prior."""
        return np.ones(count)

    def starts(self, design: Design, rows: np.ndarray, k: int) -> list[Whitening | None]:
        """Where a pilot should begin, the likeliest first."""
        return [None]

    def refitted(
        self, whitening: Whitening, squares: np.ndarray, freedom: np.ndarray
    ) -> Whitening | None:
        """From each sample's standardised sum of squared residuals, and its degrees of freedom.

        None if the scales are known.
        """
        return None

    def chart(self, whitening: Whitening, basis: np.ndarray, d: int) -> ScaleChart | None:
        """The sampler's coordinates for the scales; None if they are known."""
        return None

    def new_spread(self, values: Values) -> Array:
        """The prior sd of a new sample's log scale."""
        return 0.0


@dataclass(frozen=True)
class LogNormalScales(Scales):
    """Each sample's log scale is N(0, spread²), so that a noisy sample counts for less."""

    spread: priors.Prior

    def variables(self) -> list[Variable]:
        return [Variable.scalar("noise_spread", self.spread), NOISE_SCALE]

    def defaults(self, observations: Observations) -> dict[str, object]:
        return {"noise_spread": priors.or_log_normal(self.spread, math.exp(-0.7), 1.0)}

    def statements(self, values: Values, count: int) -> Array:
        prior = dist.LogNormal(0.0, values["noise_spread"])
        return numpyro.sample(NOISE_SCALE.name, prior.expand([count]).to_event(1))

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.lognormal(0.0, values["noise_spread"], count)

    def starts(self, design: Design, rows: np.ndarray, k: int) -> list[Whitening | None]:
        """By weighted PCA. An odd sample can take a large scale, or a component of its own."""
        equal = Whitening.of(design, np.ones(len(design.data)))
        first, second = (
            self._by_pca(start, rows, k) for start in (self._by_pca(equal, rows, 0), equal)
        )
        return [first] if are_alike(first, second) else [first, second]

    def refitted(self, whitening: Whitening, squares: np.ndarray, freedom: np.ndarray) -> Whitening:
        """By empirical Bayes: log scale i is measured as ℓᵢ with the variance 2 / freedomᵢ.

        The spread ς that makes the ℓᵢ likeliest is taken from a grid, and each ℓᵢ is then shrunk
        towards their common level by ς² / (ς² + 2 / freedomᵢ).
        """
        # A sample that has a component to itself leaves no residual, and says nothing of its scale.
        information = freedom.clip(1e-6) / 2
        logs = np.log(
            whitening.scales
            * (squares / freedom.clip(1e-6)).clip(1e-6 * squares.mean() / freedom.mean())
        )
        centre, sd = priors.log_moments(self.spread)
        spreads = np.exp(centre + sd * _SPREADS)[:, None]
        totals = spreads**2 + 1 / information
        offsets = logs - (logs / totals).sum(1, keepdims=True) / (1 / totals).sum(1, keepdims=True)
        best = np.argmax(-(np.log(totals) + offsets**2 / totals).sum(1) - _SPREADS**2)
        spread = spreads[best, 0]
        shrunk = offsets[best] * spread**2 / totals[best]
        log_prior = -0.5 * np.sum((shrunk / spread) ** 2 + np.log1p(spread**2 * information))
        if sd:  # The spread has a prior.
            log_prior -= 0.5 * _SPREADS[best] ** 2
        fitted = Whitening.of(whitening.design, np.exp(shrunk), {"noise_spread": spread}, log_prior)
        return fitted._replace(sd=float(1 + information.mean()) ** -0.5)

    def chart(self, whitening: Whitening, basis: np.ndarray, d: int) -> ScaleChart:
        free = np.linalg.qr(whitening.design.columns / np.sqrt(whitening.scales)[:, None])[0]
        logs = np.log(whitening.scales)
        information = np.float64(d / 2)
        shrinkage = 1 / (1 + whitening.values["noise_spread"] ** -2 / information)
        return ScaleChart(whitening.lift(basis), free, logs, logs / shrinkage, information)

    def new_spread(self, values: Values) -> Array:
        return values["noise_spread"]

    def _by_pca(self, whitening: Whitening, rows: np.ndarray, k: int) -> Whitening:
        gram = rows @ rows.T
        d = rows.shape[1]
        for _ in range(_PCA_ROUNDS):
            variances, axes = np.linalg.eigh(whitening.whiten(whitening.whiten(gram).T))
            left = slice(len(rows) - k)
            lifted = whitening.lift(axes[:, left]) ** 2
            whitening = self.refitted(
                whitening, lifted @ variances[left].clip(0), d * lifted.sum(1)
            )
        return whitening


def are_alike(first: Whitening, second: Whitening) -> bool:
    """Whether two sets of scales belong to one mode."""
    return bool(np.abs(np.log(first.scales / second.scales)).max() < 0.5)


def _reflect(z: Array) -> Array:
    """The reflection that swaps the first axis with the direction of equal entries."""
    count = z.shape[-1]
    normal = np.eye(count)[0] - count**-0.5
    return z - (z @ normal)[..., None] * (2 * normal / (normal @ normal))
