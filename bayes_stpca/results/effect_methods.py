"""The methods of a fit that say where an effect moves the features."""

from collections.abc import Sequence
from dataclasses import dataclass

import xarray as xr

from bayes_stpca._runtime import numerics
from bayes_stpca.results.effects import MAP_DRAWS, effect_map
from bayes_stpca.results.sample_methods import SampleMethods


@dataclass(frozen=True, eq=False, repr=False)
class EffectMethods(SampleMethods):
    """The part of `Fit` that maps its effects."""

    def effect(self, name: str, between: Sequence[object] | None = None) -> xr.Dataset:
        """Where an effect moves the features, as far as the components hold it.

        Parameters
        ----------
        name
            One of the model's effects, or its drift.
        between
            Two values (a, b), for a less b. Without it, each `level` less the levels' average, or
            a number's slope per unit.

        Returns
        -------
        `mean`, `sd`, the 90% interval `low` and `high`, and the `sign_probability` of being
        positive, on the features' dimensions and in the data's units after any transformation.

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
        with numerics():
            return effect_map(self.flat_draws(MAP_DRAWS), name, between, self._stream("effect"))
