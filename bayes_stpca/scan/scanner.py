"""The scan of one fit: each term's local Bayes factor, its regions and its maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.terms import Roles
from bayes_stpca.data.units import Units
from bayes_stpca.data.windows import Windows
from bayes_stpca.scan.background import Background
from bayes_stpca.scan.contrasts import Contrast, contrast_between, tested_contrasts
from bayes_stpca.scan.differences import feature_estimates, pooled
from bayes_stpca.scan.evidence import WindowEvidence, WindowTest, typical_variance
from bayes_stpca.scan.factors import log_t_factor
from bayes_stpca.scan.regions import Extent, find_extents
from bayes_stpca.scan.regression import Estimates, Sandwich

FDR = 0.1
_MOST_TAKEN = 0.5  # The share of the features in regions, beyond which no scores are used.
_MOSTLY_CENSORED = 0.5
_POWER_ERRORS = 0.84  # Beyond the threshold, for a difference to pass it four times in five.


class Region(NamedTuple):
    """A place that differs, with the size of the difference at its top, as measured."""

    extent: Extent
    contrast: Contrast
    estimate: Estimates  # Of scalars.
    is_bound: bool  # Whether censoring makes that size only a lower bound.


@dataclass(frozen=True, eq=False)
class Scanner:
    """Scans the terms of one fit, and keeps what its tables, sentences and figures share."""

    observations: Observations  # With the best guess of each missing or censored cell.
    roles: Roles
    scores: np.ndarray  # (N, k)
    noise_scales: np.ndarray  # (N,)
    cell_draws: Sequence[np.ndarray] = ()  # Of the same cells, for the error of censored ones.
    _units: dict[str, Units] = field(default_factory=dict)
    _evidence: dict[object, WindowEvidence] = field(default_factory=dict)
    _regions: dict[object, list[Region]] = field(default_factory=dict)

    @cached_property
    def windows(self) -> Windows:
        """Those of the fitted features."""
        return Windows.of(self.observations.sites)

    @cached_property
    def background(self) -> Background:
        """What the scores explain."""
        return Background.of(self.observations, self.scores, self.noise_scales)

    def with_effect(self, name: str) -> "Scanner":
        """The same fit with a term that its model lacks, such as an interaction."""
        roles = self.roles._replace(effects=(*self.roles.effects, name))
        scanner = replace(self, roles=roles, _units={}, _evidence={}, _regions={})
        vars(scanner).update(windows=self.windows, background=self.background)
        return scanner

    def units(self, name: str) -> Units:
        """The level at which an effect or the drift is tested."""
        if name not in self._units:
            self._units[name] = Units.of(self.observations.data, self.roles, name)
        return self._units[name]

    def contrasts(self, name: str, between: Sequence[object] | None = None) -> list[Contrast]:
        """The one that is asked for, or else those by which the term is tested."""
        units = self.units(name)
        if between is None:
            return tested_contrasts(units.term, units.columns.sum(0))
        return [contrast_between(units.term, between)]

    def log_bayes_factor(self, name: str) -> float:
        """The local one; NaN if the design leaves nothing to test the term with."""
        test = self._test(name, self.contrasts(name))
        return test.log_bayes_factor(self._first_evidence(test))

    def regions(
        self, name: str, between: Sequence[object] | None = None, fdr: float = FDR
    ) -> list[Region]:
        """Best first."""
        if isinstance(fdr, bool) or not isinstance(fdr, Real) or not 0 < fdr < 1:
            raise InputError(f"fdr must be between 0 and 1, not {fdr!r}.")
        contrasts = self.contrasts(name, between)
        key = name, tuple(contrasts), fdr
        if key not in self._regions:
            self._regions[key] = self._found_regions(self._test(name, contrasts), fdr)
        return self._regions[key]

    def differences(
        self,
        name: str,
        contrasts: list[Contrast],
        *,
        measured: bool,
        features: np.ndarray | slice = slice(None),
    ) -> Estimates:
        """(C, features) estimates, in the data's units after any transformation or as measured."""
        units = self.units(name)
        features = np.arange(len(self.observations.scale))[features]
        values = self._in_units(self.observations, features, measured)
        estimates = feature_estimates(units, contrasts, values)
        has_censored = self.observations.sides[:, features].any(0)
        if has_censored.any() and len(self.cell_draws):
            completions = map(self.observations.completed, self.cell_draws)
            drawn = (self._in_units(c, features[has_censored], measured) for c in completions)
            parts = pooled([feature_estimates(units, contrasts, each) for each in drawn])
            for whole, part in zip(estimates, parts, strict=True):
                whole[:, has_censored] = part
        return estimates

    def detectable(self, name: str) -> np.ndarray:
        """(C, d) the measured difference at a single feature that would usually make a region.

        It is infinite if the units are too few for any size to do so. A wider peak, or one on a
        background that the components explain, is found at a smaller size.
        """
        contrasts = self.contrasts(name)
        regression = Sandwich.of(self.units(name), contrasts)
        variance = typical_variance(regression, contrasts)
        t = np.geomspace(1, 100, 200)
        factors = log_t_factor(t, regression.freedom[:, None], variance[:, None])
        share = self.windows.log_prior[0] - math.log(2 * len(contrasts))
        needed = np.where(factors + share >= -math.log(FDR), t, np.inf).min(1, keepdims=True)
        return (needed + _POWER_ERRORS) * self.differences(name, contrasts, measured=True).error

    @cached_property
    def slopes(self) -> np.ndarray:
        """(d,) measured units for each transformed one, at the features' means."""
        observations = self.observations
        means = observations.to_data_units(observations.values.mean(0))
        return np.exp(-observations.transformation.log_slope(means))

    def _in_units(
        self, completed: Observations, features: np.ndarray, measured: bool
    ) -> np.ndarray:
        """(N, m) values with NaN in the gaps. A fill would pull the difference towards zero."""
        values = completed.values[:, features] * completed.scale[features]
        if measured:
            values = completed.transformation.inverse(values)
        is_gap = completed.is_missing[:, features] & (self.observations.sides[:, features] == 0)
        return np.where(is_gap, np.nan, values)

    def _test(self, name: str, contrasts: list[Contrast]) -> WindowTest:
        values = self.observations.values
        return WindowTest(self.windows, self.units(name), contrasts, values, self.noise_scales)

    def _first_evidence(self, test: WindowTest) -> WindowEvidence:
        key = test.units.term.name, tuple(test.contrasts)
        if key not in self._evidence:
            self._evidence[key] = test.evidence(self.background.scores)
        return self._evidence[key]

    def _found_regions(self, test: WindowTest, fdr: float) -> list[Region]:
        without_scores: list[WindowEvidence] = []

        def rescan(is_taken: np.ndarray) -> WindowEvidence:
            if is_taken.mean() < _MOST_TAKEN:
                return test.evidence(self.background.without(is_taken))
            if not without_scores:
                without_scores.append(test.evidence(self.scores[:, :0]))
            return without_scores[0]

        gain = self.slopes * self.observations.scale
        extents = find_extents(self.windows, self._first_evidence(test), rescan, gain, fdr)
        if not extents:
            return []
        name = test.units.term.name
        tops = np.array([extent.top for extent in extents])
        sizes = self.differences(name, test.contrasts, measured=True, features=tops)
        weights = Sandwich.of(test.units, test.contrasts).weights
        regions = []
        for i, extent in enumerate(extents):
            estimate = Estimates(*(part[extent.contrast, i] for part in sizes))
            is_bound = self._is_bound(test.units, weights[extent.contrast], extent)
            regions.append(Region(extent, test.contrasts[extent.contrast], estimate, is_bound))
        return regions

    def _is_bound(self, units: Units, weights: np.ndarray, extent: Extent) -> bool:
        """Whether the higher side is mostly above a limit at the top, or the lower mostly below."""
        sides = self.observations.sides[:, extent.top, None]
        outward = weights if extent.is_rise else -weights
        for side in (1, -1):
            share = units.average(1.0 * (sides == side))[:, 0]
            on_side = (side * outward).clip(0)
            if on_side @ share >= _MOSTLY_CENSORED * on_side.sum():
                return True
        return False
