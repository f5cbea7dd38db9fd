"""The terms of a study: columns of the samples, interactions such as "diet:week", and a drift."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import column_name, find_column, header_of
from bayes_stpca.data.design import Term, as_text, sample_times
from bayes_stpca.data.folds import GROUP, has_groups

_DRIFT_LENGTH = 0.25  # Of the range of the times, where no fit has estimated it.
_DRIFT_HELD = 0.95  # The share of a drift's variance that its shapes hold.
_SAMPLES_PER_SHAPE = 4


class Roles(NamedTuple):
    """What a model is told about the samples, by name."""

    effects: tuple[str, ...] = ()
    drift: str | None = None
    adjust: tuple[str, ...] = ()
    drift_length: float | None = None  # In the drift's own units.

    @property
    def names(self) -> tuple[str, ...]:
        """Each once. A drift may be over a column that is also adjusted for."""
        named = (*self.effects, self.drift, *self.adjust)
        return tuple(dict.fromkeys(name for name in named if name))


@dataclass(frozen=True, eq=False)
class Interaction:
    """What several terms do together, beyond the sum of what each does alone.

    Its columns are the products of its parts' centred columns. With plain indicators it would
    hold the parts' own effects too, and a pure crossover would pass for a main effect.
    """

    name: str
    parts: tuple[Term, ...]
    centres: tuple[np.ndarray, ...]  # Of each part's columns, among the training samples.

    @classmethod
    def of(cls, data: xr.DataArray, name: str) -> "Interaction":
        """For a name that joins two or more columns by colons."""
        parts = tuple(Term.of(data, part) for part in part_names(data, name))
        if len({column_name(data, part.name) for part in parts}) < len(parts):
            raise InputError(f"{name} names one column twice: join different ones, as in a:b.")
        centres = tuple(part.columns(data)[part.is_known(data)].mean(0) for part in parts)
        return cls(name, parts, centres)

    @property
    def levels(self) -> np.ndarray | None:
        """The combinations of the parts' levels, such as "drug:late"; None if all are numbers."""
        named = [as_text(part.levels) for part in self.parts if part.levels is not None]
        if not named:
            return None
        return np.array([":".join(cell) for cell in itertools.product(*named)])

    def is_known(self, data: xr.DataArray) -> np.ndarray:
        """(samples,) whether each has a value of every part."""
        return np.all([part.is_known(data) for part in self.parts], axis=0)

    def columns(self, data: xr.DataArray) -> np.ndarray:
        """(samples, columns), with zeros where a part is missing."""
        products = 1.0 * self.is_known(data)[:, None]
        for part, centre in zip(self.parts, self.centres, strict=True):
            centred = part.columns(data) - centre
            products = (products[:, :, None] * centred[:, None]).reshape(len(products), -1)
        return products


@dataclass(frozen=True, eq=False)
class Drift:
    """A smooth change over time, as the few shapes that hold most of a Matérn 3/2 process."""

    name: str
    levels: np.ndarray  # (T,) the distinct times, rising, as the data give them.
    times: np.ndarray  # (T,) the same as numbers.
    shapes: np.ndarray  # (T, r), the slowest first, each with an sd of one over the times.

    @classmethod
    def of(cls, data: xr.DataArray, name: str, length: float | None = None) -> "Drift":
        """The leading eigenvectors of the centred correlation between the times."""
        times, first = np.unique(sample_times(data, name), return_index=True)
        if len(times) == 1:
            raise InputError(f"{name} is the same in every sample: leave the drift out.")
        gaps = np.abs(times[:, None] - times)
        distance = math.sqrt(3) * gaps / (length or _DRIFT_LENGTH * np.ptp(times))
        centring = np.eye(len(times)) - 1 / len(times)
        variances, axes = np.linalg.eigh(centring @ ((1 + distance) * np.exp(-distance)) @ centring)
        held = np.cumsum(variances[::-1]) / variances.sum()
        most = max(data.sizes["sample"] // _SAMPLES_PER_SHAPE, 1)
        count = min(int(np.sum(held < _DRIFT_HELD)) + 1, most)
        shapes = math.sqrt(len(times)) * axes[:, ::-1][:, :count]
        return cls(name, find_column(data, name).values[first], times, shapes)

    def is_known(self, data: xr.DataArray) -> np.ndarray:
        """(samples,) all true, since no sample may lack its time."""
        return np.ones(data.sizes["sample"], dtype=bool)

    def columns(self, data: xr.DataArray) -> np.ndarray:
        """(samples, r) the shapes at the training samples' times."""
        return self.shapes[np.searchsorted(self.times, sample_times(data, self.name))]


AnyTerm = Term | Interaction | Drift


def part_names(data: xr.DataArray, name: str) -> list[str]:
    """The columns that a term is made of. A column's own name may hold a colon."""
    if ":" not in name or column_name(data, name):
        return [name]
    return [part.strip() for part in name.split(":")]


def is_interaction(data: xr.DataArray, name: str) -> bool:
    """Whether a name joins several columns."""
    return len(part_names(data, name)) > 1


def effect_term(data: xr.DataArray, name: str) -> Term | Interaction:
    """The term that a name among a model's effects stands for."""
    return Interaction.of(data, name) if is_interaction(data, name) else Term.of(data, name)


def term_in_role(data: xr.DataArray, roles: Roles, name: str) -> AnyTerm:
    """The same for any name of the roles."""
    if name == roles.drift:
        return Drift.of(data, name, roles.drift_length)
    return effect_term(data, name)


def used_columns(data: xr.DataArray, names: tuple[str, ...]) -> list[str]:
    """The coordinates that some terms are made of, each once."""
    parts = (part for name in names for part in part_names(data, name))
    return list(dict.fromkeys(str(find_column(data, part).name) for part in parts))


def is_group(data: xr.DataArray, name: str) -> bool:
    """Whether a term is the group, by that name or by the header that the group was read from."""
    column = column_name(data, name)
    if column is None or not has_groups(data):
        return False
    return column == GROUP or column == column_name(data, header_of(data[GROUP]))
