"""`run` and `report`: one fit beside its approximations, with its checks and its files."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import xarray as xr

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.analysis import files
from bayes_stpca.analysis.folder import Folder
from bayes_stpca.analysis.privacy import columns_used_by, with_columns
from bayes_stpca.assessment.approximations import approximate, default_approximations
from bayes_stpca.assessment.assess import assess
from bayes_stpca.assessment.steps import Steps
from bayes_stpca.cli import outcome
from bayes_stpca.cli.choices import approximation_names
from bayes_stpca.cli.console import say
from bayes_stpca.cli.inspection import show
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.columns import column_names
from bayes_stpca.inference.methods import SAMPLERS
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models.base import Model
from bayes_stpca.report.page import write_page
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.components import scan_components


def run(
    model: Model,
    data: xr.DataArray,
    settings: Settings,
    folder: Folder,
    *,
    method: str,
    scan: bool,
    approximations: list[str] | None,
    carry: Sequence[str],
) -> int:
    """Fit, save, and only then check and draw. With `scan`, k is chosen first."""
    kept = with_columns(data, columns_used_by(model, data), carry)
    unfinished = files.unfinished_fit(folder, kept)
    comparison = None
    with numerics():
        observations = model.observe(kept)
        model.check_fits(observations)
        least = replace(model, n_components=1) if scan else model
        names = approximations and approximation_names(approximations, least)
        # A misspelt effect, or a fit that could not be finished, is refused before the scan.
        SAMPLERS[method].require_feasible(least.resolve(observations), observations, settings)
        for caution in anomalies(observations) + model.cautions():
            warnings.warn(caution, stacklevel=1)
        if scan:
            with Progress() as bar:
                comparison = scan_components(model, observations, settings.seed, bar)
            factors = comparison.table["log_bayes_factor"].items()
            listed = ", ".join(f"k = {k}: {factor:,.1f}" for k, factor in factors)
            say("", *comparison.notes, f"Log Bayes factors: {listed}", "")
            model = replace(model, n_components=comparison.best)
        posterior = Posterior(model.resolve(observations), observations)
        if comparison and (scanned := comparison.fits.get(comparison.best)):
            # Its mode and tables are ready, unless another model stood in.
            posterior = Posterior.behind(scanned) if scanned.model == posterior.model else posterior

    def sample() -> Fit:
        with numerics(), Progress() as bar:
            return SAMPLERS[method].fit(posterior, settings, bar)

    fit = outcome.saved_fit(folder, unfinished, posterior, method, settings, make=sample)
    steps = Steps()
    fits = approximate(fit, names or default_approximations(fit), steps, progress=True)
    assessment = assess(
        fit,
        steps,
        approximations=fits,
        with_evidence=True,
        with_leave_one_out=True,
        samples=data,
        progress=True,
    )
    assessment = replace(assessment, comparison=comparison)
    missing = files.write_results(assessment, folder, progress=True)
    return outcome.tell(assessment, folder, missing, in_full=True)


def report(path: Path, folder: Folder, *, laplace: bool) -> int:
    """Check and draw a saved fit."""
    fit = bs.load(path)
    say(f"Read {path}: {fit.headline}")
    show(fit.observations.data, column_names(fit.observations.data))
    steps = Steps()
    names = default_approximations(fit) if laplace and fit.is_exact else []
    fits = approximate(fit, names, steps, progress=True)
    assessment = assess(
        fit, steps, approximations=fits, with_evidence=True, with_leave_one_out=True, progress=True
    )
    (name,) = folder.names
    drawing = Steps()
    with Progress() as bar:
        bar.stage("Drawing the report")
        drawing.attempt(name, partial(write_page, assessment, folder.path / name))
    return outcome.tell(assessment, folder, drawing.failures, in_full=True)
