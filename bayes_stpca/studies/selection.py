"""The F-score tables of the gsPPCA slides, with the exact posterior beside variational EM."""

import time
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca import GsPPCA, nuts, vem
from bayes_stpca.studies.baselines import baseline, converges
from bayes_stpca.studies.recipes import N_COMPONENTS, f_score, sparse_recipe
from bayes_stpca.studies.summaries import (
    ExperimentPlan,
    Panel,
    Summary,
    by,
    draw,
    mean_and_sd,
    tally,
    wide,
)

_SIZES = (40, 50, 66, 100, 200)
# Tables 1 and 2 of the gsPPCA slides (Bouveyron, Latouche and Mattei): 100 F, as (mean, sd) by
# sample size. The last entry for Gaussian noise is printed there as "1 ± 0".
_PUBLISHED = {
    "gaussian": {
        "gsPPCA": [(86.8, 7.06), (93.9, 3.66), (97.2, 2.55), (99.2, 1.4), (100, 0)],
        "SSPCA": [(66.7, 21.4), (71.5, 20), (86.7, 14.2), (95.6, 8.9), (98.2, 7.2)],
        "SPCA": [(20.7, 0.7), (21.2, 0.7), (21.5, 0.7), (21.7, 0.5), (25.2, 2.1)],
    },
    "laplace": {
        "gsPPCA": [(74.2, 10), (77.6, 9.09), (79.7, 8.38), (88, 5.95), (99.2, 1.4)],
        "SSPCA": [(60.6, 22.4), (63.9, 25.2), (82.7, 18.1), (94.2, 10.2), (97.4, 9.5)],
        "SPCA": [(20.8, 0.6), (21.3, 0.6), (21.6, 0.8), (21.8, 0.6), (25.3, 1.7)],
    },
}
_DESCRIPTION = (
    "Simulated data: 10 components on 20 of 200 variables. **The recipe is ours**, as the gsPPCA "
    "slides do not give theirs. Its noise level was tuned so that the authors' code scores about "
    "as published under Gaussian noise, so agreement there is no independent check. NUTS selects "
    "the variables with an inclusion probability over one half, and scikit-learn's SparsePCA, at "
    "its default penalty, those with any loading that is not zero."
)


def plan(full: bool) -> ExperimentPlan:
    """Three ways to select variables, over the slides' sample sizes and noises."""
    grid: dict[str, Iterable] = {
        "n": _SIZES if full else _SIZES[:1],
        "noise": list(_PUBLISHED),
        "technique": ["vem", "NUTS", "SparsePCA"],
    }
    experiment = partial(_select, draws=500 if full else 50)
    return ExperimentPlan(experiment, grid, 10 if full else 1, _DESCRIPTION, _summary)


def _select(seed: int, n: int, noise: str, technique: str, draws: int) -> dict[str, object]:
    x, support = sparse_recipe(n, noise, seed)
    model = GsPPCA(N_COMPONENTS)
    began = time.perf_counter()
    diagnostics = {}
    if technique == "vem":
        estimate = vem(model, x)
        selected = estimate.selected.values
        reliable = estimate.converged
    elif technique == "NUTS":
        fit = nuts(model, x, chains=2, draws=draws, seed=seed, progress=False)
        selected = fit.selected().values
        reliable = fit.reliable
        diagnostics = fit.diagnostics
    else:
        pipeline = baseline("sparse_pca", N_COMPONENTS, xr.DataArray(x), seed)
        reliable = converges(pipeline, x)
        selected = pipeline["sparsepca"].components_.any(axis=0)
    return diagnostics | {
        "f_score": f_score(selected, support),
        "selected": selected.sum(),
        "found": np.sum(selected & support),
        "reliable": reliable,
        "seconds": time.perf_counter() - began,
    }


def _summary(results: xr.Dataset) -> Summary:
    panels = []
    sizes = results.indexes["n"]
    for noise, entries in _PUBLISHED.items():
        of_noise = results.sel(noise=noise)
        scores = by(100 * of_noise["f_score"], "n", "technique")
        published = pd.DataFrame(entries, _SIZES).reindex(sizes).add_prefix("published ")
        title = f"{noise.capitalize()} noise"
        yield f"## {title}"
        yield "100 F, as mean ± sd over the data sets. The published scores are of other data."
        yield wide(mean_and_sd(scores, 1)).join(published.map(lambda x: f"{x[0]} ± {x[1]}"))
        yield tally(of_noise, "technique", "n").assign(
            **{
                "mean number selected": by(of_noise["selected"], "technique", "n").mean(),
                "of which relevant": by(of_noise["found"], "technique", "n").mean(),
            }
        )
        means = wide(scores.mean()).join(published.map(lambda x: x[0]))
        panels.append(Panel(title, "mean F-score x 100", means))
    yield "f_scores", draw(panels)
