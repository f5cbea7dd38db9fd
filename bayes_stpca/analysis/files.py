"""The files of a run: the fit first, so that nothing later can lose it, and the summary last."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._files import write_csv, write_json
from bayes_stpca._progress import Progress
from bayes_stpca.analysis import tables
from bayes_stpca.analysis.folder import FIT, SUMMARY, Folder
from bayes_stpca.analysis.summary import summary
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.assessment.steps import Steps
from bayes_stpca.inference.methods import METHODS
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import DRAWS, Settings
from bayes_stpca.report.page import write_page
from bayes_stpca.results.fit import Fit, load
from bayes_stpca.results.storage import saved_bytes

REPORT = "report.html"
PREDICTIONS = "predictions.csv"
RUN_FILES = (FIT, "scores.csv", "loadings.csv", REPORT, SUMMARY)
_STUDY_TABLES = ("effects.csv", "regions.csv", "effect_maps.csv", "validation.csv", "outliers.csv")
ANALYSIS_FILES = (*RUN_FILES[:-2], *_STUDY_TABLES, PREDICTIONS, REPORT, SUMMARY)

_TABLES: dict[str, Callable[[Assessment], pd.DataFrame]] = {
    "scores.csv": lambda assessment: tables.scores(assessment.fit),
    "loadings.csv": lambda assessment: tables.loadings(assessment.fit),
    "effects.csv": tables.effects,
    "regions.csv": tables.regions,
    "effect_maps.csv": tables.maps,
    "validation.csv": tables.validation,
    "outliers.csv": tables.outliers,
}


def unfinished_fit(folder: Folder, data: xr.DataArray) -> Fit | None:
    """The fit of a run that was cut short, if the folder has one. Other data are refused now."""
    if folder.unfinished_fit is None:
        return None
    try:
        fit = load(folder.unfinished_fit)
    except InputError as error:
        raise folder.occupied(f"{FIT}, which cannot be read") from error
    fitted = fit.observations.data
    if fitted.shape[1:] != data.shape[1:] or len(fitted) > len(data):
        raise folder.occupied(f"{FIT}, of other data")
    return fit


def require_room(folder: Folder, posterior: Posterior, method: str, settings: Settings) -> None:
    """Refuse to sample what the folder could not keep."""
    chains = settings.chains if METHODS[method].is_exact else 1
    draws = chains * (settings.draws or DRAWS)
    folder.require_room(saved_bytes(posterior.model, posterior.observations, draws))


def require_same_run(
    folder: Folder, fit: Fit, posterior: Posterior, method: str, settings: Settings
) -> None:
    """Refuse an unfinished run's fit, unless these arguments would give that very one."""
    saved = json.loads(fit.idata.attrs["settings"])
    asked = settings._asdict()
    if not METHODS[method].is_exact:  # An approximation saves its default draws, and no chains.
        asked = {"seed": settings.seed, "draws": settings.draws or saved.get("draws")}
    is_same = (
        fit.is_exact == METHODS[method].is_exact  # One exact sampler may hand over to the other.
        and all(saved.get(name) == value for name, value in asked.items())
        and fit.model == posterior.model
        and fit.observations.data.equals(posterior.observations.data)
    )
    if not is_same:
        raise folder.occupied(f"{FIT}, of other data or options")


def keep_fit(fit: Fit, folder: Folder) -> None:
    """Save a fit in place of the folder's earlier result; or elsewhere, if that fails."""
    try:
        fit.save(folder.path / FIT)
    except (OSError, InputError) as error:
        rescued = Path(tempfile.mkdtemp(prefix="bayes-stpca-")) / FIT
        fit.save(rescued)
        raise OSError(
            f"{folder.path / FIT} could not be written, so the fit is in {rescued}: run the same "
            f"command with --out {rescued.parent} to finish from it"
        ) from error
    folder.keep_only(FIT)


def write_results(
    assessment: Assessment,
    folder: Folder,
    *,
    predictions: pd.DataFrame | None = None,
    progress: bool = False,
) -> dict[str, str]:
    """Write the folder's files but for the fit, and give the reason for each that is missing."""
    steps = Steps()
    for name in filter(_TABLES.__contains__, folder.names):
        steps.attempt(name, partial(_write_table, assessment, folder.path / name))
    if predictions is not None:
        write = partial(write_csv, predictions.reset_index(), folder.path / PREDICTIONS)
        steps.attempt(PREDICTIONS, write)
    with Progress(progress) as bar:
        bar.stage("Drawing the report")
        steps.attempt(REPORT, partial(write_page, assessment, folder.path / REPORT))
    failures = {**assessment.failures, **steps.failures}
    steps.attempt(SUMMARY, lambda: write_json(summary(assessment, failures), folder.path / SUMMARY))
    return steps.failures


def _write_table(assessment: Assessment, path: Path) -> None:
    write_csv(_TABLES[path.name](assessment), path)
