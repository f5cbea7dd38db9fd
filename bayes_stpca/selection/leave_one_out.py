"""The leave-one-out columns of a comparison, and what a reader must know of them."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.inference.batch import FIT_ERRORS
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.leave_one_out.densities import repeats_note
from bayes_stpca.results.statistics import MAX_PARETO_K
from bayes_stpca.selection.held_out import difference_errors, total_errors

FLAGGED = "high_pareto_k"
MAX_SAMPLES = 2000  # With more, it can take far longer than the fits, and waits to be asked for.


def with_leave_one_out(
    table: pd.DataFrame, fits: Mapping[Hashable, Fit], data: xr.DataArray, progress: Progress
) -> tuple[pd.DataFrame, list[str]]:
    """A table by model with further columns, which are NaN for a model without them; and notes."""
    densities = np.full((len(table), len(data)), np.nan)
    flagged: list[list[object]] = [[] for _ in table.index]
    notes = []
    progress.stage("Leaving each sample out", len(table))
    for row, key in enumerate(table.index):
        try:
            if key in fits:
                by_sample = _affordable(fits[key])
                densities[row] = by_sample["elpd"]
                flagged[row] = by_sample.index[by_sample["pareto_k"] > MAX_PARETO_K].tolist()
        except InputError as error:
            notes.append(str(error))
        except FIT_ERRORS as error:  # The fits and their evidences must not be lost.
            notes.append(f"Leave-one-out failed for {key} ({error}): use folds=, which refits.")
        progress.advance()
    if doubted := [str(key) for key, ids in zip(table.index, flagged, strict=True) if ids]:
        notes.append(
            f"elpd_loo may be too high for {', '.join(doubted)}, as Pareto's k-hat is over "
            f"{MAX_PARETO_K} for the samples in {FLAGGED}: where that could change the order, use "
            "folds=, which refits."
        )
    if not np.isnan(densities).all():
        notes += repeats_note(data)
    columns = {
        "elpd_loo": densities.sum(1),
        "elpd_loo_error": total_errors(densities, data),
        "loo_difference_error": difference_errors(densities, data),
        FLAGGED: flagged,
    }
    return table.assign(**columns), list(dict.fromkeys(notes))


def _affordable(fit: Fit) -> pd.DataFrame:
    if len(fit.observations.data) > MAX_SAMPLES:
        raise InputError(
            f"With over {MAX_SAMPLES:,} samples, leave-one-out is left out for its time: call "
            "leave_one_out() on each of the fits."
        )
    return fit.leave_one_out()
