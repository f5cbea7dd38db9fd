"""Sets of features that have hyper-parameters of their own, such as the sensors of an e-nose."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import xarray as xr

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features, Sites
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.parts import Variable, flat_name

Value = TypeVar("Value")


class Level(NamedTuple):
    """One label of a categorical dimension; or, with neither, all the features."""

    dim: str | None = None
    label: str = ""

    def key(self, name: str) -> str:
        """The flat name of this level's copy of a hyper-parameter."""
        return name if self.dim is None else flat_name(name, self.label)

    def own(self, values: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
        """Those of `names` that the model has, at this level's values."""
        return {name: values[self.key(name)] for name in names if self.key(name) in values}

    def pick(self, argument: Value | Mapping[str, Value]) -> Value:
        """This level's part of a model's argument, which may be the same for all."""
        if isinstance(argument, Mapping):
            return argument.get(self.label)  # type: ignore[return-value]
        return argument

    def positions(self, features: Features) -> slice | np.ndarray:
        """Among the d features."""
        if self.dim is None:
            return slice(None)
        is_member = features.active[self.dim].values.astype(str) == self.label
        return np.flatnonzero(features.by_feature(xr.DataArray(is_member, dims=self.dim)))

    def sites(self, features: Features) -> Sites:
        """Its features' locations."""
        sites = features.sites
        at = self.positions(features)
        if self.dim is None:
            return sites
        return Sites(sites.points[at], sites.names, sites.category[at], sites.scattered)

    def variance(self, observations: Observations) -> float:
        """The mean variance of its features, which sets the scale of its default priors."""
        at = self.positions(observations.features)
        if self.dim is None or not np.ptp(observations.values, axis=0).any():  # Or a blank form.
            return observations.variance
        variance = observations.variance_of(at)
        if not (variance and np.ptp(observations.values[:, at], axis=0).any()):
            raise InputError(
                f"{self.dim} {self.label} has too few readings to vary, so it has no noise "
                "variance of its own: make it NaN to mask it, or leave out by."
            )
        return variance


class Levels(NamedTuple):
    """The levels of a model. Until it has seen data, it knows only their dimension."""

    dim: str | None = None
    labels: tuple[str, ...] = ()

    @property
    def each(self) -> list[Level]:
        """In order."""
        return [Level(self.dim, label) for label in self.labels] or [Level()]

    def variables(self, declare: Callable[[Level], list[Variable]]) -> list[Variable]:
        """Each level's hyper-parameters, along the levels' dimension."""
        declared = [declare(level) for level in self.each]
        if not (self.dim and self.labels):
            return declared[0]
        return [
            Variable.along(self.dim, dict(zip(self.labels, alike, strict=True)))
            for alike in zip(*declared, strict=True)
        ]

    def argument(self, value: Callable[[Level], object]) -> object:
        """A model's argument from each level's value."""
        if not self.labels:
            return value(Level())
        return {level.label: value(level) for level in self.each}

    def seen_in(self, features: Features) -> "Levels":
        """With the labels of those levels that have an unmasked feature."""
        if self.dim is None:
            return self
        categorical = [dim for dim in features.dims if not features.location_names(dim)]
        if self.dim not in categorical:
            fault = "is numeric" if self.dim in features.dims else "is no dimension of the features"
            remedy = f"use {' or '.join(map(repr, categorical))}, or " if categorical else ""
            raise InputError(
                f"by needs a categorical dimension, and {self.dim!r} {fault}: {remedy}name one as "
                "categorical= in read, or try scale='noise' in place of by."
            )
        labels = features.active[self.dim].values.astype(str)
        if len(set(labels)) < len(labels):
            raise InputError(f"by needs distinct labels, and {self.dim} repeats one: rename it.")
        return Levels(self.dim, tuple(labels[~features.is_masked(self.dim)].tolist()))
