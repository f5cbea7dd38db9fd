"""The findings that belong to no term: on the components, and on odd samples."""

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._text import listed
from bayes_stpca.data.columns import header_of, is_unlabelled
from bayes_stpca.data.labellings import classes, is_continuous, labellings, numbers
from bayes_stpca.data.terms import used_columns
from bayes_stpca.results.fit import Fit

_DOMINANT = 0.5  # Of a component's variance.
_MOST_NAMED = 5


def on_components(fit: Fit) -> list[str]:
    """How much of the variance they hold, for a model without effects."""
    k = fit.model.n_components
    if not k:
        return ["The model has no components: it takes all the variation for noise."]
    share = fit.idata["posterior"].to_dataset()["explained_variance"].values.mean((0, 1))
    if k == 1:
        sentence = f"The component holds {share[0]:.0%} of the variance."
    else:
        sentence = (
            f"The {k} components hold {share.sum():.0%} of the variance, the first {share[0]:.0%}."
        )
    if labellings(fit.observations.data):
        sentence += (
            " No groups were compared: bayes-stpca analyse, or a model with effects, does that."
        )
    return [sentence]


def on_unmodelled_columns(fit: Fit, samples: xr.DataArray) -> list[str]:
    """The columns of `samples` that the model lacks, but that are most of what a component shows.

    Only their names are given, so a column that is kept out of the files can be among them.
    """
    model = fit.model
    if not model.n_components:
        return []
    scores = fit.flat_draws(with_loadings=False).scores.mean(0)
    if scores.var(0).min() == 0:
        return []
    terms = (*model.score_prior.effects.names, *model.adjust)
    known_headers = {header_of(samples[name]) for name in used_columns(samples, terms)}
    clauses = {}
    for name in labellings(samples):
        header = header_of(samples[name])
        columns = _regressors(samples, name)
        if header in known_headers or columns is None:
            continue
        residuals = scores - columns @ np.linalg.lstsq(columns, scores)[0]
        freedom = len(samples) - columns.shape[1]
        share = 1 - (residuals**2).sum(0) / freedom / scores.var(0, ddof=1)
        if share.max() >= _DOMINANT:
            clauses[header] = (
                f"{header} accounts for {share.max():.0%} of component {share.argmax()}"
            )
    if not clauses:
        return []
    return [f"Though the model does not know it, {listed([*clauses.values()][:_MOST_NAMED])}."]


def on_outliers(distances: pd.DataFrame) -> list[str]:
    """Which samples are odd, from the table of `Fit.outliers`."""
    count = int(distances["flagged"].sum())
    if not count:
        return ["No sample is odd."]
    oddest = np.argsort(-excess(distances), kind="stable")[: min(count, _MOST_NAMED)]
    ids = listed(distances.index[oddest])
    opening = f"{count} of the {len(distances):,} samples {'is' if count == 1 else 'are'} odd"
    if count > len(oddest):
        return [f"{opening}, most of all samples {ids}."]
    return [f"{opening}: {ids}."]


def excess(distances: pd.DataFrame) -> np.ndarray:
    """Each sample's larger distance, as a multiple of its limit."""
    ratios = [
        distances[f"{kind}_distance"] / distances[f"{kind}_limit"] for kind in ("score", "residual")
    ]
    return np.max(ratios, axis=0)


def _regressors(samples: xr.DataArray, name: str) -> np.ndarray | None:
    """A line in a number, or the indicators of levels; None if they would explain anything."""
    column = samples[name]
    if is_continuous(column) and not is_unlabelled(column).any():
        values = numbers(column)
        return np.vander(values - values.mean(), 2)
    levels, codes = classes(samples, name)
    return np.eye(len(levels))[codes] if len(levels) <= len(samples) / 2 else None
