"""Run an experiment over a grid, with replicates, in a folder from which it can resume."""

import inspect
import json
import math
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from joblib import cpu_count
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._files import atomic, write_json
from bayes_stpca.studies.backends import run_locally, run_on_dask
from bayes_stpca.studies.fingerprint import fingerprint
from bayes_stpca.studies.tasks import RESERVED_NAMES, Record, Task, assemble, coordinate

Grid = Mapping[str, Iterable[object]]
Level = dict[object, object]  # A dimension's objects, by label.
MAX_RUNS = 10**7  # Each has a file, and a record in memory.


def run_study(
    experiment: Callable[..., Mapping],
    grid: Grid,
    *,
    out: str | os.PathLike[str],
    replicates: int = 1,
    seed: int = 0,
    workers: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Call `experiment(seed=..., **cell)` for every cell of `grid`, `replicates` times.

    Parameters
    ----------
    experiment
        Returns a mapping from names to numbers or small DataArrays. Its `seed` depends on the
        replicate and not on the cell, so methods that simulate from it see the same data.
    grid
        For each dimension, a list of numbers or text, or a mapping from labels to any objects that
        pickle: models, data, functions. The last dimension varies fastest, so put first those that
        change array shapes, and workers will compile less.
    out
        The folder that keeps each result as it arrives. A second call runs only what is missing or
        has failed. It is refused if the grid and its objects, `replicates`, `seed` or the
        experiment's own code have changed; a change in a function that it calls goes unnoticed.
    workers
        The number of local processes, by default one a core. They are spawned, so a script must
        call this function under `if __name__ == "__main__":`.
    client
        A Dask client or a scheduler's address, to use in place of local processes. While the
        cluster has no workers, the study waits for one.
    replicates
        How often each cell is run.
    seed
        The same seed gives the same result.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Each result, as floats, over the grid's dimensions, `replicate` and its own dimensions. Where
    the experiment failed the results are NaN and the variable `failure` says why; the attribute
    `failed` counts these, and a warning is given.

    Raises
    ------
    InputError
        If the grid is not valid, or `out` holds another study.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> def experiment(seed, size):
    ...     return {"square": size**2}
    >>> bs.run_study(experiment, {"size": [1, 2]}, out="study")  # doctest: +SKIP
    """
    replicates = require_count("replicates", replicates)
    seed = require_count("seed", seed, minimum=0)
    if workers is not None and client is not None:
        raise InputError("Give workers or client, not both: a cluster has its own workers.")
    n_workers = cpu_count() if workers is None else require_count("workers", workers)
    levels = _read_grid(grid)
    _check_signature(experiment, levels)
    if (runs := replicates * math.prod(map(len, levels.values()))) > MAX_RUNS:
        raise InputError(
            f"{runs:,} runs are past the limit of {MAX_RUNS:,}: use fewer replicates or cells."
        )
    # 31 bits, which every library accepts as a seed.
    seeds = np.random.SeedSequence(seed).generate_state(replicates).astype(int) >> 1
    tasks = _plan(experiment, levels, seeds.tolist())

    folder = Path(out)
    settings = {"experiment": fingerprint(experiment), "replicates": replicates, "seed": seed}
    settings["grid"] = [
        [dim, [[str(label), fingerprint(value)] for label, value in level.items()]]
        for dim, level in levels.items()
    ]
    _claim(folder, settings)

    records = {task.position: _load(_record_path(folder, task)) for task in tasks}
    pending = [task for task in tasks if "results" not in records[task.position]]
    outcomes = run_locally(pending, n_workers) if client is None else run_on_dask(pending, client)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    display = Progress(*columns, console=Console(stderr=True), disable=not progress)
    with closing(outcomes), display:
        bar = display.add_task("Study", total=len(tasks), completed=len(tasks) - len(pending))
        failed = 0
        for task, record in outcomes:
            with atomic(_record_path(folder, task)) as temporary:
                temporary.write_text(json.dumps(record), encoding="utf-8")
            records[task.position] = record
            failed += "failure" in record
            display.update(bar, advance=1, description=f"Study, {failed} failed")

    axes = {dim: coordinate(list(level)) for dim, level in levels.items()}
    dataset = assemble(records, axes | {"replicate": np.arange(replicates)})
    _warn_of_failures(dataset["failure"], folder)
    return dataset.assign_coords(seed=("replicate", seeds))


def _read_grid(grid: Grid) -> dict[str, Level]:
    if not isinstance(grid, Mapping):
        raise InputError(f"grid must map names to their values, not be a {type(grid).__name__}.")
    levels = {}
    for dim, values in grid.items():
        if not isinstance(dim, str) or dim in RESERVED_NAMES:
            raise InputError(f"A dimension's name must be text other than {RESERVED_NAMES}.")
        if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
            raise InputError(f"grid[{dim!r}] must be a list or a mapping, not {values!r}.")
        labels = list(values)
        if not all(label is None or np.isscalar(label) for label in labels):
            raise InputError(f"grid[{dim!r}] must list numbers or text, or map those to objects.")
        if not labels or len(set(coordinate(labels))) < len(labels):
            raise InputError(f"grid[{dim!r}] must hold at least one value, and none twice.")
        levels[dim] = dict(values) if isinstance(values, Mapping) else {x: x for x in labels}
    return levels


def _check_signature(experiment: Callable, dims: Iterable[str]) -> None:
    try:
        inspect.signature(experiment).bind(seed=0, **dict.fromkeys(dims))
    except TypeError as error:
        raise InputError(
            f"The experiment must take seed and the grid's dimensions by keyword: {error}."
        ) from None


def _plan(experiment: object, levels: dict[str, Level], seeds: list[int]) -> list[Task]:
    """Every task, with the replicates of a cell side by side."""
    try:
        function = cloudpickle.dumps(experiment)
        pickled = {dim: list(map(cloudpickle.dumps, levels[dim].values())) for dim in levels}
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"The experiment and the grid's objects must pickle: {error}.") from error
    tasks = []
    for position in np.ndindex(*map(len, pickled.values()), len(seeds)):
        cell = {dim: pickled[dim][i] for dim, i in zip(pickled, position[:-1], strict=True)}
        tasks.append(Task(position, function, cell, seeds[position[-1]]))
    return tasks


def _claim(folder: Path, settings: Record) -> None:
    """Start a study in `folder`, or make sure that the one there has these settings."""
    path = folder / "study.json"
    records = folder / "records"
    if path.exists() or records.exists():
        stored = _load(path)
        if changed := [name for name in settings if stored.get(name) != settings[name]]:
            raise InputError(
                f"{folder} holds a study with other settings ({', '.join(changed)}): "
                "restore them to resume, or choose another folder."
            )
    try:
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_json(settings, path)
        records.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"A study cannot be kept in {folder}: {error.strerror}.") from error


def _record_path(folder: Path, task: Task) -> Path:
    return folder / "records" / f"{'-'.join(map(str, task.position))}.json"


def _load(path: Path) -> Record:
    """The file's content, or nothing if it is absent or was cut short by a power failure."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return {}


def _warn_of_failures(failure: xr.DataArray, folder: Path) -> None:
    positions = np.argwhere(failure.values != "")
    if len(positions):
        first = failure[tuple(positions[0])]
        where = ", ".join(f"{dim}={first[dim].item()!r}" for dim in failure.dims)
        warnings.warn(
            f"{len(positions)} of {failure.size} runs failed, and their results are NaN; the "
            f"tracebacks are in {folder / 'records'}. The first, at {where}: {first.item()}",
            RuntimeWarning,
            stacklevel=3,
        )
