"""What every kernel has, and the one with no correlation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import scipy.spatial

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.data.features import Sites
from bayes_stpca.models.parts import Values, Variable
from bayes_stpca.models.priors import Prior, checked, or_log_normal
from bayes_stpca.models.specification import Specification
from bayes_stpca.solvers.base import Correlation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Kernel(Specification):
    """The base of all kernels. A subclass says what its shape is, and how that gives R."""

    signal_variance: Prior = None

    def __post_init__(self) -> None:
        self._check("signal_variance")

    def _check(self, name: str, **limits: Prior) -> None:
        value = getattr(self, name)
        if isinstance(value, Mapping) and name in ("length", "taper"):
            value = {key: checked(f"{name}[{key}]", item) for key, item in value.items()}
        else:
            value = checked(name, value, **limits)
        object.__setattr__(self, name, value)

    def resolve(self, sites: Sites, variance: float) -> "Kernel":
        """This kernel with every default prior filled in."""
        return self._replace(signal_variance=or_log_normal(self.signal_variance, variance / 3, 1.5))

    def hyperparameters(self) -> dict[str, Prior]:
        """Flat, so that a length by dimension is `length[dimension]`."""
        return {"signal_variance": self.signal_variance} | self.shape_parameters()

    def shape_parameters(self) -> dict[str, Prior]:
        """The hyper-parameters that R depends on."""
        return {}

    def variables(self) -> list[Variable]:
        """The hyper-parameters, as the posterior holds them."""
        shape = self.shape_parameters()
        others = (item for item in self.hyperparameters().items() if item[0] not in shape)
        return [Variable.scalar(*item) for item in others] + self.shape_variables()

    def shape_variables(self) -> list[Variable]:
        """Those that R depends on."""
        return [Variable.scalar(*item) for item in self.shape_parameters().items()]

    def matrix(self, values: Values, sites: Sites, smooth: Array, white: Array) -> Array:
        """smooth·R + white·I, dense and in JAX."""
        correlation = self.correlation(values, sites.names, jnp)
        identity = jnp.eye(len(sites))
        return smooth * (correlation.matrix(sites) if correlation else identity) + white * identity

    def length_names(self) -> list[str]:
        """The shape parameters that act as lengths, and that a pilot scans together."""
        return []

    def nugget_at(self, values: Values) -> Array:
        """The nugget, given the hyper-parameters."""
        return 0.0

    @property
    def nugget_ratio(self) -> float:
        """The nugget over the signal variance, where that ratio is fixed."""
        return 0.0

    def scaled_to(self, signal_variance: Prior) -> "Kernel":
        """This kernel with another signal variance, and the nugget in the same ratio to it."""
        return self._replace(signal_variance=signal_variance)

    def with_values(self, values: Values) -> "Kernel":
        """This kernel with some flat hyper-parameters replaced."""
        return self._replace(**{k: v for k, v in values.items() if k in self.hyperparameters()})

    def correlation(
        self, values: Values, names: tuple[str, ...], xp: Namespace = np
    ) -> Correlation | None:
        """R at the shape in `values`, for locations with these coordinates; None is I."""
        return None


class Independent(Kernel):
    """No correlation between features, which makes StPCA probabilistic PCA.

    Parameters
    ----------
    signal_variance
        The variance of a loading: a number, a NumPyro distribution, or nothing for a default prior.

    Raises
    ------
    InputError
        If a value is not positive, or is neither a number nor a distribution.

    Examples
    --------
    >>> import numpyro.distributions as dist, bayes_stpca as bs
    >>> model = bs.StPCA(2, bs.kernels.Independent(signal_variance=dist.LogNormal(0.0, 1.0)))
    """


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Correlated(Kernel):
    """A kernel that has a correlation matrix R, and so a nugget."""

    nugget: Prior = None
    # SpStPCA needs K = signal_variance · K₀, and so has a ratio in place of the nugget.
    _nugget_ratio: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("nugget", closed=True)
        if self._nugget_ratio is not None and isinstance(self.signal_variance, float):
            object.__setattr__(self, "nugget", self._nugget_ratio * self.signal_variance)
            object.__setattr__(self, "_nugget_ratio", None)

    @property
    def nugget_ratio(self) -> float:
        if self._nugget_ratio is None:
            return self.nugget / self.signal_variance  # type: ignore[operator]
        return self._nugget_ratio

    def scaled_to(self, signal_variance: Prior) -> Kernel:
        return self._replace(
            signal_variance=signal_variance, nugget=None, _nugget_ratio=self.nugget_ratio
        )

    def resolve(self, sites: Sites, variance: float) -> Kernel:
        kernel = super().resolve(sites, variance)
        if self._nugget_ratio is not None:
            return kernel
        # Wide, because it collapses to almost nothing on smooth traces.
        return kernel._replace(nugget=or_log_normal(self.nugget, variance * 5e-5, 4.0))

    def hyperparameters(self) -> dict[str, Prior]:
        nugget = {"nugget": self.nugget} if self._nugget_ratio is None else {}
        return {"signal_variance": self.signal_variance} | nugget | self.shape_parameters()

    def nugget_at(self, values: Values) -> Array:
        if self._nugget_ratio is None:
            return values["nugget"]
        return self._nugget_ratio * values["signal_variance"]


def or_default_length(value: Prior, points: np.ndarray) -> Array:
    """A prior that puts the spacing and the extent of the points within two of its sds."""
    if value is not None:
        return value
    distinct = np.unique(points, axis=0)
    if len(distinct) < 2:
        return 1.0  # It has no effect.
    spacing = np.median(scipy.spatial.KDTree(distinct).query(distinct, k=2)[0][:, 1])
    extent = np.linalg.norm(np.ptp(distinct, axis=0))
    return or_log_normal(None, math.sqrt(spacing * extent), 0.3 + math.log(extent / spacing) / 4)
