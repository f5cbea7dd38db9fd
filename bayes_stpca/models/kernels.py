"""Kernels: K = signal_variance · R(shape) + nugget · I.

Each hyper-parameter takes a number (fixed), a NumPyro distribution (its prior), or nothing (a
default prior scaled to the data).
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, reduce
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._errors import InputError, require_choice
from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import compiled
from bayes_stpca.data.features import Sites
from bayes_stpca.models.parts import Values, Variable, flat_name
from bayes_stpca.models.priors import Prior, checked, is_free, or_log_normal
from bayes_stpca.models.specification import Specification, Unsaved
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
class _Correlated(Kernel):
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Stationary(_Correlated):
    length: Prior | Mapping[str, Prior] = None
    taper: float | Mapping[str, float] | None = None

    _always_product: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("length")
        self._check("taper")
        tapers = self.taper.values() if isinstance(self.taper, Mapping) else [self.taper]
        if self.taper is not None and any(map(is_free, tapers)):
            raise InputError("taper is a fixed distance, or one for each dimension, not a prior.")

    def _profile(self, distance: Array, values: Values, xp: Namespace) -> Array:
        """The correlation at a distance measured in lengths."""
        raise NotImplementedError

    def _state_size(self) -> int | None:
        """The size of the process's Markov state, if it has one."""
        return None

    def resolve(self, sites: Sites, variance: float) -> Kernel:
        spread = [name for name, x in zip(sites.names, sites.points.T, strict=True) if np.ptp(x)]
        if not spread and self.length is None and self.nugget is None:
            return Independent(signal_variance=self.signal_variance).resolve(sites, variance)
        length = _by_name("length", self.length, sites)
        if length is None and len(sites.names) > 1 and not sites.scattered:
            length = {}
        if isinstance(length, Mapping):
            length = {
                name: or_default_length(length.get(name), column[:, None])
                for name, column in zip(sites.names, sites.points.T, strict=True)
            }
        else:
            length = or_default_length(length, sites.points)
        kernel = super().resolve(sites, variance)
        return kernel._replace(length=length, taper=_by_name("taper", self.taper, sites))

    def shape_parameters(self) -> dict[str, Prior]:
        if isinstance(self.length, Mapping):
            return {flat_name("length", name): value for name, value in self.length.items()}
        return {"length": self.length}

    def shape_variables(self) -> list[Variable]:
        if not isinstance(self.length, Mapping):
            return super().shape_variables()
        lengths = {name: Variable.scalar("length", p) for name, p in self.length.items()}
        return [Variable.along("dimension", lengths), *super().shape_variables()[len(lengths) :]]

    def length_names(self) -> list[str]:
        return list(_Stationary.shape_parameters(self))

    def with_values(self, values: Values) -> Kernel:
        if not isinstance(self.length, Mapping):
            return super().with_values(values)
        length = {
            name: values.get(flat_name("length", name), old) for name, old in self.length.items()
        }
        rest = {name: value for name, value in values.items() if name not in self.length_names()}
        return super().with_values(rest)._replace(length=length)

    def correlation(
        self, values: Values, names: tuple[str, ...], xp: Namespace = np
    ) -> Correlation | None:
        if not names:
            return None
        by_axis = isinstance(self.length, Mapping)
        lengths = [values[flat_name("length", name) if by_axis else "length"] for name in names]
        taper = self.taper if isinstance(self.taper, Mapping) else dict.fromkeys(names, self.taper)
        supports = [taper.get(name) for name in names]
        separable = by_axis or self._always_product or len(lengths) == 1

        def tapering(axis: int, offsets: Array) -> Array:
            return 1.0 if supports[axis] is None else _compact(offsets / supports[axis], xp)

        def along(axis: int, offsets: Array) -> Array:
            return self._profile(offsets / lengths[axis], values, xp) * tapering(axis, offsets)

        def between(a: Array, b: Array) -> Array:
            offsets = [xp.abs(a[:, None, i] - b[None, :, i]) for i in range(len(lengths))]
            if separable:
                return reduce(xp.multiply, [along(*item) for item in enumerate(offsets)])
            radial = self._profile(reduce(xp.hypot, offsets) / lengths[0], values, xp)
            return reduce(xp.multiply, [tapering(*item) for item in enumerate(offsets)], radial)

        size = None if any(supports) else self._state_size()
        localised = self._always_product or any(supports)
        return Correlation(
            between, along, separable, localised, (size, tuple(lengths)) if size else None
        )


class SquaredExponential(_Stationary):
    """The very smooth correlation exp(−r²/2ℓ²), at the distance r.

    Parameters
    ----------
    signal_variance
        The variance of a loading's smooth part. Like every hyper-parameter it takes a number, a
        NumPyro distribution, or nothing for a default prior.
    nugget
        The variance of a loading's white part.
    length
        ℓ, in the coordinates' units. One value is a radial length, and a mapping by dimension gives
        a product over dimensions.
    taper
        A distance along each axis beyond which the correlation is zero.

    Raises
    ------
    InputError
        If a value is not positive, or is neither a number nor a distribution.

    Examples
    --------
    >>> import numpyro.distributions as dist, bayes_stpca as bs
    >>> model = bs.StPCA(2, bs.kernels.SquaredExponential(length=dist.LogNormal(1.0, 0.5)))
    """

    _always_product = True

    def _profile(self, distance: Array, values: Values, xp: Namespace) -> Array:
        return xp.exp(-0.5 * distance**2)


@dataclass(frozen=True, eq=False, repr=False)
class Matern(_Stationary):
    """The Matérn kernel with `nu` 0.5, 1.5 or 2.5; at 1.5, (1 + √3r/ℓ)·exp(−√3r/ℓ).

    Parameters
    ----------
    nu
        The smoothness. The loadings are rough at 0.5, and have two derivatives at 2.5.
    signal_variance, nugget, length, taper
        As for `SquaredExponential`.

    Raises
    ------
    InputError
        If a value is not positive, or is neither a number nor a distribution.

    Examples
    --------
    >>> import numpyro.distributions as dist, bayes_stpca as bs
    >>> model = bs.StPCA(2, bs.kernels.Matern(nu=2.5, length={"time": dist.LogNormal(3.0, 1.0)}))
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("nu", self.nu, (0.5, 1.5, 2.5))

    def _profile(self, distance: Array, values: Values, xp: Namespace) -> Array:
        z = math.sqrt(2 * self.nu) * distance
        if self.nu == 0.5:
            return xp.exp(-z)
        return (1 + z if self.nu == 1.5 else 1 + z + z**2 / 3) * xp.exp(-z)

    def _state_size(self) -> int:
        return int(self.nu + 0.5)


class MelkumyanRamos(_Stationary):
    """A smooth kernel that is zero beyond `length`.

    It is always a product over dimensions, as its radial form is not positive semi-definite.

    Parameters
    ----------
    signal_variance, nugget, length, taper
        As for `SquaredExponential`.

    Raises
    ------
    InputError
        If a value is not positive, or is neither a number nor a distribution.

    Examples
    --------
    >>> import numpyro.distributions as dist, bayes_stpca as bs
    >>> model = bs.StPCA(2, bs.kernels.MelkumyanRamos(length=dist.LogNormal(2.0, 0.5)))
    """

    _always_product = True

    def _profile(self, distance: Array, values: Values, xp: Namespace) -> Array:
        return _compact(distance, xp)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RationalQuadratic(_Stationary):
    """The correlation (1 + r²/2αℓ²)^−α at the distance r, which blends many lengths.

    Parameters
    ----------
    alpha
        α. As it grows, the kernel tends to the squared exponential.
    signal_variance, nugget, length, taper
        As for `SquaredExponential`.

    Raises
    ------
    InputError
        If a value is not positive, or is neither a number nor a distribution.

    Examples
    --------
    >>> import numpyro.distributions as dist, bayes_stpca as bs
    >>> model = bs.StPCA(2, bs.kernels.RationalQuadratic(alpha=dist.LogNormal(0.0, 1.0)))
    """

    alpha: Prior = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("alpha")

    def resolve(self, sites: Sites, variance: float) -> Kernel:
        kernel = super().resolve(sites, variance)
        if isinstance(kernel, Independent):
            return kernel
        return kernel._replace(alpha=or_log_normal(self.alpha, 2.0, 1.2))

    def shape_parameters(self) -> dict[str, Prior]:
        return super().shape_parameters() | {"alpha": self.alpha}

    def _profile(self, distance: Array, values: Values, xp: Namespace) -> Array:
        return xp.exp(-values["alpha"] * xp.log1p(distance**2 / (2 * values["alpha"])))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Custom(_Correlated):
    """A correlation of your own.

    Parameters
    ----------
    function
        `function(t1, t2, **parameters)`, written in JAX, of two locations that each have the shape
        (q,).
    signal_variance, nugget
        As for `SquaredExponential`.
    **parameters
        A number or a prior for each of the function's keyword parameters. One that is left out
        keeps the function's own default; if it has none, it gets the default prior of a length.

    Raises
    ------
    InputError
        If the function lacks a parameter that is given, or a value is not valid.

    Examples
    --------
    >>> import jax.numpy as jnp, bayes_stpca as bs
    >>> def exponential(t1, t2, length):
    ...     return jnp.exp(-jnp.abs(t1 - t2).sum() / length)
    >>> model = bs.StPCA(2, bs.kernels.Custom(exponential, length=3.0))
    """

    _: KW_ONLY
    function: Callable[..., Array]
    parameters: Mapping[str, Prior]

    def __init__(
        self,
        function: Callable[..., Array],
        *,
        signal_variance: Prior = None,
        nugget: Prior = None,
        **parameters: Prior,
    ) -> None:
        super().__init__(
            signal_variance=signal_variance,
            nugget=nugget,
            _nugget_ratio=parameters.pop("_nugget_ratio", None),
        )
        if not callable(function):
            raise InputError(f"Custom needs a function of two locations, not {function!r}.")
        parameters = {k: checked(k, v, low=-math.inf) for k, v in parameters.items()}
        if not isinstance(function, Unsaved):
            parameters = dict.fromkeys(_required(function, parameters)) | parameters
        object.__setattr__(self, "function", function)
        object.__setattr__(self, "parameters", parameters)

    def __getattr__(self, name: str) -> Array:
        if name in vars(self).get("parameters", ()):
            return self.parameters[name]
        raise AttributeError(name)

    def settings(self) -> dict[str, Prior]:
        settings = super().settings()
        return {"function": settings.pop("function"), **settings.pop("parameters"), **settings}

    def resolve(self, sites: Sites, variance: float) -> Kernel:
        if not sites.names:
            raise InputError("A Custom kernel needs numeric locations, and these data have none.")
        defaults = {k: or_default_length(v, sites.points) for k, v in self.parameters.items()}
        return super().resolve(sites, variance)._replace(**defaults)

    def shape_parameters(self) -> dict[str, Prior]:
        return dict(self.parameters)

    def length_names(self) -> list[str]:
        return list(self.parameters)

    def correlation(
        self, values: Values, names: tuple[str, ...], xp: Namespace = np
    ) -> Correlation:
        require_jax()
        shape = {name: xp.asarray(values[name], dtype=float) for name in self.parameters}
        return Correlation(lambda a, b: xp.asarray(_pairwise(self.function)(a, b, shape)))


@lru_cache(maxsize=16)
def _pairwise(function: Callable[..., Array]) -> Callable[..., Array]:
    def pair(a: Array, b: Array, shape: Values) -> Array:
        return jnp.reshape(function(a, b, **shape), ())

    return compiled(jax.vmap(jax.vmap(pair, (None, 0, None)), (0, None, None)), nested=True)


def _required(function: Callable[..., Array], given: Values) -> list[str]:
    signature = inspect.signature(function)
    try:
        signature.bind_partial(None, None, **given)
    except TypeError as error:
        raise InputError(f"Custom cannot call function(t1, t2, **parameters): {error}.") from None
    return [
        name
        for name, parameter in list(signature.parameters.items())[2:]
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
    ]


def _compact(z: Array, xp: Namespace) -> Array:
    angle = 2 * math.pi * xp.minimum(z, 1)
    return xp.where(z < 1, (2 + xp.cos(angle)) * (1 - z) / 3 + xp.sin(angle) / (2 * math.pi), 0.0)


def _by_name(option: str, value: Prior, sites: Sites) -> Array:
    """A mapping keyed by the sites' names; the columns of `locations` may go by their number."""
    if not isinstance(value, Mapping):
        return value
    names = {name: name for name in sites.names}
    if sites.scattered:
        names |= {key: name for i, name in enumerate(sites.names) for key in (i, str(i))}  # type: ignore[misc]
    for key in value:
        if key not in names:
            raise InputError(
                f"{option} names {key!r}, but the numeric dimensions of the data are "
                f"{', '.join(map(repr, sites.names)) or 'none'}."
            )
    return {names[key]: item for key, item in value.items()}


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
