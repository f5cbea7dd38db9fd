"""What an effect does to the scores, and through the loadings to each feature.

The scores are V = Σ ZB + E. Given a draw of V and of the variances, each effect's B is normal.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.design import Term, sample_times
from bayes_stpca.models.effects import drift_correlation
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.statistics import INTERVAL

MAP_DRAWS = 1000
_ENDS = ((1 - INTERVAL) / 2, (1 + INTERVAL) / 2)
_FEATURES_AT_ONCE = 2000
_LISTED = 12  # Levels, in a message.


class Normal(NamedTuple):
    """(levels, k) coefficients, whose k columns are independent and share a covariance."""

    mean: np.ndarray
    covariance: np.ndarray

    def draw(self, rng: np.random.Generator, count: int = 1) -> np.ndarray:
        """(count, levels, k). The covariance may be singular."""
        variances, axes = np.linalg.eigh(self.covariance)
        root = axes * np.sqrt(variances.clip(0))
        return self.mean + root @ rng.standard_normal((count, *self.mean.shape))


class Coefficients:
    """The effects on the scores, given each of a fit's draws."""

    def __init__(self, draws: FlatDraws) -> None:
        self._draws = draws
        self._data = draws.observations.data
        self._effects = effects = draws.model.score_prior.effects
        self._columns = dict(zip(effects.names, effects.columns(self._data), strict=True))
        self._covariance = effects.covariance(self._data)

    def term(self, name: str) -> Term:
        """An effect's levels or scale. A drift's levels are its times, as the data give them."""
        names = self._effects.names
        if name not in names:
            known = f"its effects are {', '.join(map(repr, names))}" if names else "it has none"
            raise InputError(
                f"The fit has no effect {name!r} ({known}): refit with that coordinate in "
                "effects, and at least one component."
            )
        if name != self._effects.drift:
            return Term.of(self._data, name)
        first = np.unique(sample_times(self._data, name), return_index=True)[1]
        return Term(name, self._data[name].values[first])

    def shares(self, draw: int) -> dict[str, float]:
        """Each effect's share of the scores' variance."""
        ratios = {n: self._draws.values[self._effects.key(n)][draw] for n in self._effects.names}
        return {name: ratio / (1 + sum(ratios.values())) for name, ratio in ratios.items()}

    def given(self, draw: int, names: Sequence[str]) -> Normal:
        """Those of some effects together, one's levels after another's."""
        assert self._covariance is not None
        values = self._draws.values_at(draw)
        shares = self.shares(draw)
        blocks = [
            shares[name] * drift_correlation(self._covariance.gaps, values)
            if name == self._effects.drift
            else shares[name] * np.eye(self._columns[name].shape[1])
            for name in names
        ]
        prior = scipy.linalg.block_diag(*blocks)
        with_scores = np.hstack([self._columns[name] for name in names]) @ prior
        solved = self._covariance.solve(values, with_scores)
        return Normal(solved.T @ self._draws.scores[draw], prior - with_scores.T @ solved)


def effect_map(
    draws: FlatDraws, name: str, between: Sequence[object] | None, rng: np.random.Generator
) -> xr.Dataset:
    """`Fit.effect`."""
    coefficients = Coefficients(draws)
    observations = draws.observations
    term = coefficients.term(name)
    features = observations.features
    contrasts = _contrasts(term, between)
    has_levels = between is None and term.levels is not None
    if has_levels and "level" in features.active.coords:
        raise InputError("The features have a coordinate named level: give between=(a, b).")

    # Where memory left few draws of the loadings, each serves several of the coefficients.
    repeats = math.ceil(MAP_DRAWS / len(draws))
    normals = (coefficients.given(i, [name]) for i in range(len(draws)))
    moves = np.array([contrasts @ normal.draw(rng, repeats) for normal in normals])
    found = np.empty((5, len(contrasts), len(observations.scale)))
    for start in range(0, found.shape[-1], _FEATURES_AT_ONCE):
        part = slice(start, start + _FEATURES_AT_ONCE)
        loadings = draws.loadings[..., part] * observations.scale[part]
        for level in range(len(contrasts)):
            maps = (moves[:, :, level] @ loadings).reshape(-1, loadings.shape[-1])
            positive = (np.sign(maps).mean(0) + 1) / 2  # A zero counts for both signs.
            ends = np.quantile(maps, _ENDS, axis=0)
            found[:, level, part] = maps.mean(0), maps.std(0), *ends, positive

    arrays = (features.expand(v, "level") if has_levels else features.expand(v[0]) for v in found)
    result = xr.Dataset(
        dict(zip(("mean", "sd", "low", "high", "sign_probability"), arrays, strict=True))
    )
    return result.assign_coords(level=term.levels) if has_levels else result


def _contrasts(term: Term, between: Sequence[object] | None) -> np.ndarray:
    """(maps, levels) weights of the coefficients."""
    if between is None:
        if term.levels is None:
            return np.array([[1 / term.sd]])
        return np.eye(len(term.levels)) - 1 / len(term.levels)
    if isinstance(between, str) or not np.iterable(between) or len(pair := list(between)) != 2:
        raise InputError(f"between must be two values of {term.name}, (a, b), not {between!r}.")
    if term.levels is not None:
        weights = _indicator(term.name, term.levels, pair[0])
        weights = weights - _indicator(term.name, term.levels, pair[1])
    else:
        numbers = pd.to_numeric(pd.Series(pair), errors="coerce").to_numpy(float)
        if not np.isfinite(numbers).all():
            raise InputError(f"{term.name} is a number, so between must be two, not {between!r}.")
        weights = (numbers[:1] - numbers[1:]) / term.sd
    if not weights.any():
        raise InputError(f"between names the same {term.name} twice: give two different values.")
    return weights[None]


def _indicator(name: str, levels: np.ndarray, value: object) -> np.ndarray:
    is_date = levels.dtype.kind == "M"
    texts = np.datetime_as_string(levels, unit="auto") if is_date else levels.astype(str)
    matches = texts == str(value)
    if not matches.any() and not np.iterable(value):
        matches = np.array([level == value for level in levels])
    if not matches.any():
        listed = ", ".join(map(repr, texts[:_LISTED].tolist())) + ", …" * (len(texts) > _LISTED)
        raise InputError(f"{name} has no level {value!r}; it has {listed}.")
    return 1.0 * matches
