"""A quick fit to all of some samples, for whatever needs scores before or without the posterior."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import xarray as xr

from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.design import Term
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.transformation import Transformation
from bayes_stpca.models.base import Model
from bayes_stpca.selection.choice.plug_in import Bins, PlugIn, feature_levels
from bayes_stpca.selection.choice.quick_priors import QuickPriors, kernel_basis, stand_in

_FILLS = 12  # Rounds of scores and reconstruction, for a sample with gaps.


@dataclass(frozen=True, eq=False)
class QuickFit:
    """StPCA with plug-in estimates, which never sees the effects.

    A model that it cannot represent is replaced by StPCA with the same noise and units.
    """

    features: Features
    transformation: Transformation
    scale: np.ndarray  # (d,) divisors.
    mean: np.ndarray  # (d,) in the model's units, as are the next three.
    adjusted: tuple[tuple[Term, np.ndarray], ...]  # Each term, and the means of its columns.
    offsets: np.ndarray  # (p, d) the coefficients of the adjusted columns.
    loadings: np.ndarray  # (k, d) by least squares, which only fill gaps.
    plug_in: PlugIn

    @classmethod
    def of(cls, model: Model, data: xr.DataArray) -> "QuickFit":
        """Fit labelled samples, with as many of the model's components as they allow."""
        return cls.to_observations(model, stand_in(model)[0].observe(data))

    @classmethod
    def to_observations(cls, model: Model, observations: Observations) -> "QuickFit":
        """The same for samples that the model has already observed."""
        data = observations.data
        features = observations.features
        quick = stand_in(model)[0]
        basis = kernel_basis(quick, observations.sites)
        priors = QuickPriors.of(quick, observations, basis)
        spectrum = observations.spectrum
        k = min(quick.n_components, int(np.sum(spectrum > 1e-12 * spectrum.sum())) - 1)

        adjusted = []
        for name in quick.adjust:
            term = Term.of(data, name)
            adjusted.append((term, term.columns(data).mean(0)))
        columns = _adjusted_columns(tuple(adjusted), data)
        centred = observations.values - observations.offset
        offsets = np.linalg.pinv(columns, rcond=1e-9) @ centred
        residuals = centred - columns @ offsets

        bins = Bins(basis, feature_levels(features, quick.by))
        coefficients = basis.rotate(residuals)
        plug_in = PlugIn.of(coefficients, observations.design.columns, bins, max(k, 0), priors)
        scores = plug_in.predict(coefficients, np.zeros(len(data))).scores
        loadings = scipy.linalg.pinv(scores) @ residuals
        units = observations.transformation, observations.scale
        return cls(
            features, *units, observations.offset, tuple(adjusted), offsets, loadings, plug_in
        )

    @property
    def noise_scales(self) -> np.ndarray:
        """(N,) the training samples' relative noise variances."""
        return self.plug_in.noise_scale

    def scores(self, new: xr.DataArray) -> np.ndarray:
        """The (m, k) posterior means for samples on the training features, each by itself.

        A cell that is missing, or that the transformation cannot take, is filled from the others.
        So is a censored one, as far as its bound allows.
        An adjusted level that training lacked gets the average offset.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            values = self.transformation.forward(self.features.flatten(new.values)) / self.scale
        residuals = values - self.mean - _adjusted_columns(self.adjusted, new) @ self.offsets
        is_gap = ~np.isfinite(residuals)
        residuals[is_gap] = 0.0
        scores = self._project(residuals)
        sides = self.features.flatten(censored_sides(new))
        gappy = np.flatnonzero((is_gap | (sides != 0)).any(1))
        for _ in range(_FILLS if len(gappy) else 0):
            signal = scores[gappy] @ self.loadings
            is_filled = is_gap[gappy] | (sides[gappy] * (signal - residuals[gappy]) > 0)
            scores[gappy] = self._project(np.where(is_filled, signal, residuals[gappy]))
        return scores

    def _project(self, residuals: np.ndarray) -> np.ndarray:
        coefficients = self.plug_in.cells.basis.rotate(residuals)
        return self.plug_in.predict(coefficients, np.zeros(len(residuals))).scores


def _adjusted_columns(
    adjusted: tuple[tuple[Term, np.ndarray], ...], data: xr.DataArray
) -> np.ndarray:
    """(m, p) centred columns, with zeros for a level that training lacked."""
    blocks = [np.zeros((len(data), 0))]
    for term, means in adjusted:
        columns = term.columns(data)
        blocks.append(np.where(columns.any(1, keepdims=True), columns - means, 0.0))
    return np.hstack(blocks)
