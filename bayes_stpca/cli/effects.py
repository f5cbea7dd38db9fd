"""`analyse` and `predict`: from a file to the study's answer, and on to new samples."""

import json
from pathlib import Path
from typing import Any

import xarray as xr

import bayes_stpca as bs
from bayes_stpca._errors import require_count
from bayes_stpca._files import write_csv, write_json
from bayes_stpca._runtime import Progress, numerics
from bayes_stpca.cli import choices, tables
from bayes_stpca.cli import run as analysis
from bayes_stpca.cli.console import DONE, UNRELIABLE, complain, say
from bayes_stpca.cli.output import Folder
from bayes_stpca.data.labellings import classes, labellings
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.report.findings import distances
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.choice.choose import Choice
from bayes_stpca.selection.choice.validation import cross_validate

FILES = (*analysis.FILES, "effects.csv", "effect_maps.csv", "outliers.csv")
PREDICTIONS = "predictions.csv"
SIMULATED = {"n_samples": 48, "batches": 4}


def analyse(
    data: xr.DataArray,
    design: dict[str, Any],
    components: int | None,
    settings: nuts.Settings,
    folder: Folder,
) -> int:
    """Choose, fit, save, and only then check and draw. `design` has the flags that were given."""
    k = None if components is None else require_count("--components", components)
    effects, notes = study_effects(data, design)
    design = design | {"effects": effects}
    with numerics():
        nuts.require_feasible(*bs.StPCA(k or 1, **design).prepare(data), settings)
    say(*(f"Note: {note}" for note in notes), f"Effects: {', '.join(effects) or 'none'}")
    choice = bs.choose_model(data, components=k, seed=settings.seed, **design)
    say("", f"Chose {choice.code}")
    with numerics(), Progress() as bar:
        fit = nuts.sample(Posterior.of(choice.model, data), settings, bar)
    fit.idata.attrs["candidates"] = choice.candidates
    fit.idata.attrs["notes"] = json.dumps(notes + json.loads(fit.idata.attrs["notes"]))
    fit.save(folder.path / "fit.nc")
    folder.keep_only("fit.nc")

    outcome = analysis.Outcome(fit, settings.seed, choice=choice)
    outcome.attempt("validation", _validate, fit, choice, settings.seed, folder)
    outcome.check(None)
    for name, content in {
        "scores.csv": lambda: tables.scores(fit),
        "loadings.csv": lambda: tables.loadings(fit),
        "effects.csv": lambda: tables.effects(fit, outcome.effects),
        "effect_maps.csv": lambda: tables.maps(fit),
        "outliers.csv": lambda: distances(fit).reset_index(),
    }.items():
        outcome.write(folder.path / name, write_csv, content)
    outcome.draw(folder.path / "report.html")
    outcome.write(folder.path / "summary.json", write_json, outcome.summary)
    return outcome.conclude(folder, FILES, with_fit=False)


def study_effects(data: xr.DataArray, design: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Those that were asked for, or else the label and the batch; always the group; and notes."""
    effects = list(design.get("effects", ()))
    notes = []
    taken = (*effects, *design.get("adjust", ()), design.get("drift"))
    for name in ("group",) if effects else ("label", "group", "batch"):
        if name in taken or name not in data.coords or data[name].dims != ("sample",):
            continue
        count = len(classes(data, name)[0])
        if count == len(data):
            notes.append(f"Each sample is a {name} of its own, so {name} is not an effect.")
        elif count == 1:
            notes.append(f"All samples are of one {name}, so {name} is not an effect.")
        else:
            effects.append(name)
    if not (design.get("effects") or "label" in effects):
        others = [name for name in labellings(data) if name not in (*taken, *effects)]
        remedy = f"--effects {others[0]}" if others else "--label or --sample-sheet"
        notes.append(f"There are no labels to compare: name some, as with {remedy}.")
    return effects, notes


def _validate(fit: Fit, choice: Choice, seed: int, folder: Folder) -> None:
    """Kept in the fit, since only here is it known which models competed."""
    fit.idata.attrs["validation"] = "null"  # So that no failure leaves a flattering stand-in.
    try:
        if fit.model.effects:
            with Progress() as bar:
                found = cross_validate(fit.observations.data, fit.model, choice.rivals, seed, bar)
            fit.idata.attrs["validation"] = json.dumps(found and found._asdict())
    finally:
        fit.save(folder.path / "fit.nc")


def predict(
    path: Path, file: str, reading: dict[str, Any], effect: str | None, folder: Folder, name: str
) -> int:
    """Write each new sample's prediction, scores and distances."""
    fit = bs.load(path)
    say(f"Read {path}: {str(fit).splitlines()[0]}")
    new = choices.read_data(file, reading)
    dims = fit.observations.features.dims
    if len(dims) == 1 and new.dims[1:] == ("feature",):  # A table's header names no axis.
        new = new.rename(feature=dims[0])
    asked = [other for other in fit.model.score_prior.effects.effects if other != "group"]
    effect = effect or next(iter(asked), None)
    table = tables.predictions(fit, new, effect)
    write_csv(table, folder.path / name)
    if effect is None:
        say("", "The fit has no effect to predict, so there are only scores and distances.")
    elif "predicted" in table:
        counts = table["predicted"].value_counts().items()
        say("", f"Predicted {effect}: {', '.join(f'{level} × {n}' for level, n in counts)}")
    else:
        say("", f"Predicted {effect}: from {table['mean'].min():.4g} to {table['mean'].max():.4g}")
    if odd := int(table["flagged"].sum()):
        say(f"Unlike the training samples, and so flagged as doubtful: {odd} of {len(table)}.")
    for problem in fit.problems:
        complain("Warning", f"The fit is not reliable. {problem}")
    say(f"Wrote {folder.path / name}")
    return DONE if fit.reliable else UNRELIABLE
