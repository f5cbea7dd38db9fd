"""Hyper-parameters: fixed or given a prior, and their unconstrained coordinates."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._errors import InputError
from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import random_key
from bayes_stpca.models.distributions import as_written, bounds
from bayes_stpca.models.specification import Unsaved, decode, encode, source

JEFFREYS = "jeffreys"
# A number (fixed), a NumPyro distribution, None (the default prior), or `JEFFREYS`.
Prior: TypeAlias = Any


def checked(
    name: str, value: Prior, *, low: float = 0.0, high: float = math.inf, closed: bool = False
) -> Prior:
    """A number as a float or a prior in float64; refuses whatever leaves (low, high)."""
    if value is None or isinstance(value, Unsaved):
        return value
    allowed = f"between {low:g} and {high:g}" if high < math.inf else f"above {low:g}"
    if isinstance(value, dist.Distribution):
        if value.shape() != () or value.support.is_discrete:
            raise InputError(f"The prior on {name} must be one continuous scalar distribution.")
        lower, upper = support(value)
        if not (lower >= low and upper <= high):
            raise InputError(
                f"The prior on {name} must keep it {allowed}, and {type(value).__name__} does not."
            )
        description = encode(value)
        return value if "unsaved" in description else decode(description)
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, Real):
        raise InputError(f"{name} must be a number or a NumPyro distribution, not {value!r}.")
    if not (
        low < float(number) < high or (closed and number in (low, high) and math.isfinite(number))
    ):
        raise InputError(f"{name} must be a finite number {allowed}, not {number!r}.")
    return float(number)


def or_log_normal(value: Prior, median: float, spread: float) -> Prior:
    """`value`, or the default prior if none was given."""
    return dist.LogNormal(math.log(median), spread, validate_args=False) if value is None else value


def is_free(value: Prior) -> bool:
    """Whether a hyper-parameter has a prior."""
    return not isinstance(value, float)


def is_improper(value: Prior) -> bool:
    """Whether a hyper-parameter's prior cannot be normalised."""
    return isinstance(value, str | dist.ImproperUniform)


def log_moments(value: Prior) -> tuple[float, float]:
    """About the median and the sd of the log of a positive hyper-parameter."""
    if not is_free(value):
        return math.log(value), 0.0
    parameters = Parameters.of({"value": value})
    ends = parameters.centre + parameters.spread.clip(max=10) * np.array([[-1], [0], [1]])
    low, centre, high = np.log(parameters.values(ends)["value"])
    return float(centre), float(high - low) / 2


def describe(value: Prior) -> str:
    """A fixed value or a prior, to follow the hyper-parameter's name."""
    if not is_free(value):
        return f"= {value:.4g}"
    if type(value) is not dist.LogNormal:
        return f"~ {source(encode(value))}"
    low, high = np.exp(value.loc + 1.645 * value.scale * np.array([-1, 1]))
    return f"~ LogNormal({value.loc:.3g}, {value.scale:.3g}), 90% between {low:.3g} and {high:.3g}"


def draw(hyperparameters: Mapping[str, Prior], rng: np.random.Generator) -> dict[str, float]:
    """One draw of every hyper-parameter from its prior."""
    values = {}
    for name, prior in hyperparameters.items():
        require_proper(name, prior, "Nothing can be drawn")
        if type(prior) is dist.LogNormal:
            values[name] = float(rng.lognormal(prior.loc, prior.scale))
        else:
            values[name] = float(prior.sample(random_key(rng))) if is_free(prior) else prior
    return values


def require_proper(name: str, prior: Prior, consequence: str) -> None:
    """Refuse an improper prior, saying what it rules out."""
    if isinstance(prior, Unsaved):
        prior()
    if is_improper(prior):
        raise InputError(
            f"{consequence}, because the prior on {name} is improper: give it a number or a "
            "proper distribution, or leave it to the default."
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Parameters:
    """A model's hyper-parameters, with the h free ones mapped to the real line.

    Numbers are data and not structure, so that changing one compiles nothing.
    """

    names: tuple[str, ...] = field(metadata={"static": True})  # Of the free ones.
    bounded: tuple[tuple[bool, bool], ...] = field(metadata={"static": True})  # Below, above.
    bounds: Array  # (h, 2)
    centre: Array  # (h,) and the spread: each prior as a Gaussian, which a log-normal one is.
    spread: Array
    others: dict[str, Prior]  # The priors that are not log-normal; None is flat.
    fixed: dict[str, Array]

    @classmethod
    def of(cls, hyperparameters: Mapping[str, Prior]) -> "Parameters":
        """Split resolved hyper-parameters into the free and the fixed."""
        free = {name: prior for name, prior in hyperparameters.items() if is_free(prior)}
        for prior in free.values():
            if isinstance(prior, Unsaved):
                prior()
        limits = np.array([support(prior) for prior in free.values()]).reshape(-1, 2)
        parameters = cls(
            names=tuple(free),
            bounded=tuple((bool(low), bool(high)) for low, high in np.isfinite(limits)),
            bounds=np.where(np.isfinite(limits), limits, 0.0),
            centre=None,
            spread=None,
            others={
                name: None if isinstance(prior, str) else as_written(prior)
                for name, prior in free.items()
                if type(prior) is not dist.LogNormal
            },
            fixed={name: np.float64(v) for name, v in hyperparameters.items() if name not in free},
        )
        moments = np.reshape([parameters._moments(*item) for item in free.items()], (-1, 2))
        return replace(parameters, centre=moments[:, 0], spread=moments[:, 1])

    def __len__(self) -> int:
        return len(self.names)

    def values(
        self, x: Array, xp: Namespace = np, names: Iterable[str] | None = None
    ) -> dict[str, Array]:
        """The hyper-parameters by name, from (..., h) coordinates: all, or at least `names`."""
        wanted = range(len(self)) if names is None else self.index(set(names))
        return self.fixed | {self.names[i]: self._constrain(i, x[..., i], xp) for i in wanted}

    def coordinates(self, values: Mapping[str, Array]) -> np.ndarray:
        """(..., h) coordinates, from values by name."""
        columns = [self.coordinate(name, values[name]) for name in self.names]
        return np.stack(columns, -1) if columns else np.zeros(0)

    def coordinate(self, name: str, value: Array) -> Array:
        """One free hyper-parameter's coordinate. A value out of bounds goes to the nearest edge."""
        i = self.names.index(name)
        below, above = self.bounded[i]
        low, high = self.bounds[i]
        if not (below or above):
            return value
        lower = np.log(np.maximum(value - low, 1e-300)) if below else 0.0
        return lower - (np.log(np.maximum(high - value, 1e-300)) if above else 0.0)

    def index(self, names: Container[str]) -> np.ndarray:
        """The positions of those of `names` that are free."""
        return np.array([i for i, name in enumerate(self.names) if name in names], dtype=int)

    def log_prior(self, x: Array) -> jax.Array:
        """The prior density of (h,) coordinates."""
        normal = np.array([name not in self.others for name in self.names], dtype=bool)
        terms = -0.5 * ((x - self.centre) / self.spread) ** 2
        total = jnp.sum(normal * (terms - jnp.log(self.spread * math.sqrt(2 * math.pi))))
        for name, prior in self.others.items():
            if prior is not None:
                i = self.names.index(name)
                value, slope = jax.jvp(lambda y, i=i: self._constrain(i, y, jnp), (x[i],), (1.0,))
                total += prior.log_prob(value) + jnp.log(slope)
        return total

    def log_density(self, name: str, values: np.ndarray) -> np.ndarray:
        """One free hyper-parameter's prior density of positive values, not of their coordinates."""
        i = self.names.index(name)
        logs = np.log(values)
        if name not in self.others:
            z = (logs - self.centre[i]) / self.spread[i]
            return -0.5 * z**2 - logs - np.log(self.spread[i] * math.sqrt(2 * math.pi))
        if self.others[name] is None:
            return -logs
        low, high = support(self.others[name])
        inside = (values > low) & (values < high)
        return np.where(
            inside, np.asarray(self.others[name].log_prob(values.clip(low, high))), -np.inf
        )

    def rough_log_prior(self, x: np.ndarray) -> np.ndarray:
        """A Gaussian stand-in for `log_prior` on (..., h) NumPy arrays, for finding starts."""
        return -0.5 * np.sum(((x - self.centre) / self.spread) ** 2, axis=-1)

    def near(self, guesses: Mapping[str, float]) -> np.ndarray:
        """A start: the guesses as far as the priors allow, and else the priors' centres."""
        x = self.centre.copy()
        for i in self.index(guesses):
            x[i] = self.coordinate(self.names[i], guesses[self.names[i]])
        return np.clip(x, self.centre - 4 * self.spread, self.centre + 4 * self.spread)

    def drawn(self, name: str, prior: Prior, count: int) -> np.ndarray:
        """The coordinates of draws from a prior, the same each time. None overflows."""
        require_jax()
        values = np.asarray(prior.sample(jax.random.key(0), (count,)), dtype=float)
        return self.coordinate(name, values.clip(-1e300, 1e300))

    def _constrain(self, i: int, x: Array, xp: Namespace) -> Array:
        below, above = self.bounded[i]
        low, high = self.bounds[i]
        if below and above:
            return low + (high - low) * xp.exp(-xp.logaddexp(0, -x))
        if below or above:
            return low + xp.exp(x) if below else high - xp.exp(-x)
        return x

    def _moments(self, name: str, prior: Prior) -> tuple[float, float]:
        if type(prior) is dist.LogNormal:
            return float(prior.loc), float(prior.scale)
        if is_improper(prior):
            return 0.0, 1e3
        low, centre, high = np.quantile(self.drawn(name, prior, 1000), [0.05, 0.5, 0.95])
        return centre, (high - low) / 3.29


def support(prior: Prior) -> tuple[float, float]:
    """The least and the greatest value that a prior allows."""
    return (0.0, math.inf) if isinstance(prior, str) else bounds(prior)
