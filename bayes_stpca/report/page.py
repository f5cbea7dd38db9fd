"""The report: one HTML file that needs nothing else."""

import json
import math
import os
from collections.abc import Callable, Sequence
from importlib.resources import files
from numbers import Real
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_stpca._errors import InputError
from bayes_stpca._files import atomic
from bayes_stpca._runtime import Result
from bayes_stpca.analysis.effects.table import compare_effects
from bayes_stpca.data.describe import describe
from bayes_stpca.data.labellings import labellings
from bayes_stpca.diagnostics.approximation import check_approximation
from bayes_stpca.diagnostics.calibration import Calibration
from bayes_stpca.diagnostics.model_checks import check_model
from bayes_stpca.inference.marginal_likelihood.evidence import evidence as evidence_of
from bayes_stpca.report import (
    comparisons,
    components,
    findings,
    gaps,
    maps,
    outliers,
    sampler,
    samples,
    tiles,
)
from bayes_stpca.report.canvas import Canvas
from bayes_stpca.report.reproduction import script
from bayes_stpca.report.verdicts import is_interpreted, verdicts
from bayes_stpca.results import layout
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.selection.comparison import Comparison

_MAX_LOADING_PANELS = 24
_MAX_COMPONENTS = 12
_MAX_COLOURINGS = 4
_MAX_LEVELS = 200  # Of one label, that are listed.
_MAX_SAMPLES = 1000  # Whose scores are listed.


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
        Fits by name, to measure against `fit`, which must then be by `nuts`.
    comparison, calibration
        From `compare_models` and `calibrate`.
    checks, evidence, effects
        From `check_model`, `evidence` and `compare_effects`, if they are at hand. Else the checks
        are computed, the evidence is where there are approximations, and the effects are compared.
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
    given = {}
    if comparison is not None:
        given["evidence"] = tiles.cut(comparisons.evidence(comparison))
    if calibration is not None:
        given["calibration"] = tiles.cut(comparisons.calibration(calibration))
    skipped: dict[str, str] = {}

    def attempt(name: str, compute: Callable[[], Result]) -> Result | None:
        try:
            return compute()
        except InputError as error:
            skipped[name] = str(error)
            return None

    if evidence is None and (fits or not fit.is_exact):
        evidence = attempt("log evidence", lambda: evidence_of(fit, progress=False))
    table = None
    if fits:
        standard = evidence or Evidence(math.nan, math.nan, "failed", (skipped["log evidence"],))
        table = check_approximation(fit, fits, evidence=standard)
    if checks is None:
        checks = attempt("checks", lambda: check_model(fit))
    if effects is None and fit.model.score_prior.effects.names:
        effects = attempt("effects", lambda: compare_effects(fit, progress=False))
    count = _components_shown(fit)
    distances = attempt("outliers", lambda: findings.distances(fit))
    if distances is not None:
        given["outliers"] = tiles.cut(outliers.distances(distances))
    drawn = given | {
        name: attempt(name, lambda draw=draw: tiles.cut(draw())) or []  # type: ignore[misc]
        for name, draw in _figures(fit, fits, range(count)).items()
    }
    tiles.shrink([tile for figure in drawn.values() for tile in figure])

    answers = verdicts(fit, checks, table)
    html = _template().render(
        _facts(fit),
        findings=findings.findings(fit, effects),
        trust=findings.trust(fit, effects, answers),
        verdicts=answers,
        effects=effects,
        figures=drawn,
        skipped=skipped,
        shown=count,
        checks=checks,
        distances=distances,
        approximation=table,
        fits=fits,
        evidence=evidence,
        comparison=comparison,
        calibration=calibration,
        script=script(fit, fits),
    )
    try:
        with atomic(target) as temporary:
            temporary.write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{target} cannot be written ({error.strerror or error}).") from error
    return target


def _components_shown(fit: Fit) -> int:
    canvas = Canvas(fit.observations.features)
    each = 1 if canvas.is_line else 2 * len(canvas.images)
    return min(fit.model.n_components, _MAX_COMPONENTS, _MAX_LOADING_PANELS // each)


def _figures(fit: Fit, fits: comparisons.Fits, shown: range) -> dict[str, Callable[[], Figure]]:
    """How to draw those that apply to this fit, by the names that the template knows."""
    figures: dict[str, Callable[..., Figure]] = {
        "data": lambda: samples.data(fit),
        "prior_predictive": lambda: samples.prior_predictive(fit),
        "prior_posterior": lambda: sampler.prior_posterior(fit),
        "denoised": lambda: samples.denoised(fit),
        "residuals": lambda: samples.residuals(fit),
    }
    if shown:
        figures["loadings"] = lambda: components.loadings(fit, components=shown)
        some = range(min(fit.model.n_components, _MAX_COMPONENTS))
        for i, by in enumerate(_colourings(fit)):
            figures[f"scores {i}"] = lambda by=by: samples.scores(fit, by=by, components=some)
        for i, name in enumerate(fit.model.score_prior.effects.names):
            figures["shares"] = lambda: maps.shares(fit)
            if name != "group":
                figures[f"effect {i}"] = lambda n=name: maps.drawn(fit, maps.effect_maps(fit)[n])
        if not fit.model.loading_prior.rotates:
            figures["sparsity"] = lambda: components.sparsity(fit, components=shown)
    if "inclusion_probability" in fit.idata["feature_summary"]:
        figures["inclusion"] = lambda: components.inclusion(fit)
    if fit.observations.has_gaps:
        figures["missing"] = lambda: gaps.missing(fit)
    if fit.model.robust:
        figures["noise_scales"] = lambda: outliers.noise_scales(fit)
    if fit.is_exact:
        figures |= {"ranks": lambda: sampler.ranks(fit), "energy": lambda: sampler.energy(fit)}
    if fits:
        figures["approximation"] = lambda: comparisons.approximation(fit, fits)
    return figures


def _colourings(fit: Fit) -> Sequence[str | None]:
    """Every effect, and then other variables."""
    effects = fit.model.score_prior.effects.names
    names = [*dict.fromkeys([*effects, *labellings(fit.observations.data)])]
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


def _facts(fit: Fit) -> dict[str, object]:
    """What the page says of the fit itself."""
    data = fit.observations.data
    attrs = fit.idata.attrs
    labels = {
        name: pd.Series(coordinate.values).astype(str).value_counts(sort=False)
        for name, coordinate in layout.sample_coordinates(data).items()
        if name != "sample" and coordinate.dtype.kind != "f"
    }
    return {
        "fit": fit,
        "name": type(fit.model).__name__,
        "source": str(data.attrs.get("source", "")),
        "description": describe(data),
        "labels": labels,
        "most_levels": _MAX_LEVELS,
        "most_maps": maps.count_drawn(Canvas(fit.observations.features)),
        "scores": _scores(fit).head(_MAX_SAMPLES) if fit.model.n_components else None,
        "canvas": Canvas(fit.observations.features),
        "priors": fit.model.describe(),
        "notes": fit.notes(fit.verdict()),
        "summary": fit.summary(),
        "sizes": fit.idata["posterior"].sizes,
        "seconds": attrs.get("seconds"),
        "settings": json.loads(attrs["settings"]),
        "versions": json.loads(attrs["versions"]),
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"cell": _cell, "interpreted_first": _interpreted_first}
    return environment.from_string((files(__package__) / "page.html.j2").read_text("utf-8"))


def _interpreted_first(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_index(key=lambda names: ~names.map(is_interpreted).astype(bool), kind="stable")


def _cell(value: object) -> str:
    """A table's entry. Large numbers keep a decimal, as evidences differ in their last digits."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "NO"
    if isinstance(value, int | np.integer) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    if math.isnan(number):
        return "–"
    return f"{number:,.1f}".removesuffix(".0") if 100 <= abs(number) < 1e9 else f"{number:.4g}"
