"""The report: one HTML file that needs nothing else."""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files
from numbers import Real
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_stpca._errors import InputError
from bayes_stpca._files import atomic
from bayes_stpca._text import listed, rounded
from bayes_stpca.assessment.answers import size_of
from bayes_stpca.assessment.assess import assess
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.assessment.effects.places import place_of
from bayes_stpca.assessment.methods_paragraph import methods_paragraph, prior_lines
from bayes_stpca.assessment.steps import Steps
from bayes_stpca.assessment.verdicts import is_interpreted
from bayes_stpca.data.censoring import has_censoring
from bayes_stpca.data.columns import column_name, column_names
from bayes_stpca.data.describe import describe
from bayes_stpca.data.labellings import labellings
from bayes_stpca.diagnostics.calibration import Calibration
from bayes_stpca.report import (
    comparisons,
    components,
    gaps,
    maps,
    outliers,
    portraits,
    predictions,
    sampler,
    samples,
    tiles,
)
from bayes_stpca.report.canvas import Canvas
from bayes_stpca.report.overview import value_label
from bayes_stpca.report.reproduction import script
from bayes_stpca.report.tiles import Tile
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.selection.comparison import Comparison

_MAX_LOADING_PANELS = 24
_MAX_COMPONENTS = 12
_MAX_COLOURINGS = 4
_MAX_LEVELS = 200  # Of one label, that are listed.
_MAX_SAMPLES = 1000  # Whose scores are listed.
_MAX_REGIONS = 30  # That are listed.


def write_report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    approximations: comparisons.Fits | Fit | None = None,
    comparison: Comparison | None = None,
    calibration: Calibration | None = None,
    checks: pd.DataFrame | None = None,
    evidence: Evidence | None = None,
    effects: pd.DataFrame | None = None,
) -> Path:
    """Write a self-contained HTML report on a fit, and return its path.

    What cannot be computed for this fit is left out, and the page says why.

    Parameters
    ----------
    approximations
        Fits by name, to measure against `fit`, which must then be exact.
    comparison, calibration
        From `compare_models` and `calibrate`.
    checks, evidence, effects
        From `check_model`, `evidence` and `compare_effects`, if they are at hand. Else they are
        computed, the evidence only where the fit is an approximation or has some beside it.
    fit
        A fit by any method, fresh or loaded.
    path
        The HTML file, in a folder that exists.

    Returns
    -------
    The file's path.

    Raises
    ------
    InputError
        If the file cannot be written.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bs.write_report(fit, f"{folder}/report.html").name
    'report.html'
    """
    require_fit(fit)
    target = Path(path).expanduser()
    if not target.parent.is_dir() or target.is_dir():
        raise InputError(f"{target} cannot be written: give a file in a folder that exists.")
    fits = {} if approximations is None else comparisons.named_fits(approximations)
    assessment = assess(
        fit,
        Steps(),
        approximations=fits,
        with_evidence=not fit.is_exact,
        with_leave_one_out=True,
        checks=checks,
        evidence=evidence,
        effects=effects,
    )
    if refusal := assessment.failures.get("check_approximation"):
        raise InputError(refusal)
    write_page(replace(assessment, comparison=comparison, calibration=calibration), target)
    return target


def write_page(assessment: Assessment, path: Path) -> None:
    """Draw an assessment. A figure that cannot be drawn gives way to the reason."""
    drawing = Steps()
    drawn = {
        name: drawing.attempt(name, partial(_tiles, draw)) or []
        for name, draw in _figures(assessment).items()
    }
    opening = drawing.attempt("portrait", partial(_opening_pictures, assessment)) or []
    tiles.shrink([*opening, *(tile for figure in drawn.values() for tile in figure)])
    html = _template().render(
        {**vars(assessment), **_facts(assessment.fit)},
        opening=opening,
        figures=drawn,
        skipped={**assessment.failures, **assessment.omissions, **drawing.failures},
        listed_regions=_listed_regions(assessment),
        methods=methods_paragraph(assessment),
        script=script(assessment.fit, assessment.approximations),
    )
    try:
        with atomic(path) as temporary:
            temporary.write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror or error}).") from error


def _tiles(draw: Callable[[], Figure]) -> list[Tile]:
    return tiles.cut(draw())


def _opening_pictures(assessment: Assessment) -> list[Tile]:
    """The main term's picture, for a wide screen and for a narrow one."""
    portrait = assessment.portrait
    if portrait is None:
        return []
    alt = f"The classes' means, and their difference: {portrait.difference.title}"
    drawn = (portraits.drawn(assessment.fit, portrait, narrow=each) for each in (False, True))
    return [tiles.uncut(figure, alt) for figure in drawn]


def _components_shown(fit: Fit) -> int:
    canvas = Canvas(fit.observations.features)
    each = 1 if canvas.is_line else 2 * len(canvas.images)
    return min(fit.model.n_components, _MAX_COMPONENTS, _MAX_LOADING_PANELS // each)


def _figures(assessment: Assessment) -> dict[str, Callable[[], Figure]]:
    """How to draw those that apply, by the names that the template knows."""
    figures = _figures_of_fit(assessment.fit)
    fit = assessment.fit
    for i, name in enumerate(fit.model.score_prior.effects.names):
        figures["shares"] = partial(maps.shares, fit)
        if name in assessment.maps:
            figures[f"effect {i}"] = partial(maps.drawn, fit, assessment.maps[name])
        if name in assessment.crossings:
            label = value_label(fit.observations.data)
            figures[f"cells {i}"] = partial(maps.cells, assessment.crossings[name], label)
        if name in assessment.validations:
            validation = assessment.validations[name]
            figures[f"validation {i}"] = partial(predictions.validation, validation)
    if assessment.outliers is not None:
        figures["outliers"] = partial(outliers.distances, assessment.outliers)
    if assessment.leave_one_out is not None:
        figures["leave_one_out"] = partial(outliers.leave_one_out, assessment.leave_one_out)
    if assessment.approximations:
        fits = assessment.approximations
        figures["approximation"] = partial(comparisons.approximation, fit, fits)
    if assessment.comparison is not None:
        figures["evidence"] = partial(comparisons.evidence, assessment.comparison)
    if assessment.calibration is not None:
        figures["calibration"] = partial(comparisons.calibration, assessment.calibration)
    return figures


def _figures_of_fit(fit: Fit) -> dict[str, Callable[[], Figure]]:
    figures: dict[str, Callable[..., Figure]] = {
        "data": samples.data,
        "prior_predictive": samples.prior_predictive,
        "prior_posterior": sampler.prior_posterior,
        "denoised": samples.denoised,
        "residuals": samples.residuals,
    }
    if shown := range(_components_shown(fit)):
        figures["loadings"] = partial(components.loadings, components=shown)
        scored = range(min(fit.model.n_components, _MAX_COMPONENTS))
        for i, by in enumerate(_colourings(fit)):
            figures[f"scores {i}"] = partial(samples.scores, by=by, components=scored)
        if not fit.model.loading_prior.rotates:
            figures["sparsity"] = partial(components.sparsity, components=shown)
    if "inclusion_probability" in fit.idata["feature_summary"]:
        figures["inclusion"] = components.inclusion
    data = fit.observations.data
    if fit.observations.features.flatten(data.isnull().values).any():
        figures["missing"] = gaps.missing
    if has_censoring(data):
        figures["censored"] = gaps.censored
    if fit.model.robust:
        figures["noise_scales"] = outliers.noise_scales
    if fit.is_exact:
        figures["ranks"] = sampler.ranks
        if "energy" in fit.idata["sample_stats"]:
            figures["energy"] = sampler.energy
    return {name: partial(draw, fit) for name, draw in figures.items()}


def _colourings(fit: Fit) -> Sequence[str | None]:
    """The column of every effect, and then others."""
    data = fit.observations.data
    columns = (column_name(data, name) for name in fit.model.score_prior.effects.names)
    effects = [name for name in columns if name]
    names = [*dict.fromkeys([*effects, *labellings(data)])]
    return names[: max(len(effects), _MAX_COLOURINGS)] or [None]


def _scores(fit: Fit) -> pd.DataFrame:
    """Each sample's id, labels and mean scores."""
    data = fit.observations.data
    means = fit.flat_draws(with_loadings=False).scores.mean(0)
    table = pd.DataFrame(
        {f"score {i}": c for i, c in enumerate(means.T[:_MAX_COMPONENTS].round(2))}
    )
    labels = pd.DataFrame({name: data[name].values for name in _colourings(fit) if name})
    return pd.concat([labels, table], axis=1).set_axis(data["sample"].values)


def _listed_regions(assessment: Assessment) -> pd.DataFrame | None:
    """The best regions of each term, with their places in words."""
    if assessment.regions is None or assessment.regions.empty:
        return None
    regions = assessment.regions.groupby("effect", sort=False).head(_MAX_REGIONS)
    features = assessment.fit.observations.features
    rows = regions.to_dict("records")
    table = {
        "place": [place_of(features, row) for row in rows],
        "difference": [size_of(assessment.fit, row) for row in rows],
        "log Bayes factor": regions["log_bayes_factor"].to_numpy(),
    }
    return pd.DataFrame(table, regions["effect"].to_numpy())


def _facts(fit: Fit) -> dict[str, object]:
    """What the page says of the fit itself."""
    data = fit.observations.data
    attrs = fit.idata.attrs
    canvas = Canvas(fit.observations.features)
    labels = {
        name: pd.Series(data[name].values).astype(str).value_counts(sort=False)
        for name in column_names(data)
        if data[name].dtype.kind != "f"
    }
    return {
        "name": type(fit.model).__name__,
        "source": str(data.attrs.get("source", "")),
        "description": describe(data, column_names(data)),
        "labels": labels,
        "most_levels": _MAX_LEVELS,
        "most_maps": maps.count_drawn(canvas),
        "most_regions": _MAX_REGIONS,
        "shown": _components_shown(fit),
        "scores": _scores(fit).head(_MAX_SAMPLES) if fit.model.n_components else None,
        "canvas": canvas,
        "priors": prior_lines(fit.model),
        "notes": fit.notes(fit.verdict()),
        "summary": fit.summary(),
        "sizes": fit.idata["posterior"].sizes,
        "seconds": attrs.get("seconds"),
        "settings": json.loads(attrs["settings"]),
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "cell": _cell,
        "interpreted_first": _interpreted_first,
        "listed": listed,
    }
    return environment.from_string((files(__package__) / "page.html.j2").read_text("utf-8"))


def _interpreted_first(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_index(key=lambda names: ~names.map(is_interpreted).astype(bool), kind="stable")


def _cell(value: object) -> str:
    """A table's entry."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "NO"
    if isinstance(value, int | np.integer) or not isinstance(value, Real):
        return str(value)
    return "–" if math.isnan(value) else rounded(float(value))
