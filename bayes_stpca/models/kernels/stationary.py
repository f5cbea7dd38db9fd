"""The kernels that depend only on the distance between two features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._errors import InputError, require_choice
from bayes_stpca.data.features import Sites
from bayes_stpca.models.kernels.base import Correlated, Independent, Kernel, or_default_length
from bayes_stpca.models.parts import Values, Variable, flat_name
from bayes_stpca.models.priors import Prior, is_free, or_log_normal
from bayes_stpca.solvers.base import Correlation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Stationary(Correlated):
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
