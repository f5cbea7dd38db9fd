"""`compare`, `calibrate` and `study`: the commands that make many fits."""

import warnings
from pathlib import Path
from typing import Any

import xarray as xr

import bayes_stpca as bs
from bayes_stpca._errors import InputError
from bayes_stpca._files import atomic, write_csv, write_json
from bayes_stpca.analysis import tables
from bayes_stpca.analysis.folder import Folder, require_writable
from bayes_stpca.cli import choices
from bayes_stpca.cli.console import DONE, UNRELIABLE, say
from bayes_stpca.data.describe import describe
from bayes_stpca.inference.sampling.nuts import Settings
from bayes_stpca.models.base import Model

COMPARISON_FILES = ("summary.json", "comparison.csv")
CALIBRATION_FILES = ("summary.json", "calibration.csv", "calibration.png")


def compare(
    models: dict[Any, Model],
    data: xr.DataArray,
    folder: Folder,
    method: str,
    folds: int | None,
    settings: Settings,
) -> int:
    """Print and write a comparison. It counts as failed if its winner is not reliable."""
    with warnings.catch_warnings():  # The notes say it.
        warnings.filterwarnings("ignore", ".* has the highest evidence, but is not reliable")
        comparison = bs.compare_models(
            models, data, method=method, folds=folds, **settings._asdict()
        )
    say("", str(comparison))
    summary = {
        "best": comparison.best,
        "reliable": comparison.reliable,
        "notes": comparison.notes,
        "table": tables.records(comparison.table),
        "sensitivity": tables.records(comparison.sensitivity),
        "models": {key: repr(fit.model) for key, fit in comparison.fits.items()},
        "data": describe(data),
        "settings": {"method": method, "folds": folds, **settings._asdict()},
    }
    write_csv(comparison.table.reset_index(), folder.path / "comparison.csv")
    write_json(summary, folder.path / "summary.json")
    say("", f"Wrote {', '.join(COMPARISON_FILES)} to {folder.path}")
    return DONE if comparison.reliable else UNRELIABLE


def calibrate(
    model: Model, data: xr.DataArray, folder: Folder, method: str, replicates: int, seed: int
) -> int:
    """Print and write a simulation-based calibration."""
    settings: dict[str, Any] = {"method": method, "replicates": replicates, "seed": seed}
    calibration = bs.calibrate(model, like=data, **settings)
    say("", str(calibration))
    summary = {
        "passed": calibration.passed,
        "notes": calibration.notes,
        "table": tables.records(calibration.table),
        "unreliable": calibration.unreliable,
        "failures": calibration.failures,
        "model": repr(model),
        "data": describe(data),
        "settings": settings,
    }
    write_csv(calibration.table.reset_index(), folder.path / "calibration.csv")
    write_json(summary, folder.path / "summary.json")
    with atomic(folder.path / "calibration.png") as temporary:
        bs.plots.calibration(calibration).savefig(temporary, format="png", dpi=150)
    say("", f"Wrote {', '.join(CALIBRATION_FILES)} to {folder.path}")
    return DONE if calibration.passed else UNRELIABLE


def study(
    name: str | None,
    files: list[str],
    reading: dict[str, Any],
    size: str,
    out: Path | None,
    options: dict[str, Any],
) -> int:
    """Run a named study, which writes its own results, or list the names."""
    from bayes_stpca.studies.catalogue import EXPERIMENTS, run_named

    if name is None:
        say("Studies:", *(f"  {known}" for known in EXPERIMENTS))
        return DONE
    name = choices.one_of("NAME", name, EXPERIMENTS)
    size = choices.one_of("--size", size, ("quick", "full"))
    folder = out.expanduser() if out else Path(f"bayes-stpca-{name}-{size}")
    require_writable(folder)
    if reading and not files:
        raise InputError(f"--{min(reading).replace('_', '-')} says how to read FILES: give some.")
    for file in files:
        choices.read_data(file, reading)
    if not files:
        say("No FILES were given, so the data are simulated, not measured.")
    results = run_named(name, out=folder, size=size, files=files, reading=reading, **options)
    say("", f"Wrote the results of {name} ({size}) to {folder}")
    if failed := results.attrs.get("failed", 0):
        say(f"{failed} of its runs failed. The same command tries them again.")
    return UNRELIABLE if failed else DONE
