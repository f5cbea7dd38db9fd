"""The methods of a fit that say where an effect moves the features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError, require_choice
from bayes_stpca._runtime import numerics
from bayes_stpca.results.effect_tables import effect_map, region_table, scanner_of
from bayes_stpca.results.sample_methods import SampleMethods
from bayes_stpca.scan.contrasts import Contrast, level_contrasts
from bayes_stpca.scan.scanner import FDR, Scanner

_MAP_DRAWS = 400  # For the mean of the part that the components hold.


@dataclass(frozen=True, eq=False, repr=False)
class EffectMethods(SampleMethods):
    """The part of `Fit` that maps its effects."""

    def effect(
        self, name: str, between: Sequence[object] | None = None, *, measured: bool = False
    ) -> xr.Dataset:
        """The difference that an effect makes at each feature, whether or not a component holds it.

        Each feature is regressed on the effect and the other terms, at the level of the subjects,
        batches or days at which the effect varies. The intervals allow for unequal spreads.

        Parameters
        ----------
        name
            One of the model's effects, or its drift.
        between
            Two values (a, b), for a less b. Without it, each `level` less the levels' average, or
            a number's slope per unit. An interaction also takes a pair for each of its parts, as in
            `(("drug", "placebo"), ("late", "early"))`, for the difference of the differences.
        measured
            Whether to give the units before any transformation, and not those after it.

        Returns
        -------
        `mean`, `sd`, the 90% interval `low` and `high`, and the `sign_probability` of being
        positive, on the features' dimensions; and `components`, the mean of the part that the
        components hold. What the study's design cannot give is NaN.

        Raises
        ------
        InputError
            If the model lacks the effect, or the effect lacks a level.

        Examples
        --------
        >>> import bayes_stpca as bs
        >>> scans = bs.datasets.simulated_scans()
        >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), scans, progress=False)
        >>> fit.effect("label", between=("case", "control"))["mean"].dims
        ('compensation_voltage', 'dispersion_field')
        """
        require_choice("measured", measured, (True, False))
        self.require_effect(name)
        with numerics():
            if between is None:
                contrasts = level_contrasts(self.scanner.units(name).term)
            else:
                contrasts = self.scanner.contrasts(name, between)
        return self.contrast_map(name, contrasts, measured=measured)

    def regions(
        self, name: str, between: Sequence[object] | None = None, *, fdr: float = FDR
    ) -> pd.DataFrame:
        """The places at which an effect makes a difference, best first.

        Parameters
        ----------
        name
            One of the model's effects, or its drift.
        between
            As for `effect`. Without it, two levels give their difference and more give each against
            the rest. A number gives its slope, and a drift the rise of its trend.
        fdr
            About the largest share of the regions that may be false.

        Returns
        -------
        A DataFrame with a row for each region.

        each dimension, `<dim>_from`, `<dim>_to`
            The region's top, and along a numeric dimension its ends.
        difference, low, high
            At the top, in the units as measured, with the 90% interval.
        log_bayes_factor
            Of its best window, as if no other had been looked at.
        is_bound
            Whether censored cells make the difference only a bound on the true one.
        level, versus
            The difference is the first less the second. A slope has neither.

        Raises
        ------
        InputError
            If the model lacks the effect, the effect lacks a level, or `fdr` is not a share.

        Examples
        --------
        >>> import bayes_stpca as bs
        >>> scans = bs.datasets.simulated_scans(60)
        >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), scans, progress=False)
        >>> best = fit.regions("label").iloc[0]
        >>> best["level"], best["versus"]
        ('case', 'control')
        """
        self.require_effect(name)
        with numerics():
            regions = self.scanner.regions(name, between, fdr)
        return region_table(self.observations.features, regions)

    def contrast_map(self, name: str, contrasts: list[Contrast], *, measured: bool) -> xr.Dataset:
        """For the package's own use: `effect` for one contrast, or for those of all the levels."""
        with numerics():
            draws = self.flat_draws(_MAP_DRAWS)
            return effect_map(self.scanner, draws, name, contrasts, measured=measured)

    @cached_property
    def scanner(self) -> Scanner:
        """For the package's own use: the scan of this fit's effects."""
        return scanner_of(self.flat_draws(with_loadings=False), self.flat_draws())

    def require_effect(self, name: str) -> None:
        """For the package's own use: refuse a name that is neither an effect nor the drift."""
        names = self.model.score_prior.effects.names
        if name not in names:
            known = f"its effects are {', '.join(map(repr, names))}" if names else "it has none"
            raise InputError(
                f"The fit has no effect {name!r} ({known}): refit with that coordinate in "
                "effects, and at least one component."
            )
