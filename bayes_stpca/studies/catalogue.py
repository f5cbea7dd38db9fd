"""The papers' experiments, by name."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from bayes_stpca._errors import InputError, require_choice
from bayes_stpca._files import atomic
from bayes_stpca.data.read import read
from bayes_stpca.studies import classification, ladder, selection, thesis
from bayes_stpca.studies.findings import Findings, Plan, tally, write_findings
from bayes_stpca.studies.runner import run_study

# Each makes its plan from whether the size is full and, if it takes files, their data by name.
STUDIES: dict[str, Callable[..., Plan]] = {
    "thesis": thesis.recovery,
    "thesis-components": thesis.components,
    "thesis-kernels": thesis.kernels,
    "ladder": ladder.plan,
    "selection": selection.plan,
    "classification": classification.plan,
}
_TAKE_FILES = ("ladder", "classification")


def run_named(
    name: str,
    *,
    out: str | os.PathLike[str],
    size: str = "quick",
    files: Sequence[str | os.PathLike[str]] = (),
    reading: Mapping | None = None,
    workers: int | None = None,
    client: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Run or resume one of `STUDIES`, and write `results.nc`, `summary.md` and figures to `out`.

    Parameters
    ----------
    size
        "quick" shows that the study runs; only "full" supports conclusions.
    files, reading
        Data sets for "ladder" or "classification", and the options with which `read` opens each.
    out, workers, client, seed, progress
        As for `run_study`.
    """
    require_choice("name", name, tuple(STUDIES))
    require_choice("size", size, ("quick", "full"))
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if paths and name not in _TAKE_FILES:
        raise InputError(f"{name} simulates its data: only {' and '.join(_TAKE_FILES)} take files.")
    folder = Path(out).expanduser()
    if not (folder / "study.json").exists() and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files than a study's: choose an empty folder.")
    labels = [Path(path).name for path in paths]
    if len(set(labels)) < len(labels):
        labels = [str(path) for path in paths]
    sets = {label: read(path, **reading or {}) for label, path in zip(labels, paths, strict=True)}
    plan = STUDIES[name](size == "full", *([sets] if name in _TAKE_FILES else []))

    results = run_study(
        plan.experiment,
        plan.grid,
        out=folder,
        replicates=plan.replicates,
        seed=seed,
        workers=workers,
        client=client,
        progress=progress,
    ).assign_attrs(study=name, size=size, description=plan.description)
    with atomic(folder / "results.nc") as temporary:
        results.to_netcdf(temporary, engine="h5netcdf")
    write_findings(f"Study: {name} ({size}, seed {seed})", _findings(plan, results), folder)
    return results


def _findings(plan: Plan, results: xr.Dataset) -> Findings:
    if results.attrs["size"] == "quick":
        yield "The quick size only shows that the study runs: draw no conclusion from it."
    yield plan.description
    yield "Unreliable fits are counted, and stay in every table. A failed run has no result."
    if "reliable" in results:
        yield from plan.findings(results)
    else:
        yield tally(results, next(iter(plan.grid)))
    failures = results["failure"].to_series()
    if results.attrs["failed"]:
        yield "## Failed runs"
        messages = failures[failures != ""].str.split().str.join(" ")
        yield messages.value_counts().rename("runs").to_frame()
