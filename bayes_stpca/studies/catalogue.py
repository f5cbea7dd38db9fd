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
from bayes_stpca.studies.folder import MANIFEST
from bayes_stpca.studies.runner import run_study
from bayes_stpca.studies.summaries import ExperimentPlan, Summary, tally, write_summary

# Each makes its plan from whether the size is full and, if it takes files, their data by name.
EXPERIMENTS: dict[str, Callable[..., ExperimentPlan]] = {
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
    """Run or resume a named experiment, and write `results.nc`, `summary.md` and figures to `out`.

    Parameters
    ----------
    name
        One of `EXPERIMENTS`.
    size
        "quick" shows that the study runs; only "full" supports conclusions.
    files, reading
        Data sets for "ladder" or "classification", and the options with which `read` opens each.
    out, workers, client, seed, progress
        As for `run_study`.

    Examples
    --------
    >>> from bayes_stpca.studies.catalogue import run_named
    >>> results = run_named("thesis", out="thesis-quick")  # doctest: +SKIP
    """
    require_choice("name", name, tuple(EXPERIMENTS))
    require_choice("size", size, ("quick", "full"))
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if paths and name not in _TAKE_FILES:
        raise InputError(f"{name} simulates its data: only {' and '.join(_TAKE_FILES)} take files.")
    folder = Path(out).expanduser()
    if not (folder / MANIFEST).exists() and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files than a study's: choose an empty folder.")
    _require_same_results(folder / "results.nc", name, size)
    labels = [Path(path).name for path in paths]
    if len(set(labels)) < len(labels):
        labels = [str(path) for path in paths]
    sets = {label: read(path, **reading or {}) for label, path in zip(labels, paths, strict=True)}
    is_full = size == "full"
    plan = EXPERIMENTS[name](is_full, sets) if name in _TAKE_FILES else EXPERIMENTS[name](is_full)

    results = run_study(
        plan.experiment,
        plan.grid,
        out=folder,
        name=f"{name} ({size})",
        version=plan.version,
        replicates=plan.replicates,
        seed=seed,
        workers=workers,
        client=client,
        progress=progress,
    ).assign_attrs(study=name, size=size, description=plan.description)
    with atomic(folder / "results.nc") as temporary:
        results.to_netcdf(temporary, engine="h5netcdf")
    write_summary(f"Study: {name} ({size}, seed {seed})", _summary(plan, results), folder)
    return results


def _require_same_results(path: Path, name: str, size: str) -> None:
    """Refuse to replace another experiment's results, which a folder without a name would allow."""
    if path.exists():
        with xr.open_dataset(path, engine="h5netcdf") as results:
            held = (results.attrs.get("study"), results.attrs.get("size"))
        if held != (name, size):
            raise InputError(
                f"{path.parent} holds a study with other settings ({held[0]}, {held[1]}): restore "
                "them to resume, or choose another folder."
            )


def _summary(plan: ExperimentPlan, results: xr.Dataset) -> Summary:
    if results.attrs["size"] == "quick":
        yield "The quick size only shows that the study runs: draw no conclusion from it."
    yield plan.description
    yield "Unreliable fits are counted, and stay in every table. A failed run has no result."
    if "reliable" in results:
        yield from plan.summary(results)
    else:
        yield tally(results, next(iter(plan.grid)))
    failures = results["failure"].to_series()
    if results.attrs["failed"]:
        yield "## Failed runs"
        messages = failures[failures != ""].str.split().str.join(" ")
        yield messages.value_counts().rename("runs").to_frame()
