"""What the samples have in common, as the covariance Ω of each column of the scores.

    Ω = (I + Σ λ ZZᵀ) / (1 + Σ λ)

Z holds the indicators of an effect's levels, a standardised number, or for an interaction the
products of such columns, centred. For a drift, ZZᵀ is a Matérn 3/2 correlation over time. All the Z
together span few directions, and only those are factorised.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import jax
import numpy as np
import xarray as xr

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import holds_numbers
from bayes_stpca.data.design import complete_column, sample_times
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.terms import effect_term, used_columns
from bayes_stpca.models.kernels import or_default_length
from bayes_stpca.models.parts import Part, Values, Variable, flat_name
from bayes_stpca.models.priors import Prior, or_log_normal

_VARIANCE = "effect_variance"
_SHARE = "effect_share"
_LENGTH = "drift_length"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowCovariance:
    """Ω between some rows, as (I + U(M − I)Uᵀ) / total, at one draw of the hyper-parameters."""

    basis: Array  # (rows, r) U.
    columns: tuple[Array, ...]  # Each effect's (r, levels) UᵀZ; a drift's levels are its times.
    gaps: Array  # Between those times; None without a drift.
    keys: tuple[str, ...] = field(metadata={"static": True})  # Of each effect's λ.

    def inner(self, values: Values, xp: Namespace = np) -> tuple[Array, Array]:
        """M, and the total."""
        matrix = xp.eye(self.basis.shape[1])
        for i, (key, z) in enumerate(zip(self.keys, self.columns, strict=True), 1):
            is_drift = self.gaps is not None and i == len(self.keys)
            mixed = z @ drift_correlation(self.gaps, values, xp) if is_drift else z
            matrix = matrix + values[key] * (mixed @ z.T)
        return matrix, 1 + sum(values[key] for key in self.keys)

    def solve(self, values: Values, rows: np.ndarray) -> np.ndarray:
        """Ω⁻¹ times (rows, m)."""
        matrix, total = self.inner(values)
        inside = self.basis.T @ rows
        return total * (rows + self.basis @ (np.linalg.solve(matrix, inside) - inside))

    def root(self, values: Values, xp: Namespace = np) -> Array:
        """Ω's dense Cholesky factor."""
        matrix, total = self.inner(values, xp)
        count, r = self.basis.shape
        dense = np.eye(count) + self.basis @ (matrix - np.eye(r)) @ self.basis.T
        return xp.linalg.cholesky(dense / total)


def drift_correlation(gaps: Array, values: Values, xp: Namespace = np) -> Array:
    """Between samples that are so far apart in time."""
    distance = math.sqrt(3) * gaps / values[_LENGTH]
    return (1 + distance) * xp.exp(-distance)


@dataclass(frozen=True)
class Effects(Part):
    """The effects of a model, and its drift."""

    effects: tuple[str, ...] = ()
    variance: Prior | Mapping[str, Prior] = None
    drift: str | None = None
    drift_length: Prior = None

    @property
    def names(self) -> tuple[str, ...]:
        """In the order given, a drift last."""
        return (*self.effects, self.drift) if self.drift else self.effects

    def without(self, name: str) -> "Effects":
        """The others, with the priors that they have here."""
        others = tuple(other for other in self.effects if other != name)
        return replace(self, effects=others, drift=None if self.drift == name else self.drift)

    def key(self, name: str) -> str:
        """The flat name of an effect's λ."""
        return flat_name(_VARIANCE, name)

    def variables(self) -> list[Variable]:
        if not self.names:
            return []
        each = {name: Variable.scalar(_VARIANCE, self._prior(name)) for name in self.names}
        variables = [Variable.along("effect", each)]
        if self.drift:
            variables.append(Variable.scalar(_LENGTH, self.drift_length))
        return [*variables, Variable(_SHARE, ("effect",), {"effect": self.names})]

    def defaults(self, observations: Observations) -> dict[str, object]:
        if not self.names:
            return {}
        for name, columns in zip(self.names, self.columns(observations.data), strict=True):
            observations.design.require_part_outside(name, columns)
        median = math.exp(-1.5)
        filled: dict[str, object] = {
            _VARIANCE: {name: or_log_normal(self._prior(name), median, 1.5) for name in self.names}
        }
        if self.drift:
            times = sample_times(observations.data, self.drift)[:, None]
            filled[_LENGTH] = or_default_length(self.drift_length, times)
        return filled

    def arguments(self, values: Mapping[str, Prior]) -> dict[str, object]:
        variances = {name: values.get(self.key(name), self._prior(name)) for name in self.names}
        return super().arguments(values) | ({_VARIANCE: variances} if variances else {})

    def shares(self, values: Values, count: int) -> dict[str, np.ndarray]:
        """(count, effects) shares of the scores' variance, as a variable; or nothing."""
        if not self.names:
            return {}
        ratios = np.stack([np.broadcast_to(values[self.key(n)], count) for n in self.names], -1)
        return {_SHARE: ratios / (1 + ratios.sum(-1, keepdims=True))}

    def columns(self, data: xr.DataArray) -> list[np.ndarray]:
        """Each effect's (N, levels) Z. A drift's indicates its distinct times."""
        columns = [_effect_columns(data, name) for name in self.effects]
        if self.drift:
            times = sample_times(data, self.drift)
            if not np.ptp(times):
                raise InputError(f"{self.drift} is the same in every sample: leave the drift out.")
            columns.append(1.0 * (times[:, None] == np.unique(times)))
        return columns

    def covariance(
        self, data: xr.DataArray, to_rows: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> RowCovariance | None:
        """Ω between the samples, or between their orthonormal contrasts; None for I."""
        if not self.names:
            return None
        columns = [to_rows(z) for z in self.columns(data)]
        basis = np.linalg.qr(np.hstack(columns))[0]
        times = np.unique(sample_times(data, self.drift)) if self.drift else None
        gaps = None if times is None else np.abs(times[:, None] - times)
        keys = tuple(map(self.key, self.names))
        return RowCovariance(basis, tuple(basis.T @ z for z in columns), gaps, keys)

    def _prior(self, name: str) -> Prior:
        return self.variance.get(name) if isinstance(self.variance, Mapping) else self.variance


def _effect_columns(data: xr.DataArray, name: str) -> np.ndarray:
    """(N, levels + unlabelled samples) Z.

    An unlabelled sample gets the mean and the variance that it would have with a label drawn at
    random: the mean row of the others, and one more column that is its own. It then informs the
    components, and says nothing of the effect.
    """
    term = effect_term(data, name)
    for column in used_columns(data, (name,)):
        if column != "label" and holds_numbers(data[column]):
            complete_column(data, column)
    columns = term.columns(data)
    is_known = term.is_known(data)
    labelled = columns[is_known]
    columns[~is_known] = labelled.mean(0)
    unlabelled = np.flatnonzero(~is_known)
    own_columns = np.arange(len(columns))[:, None] == unlabelled
    return np.hstack([columns, math.sqrt(labelled.var(0).sum()) * own_columns])
