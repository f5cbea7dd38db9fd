"""Run an experiment over a grid, with replicates, in a folder from which it can resume."""

import inspect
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
from bayes_stpca.studies.backends import run_locally, run_on_dask
from bayes_stpca.studies.fingerprint import fingerprint, function_name
from bayes_stpca.studies.folder import ExperimentFolder, Levels
from bayes_stpca.studies.tasks import RESERVED_NAMES, Task, assemble, coordinate

ExperimentGrid = Mapping[str, Iterable[object]]
MAX_RUNS = 10**7  # Each has a file, and a record in memory.


def run_study(
    experiment: Callable[..., Mapping],
    grid: ExperimentGrid,
    *,
    out: str | os.PathLike[str],
    name: str | None = None,
    version: int | str = 1,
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
        has failed. It is refused if the name, the version, the grid and its objects, `replicates`
        or `seed` have changed.
    name
        What the folder knows the experiment by. By default this is the function's name, with any
        values that are bound to it.
    version
        Change this when you change what the experiment computes, so that a folder of its older
        results is refused. The code itself is not compared.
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
    # Unlike the standard library's counts, joblib's minds a container's share of the cores.
    n_workers = cpu_count() if workers is None else require_count("workers", workers)
    if not isinstance(name, str | None) or not isinstance(version, int | str):
        raise InputError(
            f"name must be text, and version a whole number or text, not {name!r} and {version!r}."
        )
    levels = _read_grid(grid)
    _check_signature(experiment, levels)
    if (runs := replicates * math.prod(map(len, levels.values()))) > MAX_RUNS:
        raise InputError(
            f"{runs:,} runs are past the limit of {MAX_RUNS:,}: use fewer replicates or cells."
        )
    # 31 bits, which every library accepts as a seed.
    seeds = np.random.SeedSequence(seed).generate_state(replicates).astype(int) >> 1
    tasks = _plan(experiment, levels, seeds.tolist())

    folder = ExperimentFolder(Path(out))
    settings = {
        "name": name or function_name(experiment),
        "version": str(version),
        "arguments": None if name else fingerprint(experiment),
        "replicates": replicates,
        "seed": seed,
    }
    folder.claim(settings, levels)

    records = {task.position: folder.load(task) for task in tasks}
    pending = [task for task in tasks if "results" not in records[task.position]]
    outcomes = run_locally(pending, n_workers) if client is None else run_on_dask(pending, client)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    display = Progress(*columns, console=Console(stderr=True), disable=not progress)
    with closing(outcomes), display:
        bar = display.add_task("Study", total=len(tasks), completed=len(tasks) - len(pending))
        failed = 0
        for task, record in outcomes:
            folder.save(task, record)
            records[task.position] = record
            if "failure" in record:
                failed += 1
            display.update(bar, advance=1, description=f"Study, {failed} failed")

    axes = {dim: coordinate(list(level)) for dim, level in levels.items()}
    dataset = assemble(records, axes | {"replicate": np.arange(replicates)})
    _warn_of_failures(dataset["failure"], folder.records)
    return dataset.assign_coords(seed=("replicate", seeds))


def _read_grid(grid: ExperimentGrid) -> Levels:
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


def _plan(experiment: object, levels: Levels, seeds: list[int]) -> list[Task]:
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


def _warn_of_failures(failure: xr.DataArray, records: Path) -> None:
    positions = np.argwhere(failure.values != "")
    if len(positions):
        first = failure[tuple(positions[0])]
        where = ", ".join(f"{dim}={first[dim].item()!r}" for dim in failure.dims)
        warnings.warn(
            f"{len(positions)} of {failure.size} runs failed, and their results are NaN; the "
            f"tracebacks are in {records}. The first, at {where}: {first.item()}",
            RuntimeWarning,
            stacklevel=3,
        )
