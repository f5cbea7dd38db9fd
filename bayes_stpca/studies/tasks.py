"""One replicate of one cell: running it, its record, and joining records into a Dataset."""

import pickle
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca._errors import Failure, InputError, attempt

RESERVED_NAMES = ("replicate", "seed", "failure")

# Plain JSON: {"results": {name: {"values": ..., "coords": {dim: labels}}}} after a success, and
# {"failure": one line, "traceback": text} otherwise.
RunRecord = dict[str, Any]


class Task(NamedTuple):
    """A call of the experiment. Its objects are pickled, so no call can alter another's input."""

    position: tuple[int, ...]  # along the grid's dimensions, then the replicate
    experiment: bytes
    cell: dict[str, bytes]
    seed: int


def execute(experiment: bytes, cell: dict[str, bytes], seed: int) -> RunRecord:
    """Call the experiment, and record what it returned or how it failed."""

    def run() -> RunRecord:
        arguments = {name: pickle.loads(value) for name, value in cell.items()}
        results = pickle.loads(experiment)(seed=seed, **arguments)
        return {"results": _encode(results, taken={*cell, *RESERVED_NAMES})}

    outcome = attempt(run, (Exception,))  # The code is the user's, who gets its traceback.
    if isinstance(outcome, Failure):
        return {"failure": f"{outcome.kind}: {outcome.message}", "traceback": outcome.traceback}
    return outcome


def _encode(results: object, taken: set[str]) -> RunRecord:
    if not isinstance(results, Mapping):
        raise InputError(f"The experiment must return a mapping, not {type(results).__name__}.")
    encoded = {}
    for name, value in results.items():
        labelled = isinstance(value, xr.DataArray)
        if np.asarray(value).dtype.kind not in "biuf" or (np.ndim(value) > 0 and not labelled):
            raise InputError(f"The result {name!r} must be a real number or a DataArray of them.")
        coords = {str(dim): _labels(value, dim) for dim in value.dims} if labelled else {}
        encoded[str(name)] = {"values": np.asarray(value, dtype=float).tolist(), "coords": coords}
    dims = {dim for result in encoded.values() for dim in result["coords"]}
    if clashes := taken & {*encoded, *dims} | dims & set(encoded):
        raise InputError(f"The name {min(clashes)!r} has two uses: rename the result or dimension.")
    return encoded


def _labels(array: xr.DataArray, dim: Hashable) -> list[float | str]:
    index = array.get_index(dim)
    if not index.is_unique or index.hasnans:
        raise InputError(f"The labels of a result along {dim!r} must be distinct, and not NaN.")
    return [label if isinstance(label, int | float) else str(label) for label in index.tolist()]


def coordinate(labels: Sequence[object]) -> np.ndarray:
    """The labels as numbers if they all are, and otherwise as text."""
    numeric = all(isinstance(label, int | float | np.number) for label in labels)
    return np.array(labels if numeric else [str(label) for label in labels])


def assemble(
    records: Mapping[tuple[int, ...], RunRecord], axes: dict[str, np.ndarray]
) -> xr.Dataset:
    """Lay each record at its position on `axes`, with NaN wherever a result is missing."""
    shape = tuple(map(len, axes.values()))
    by_name: dict[str, dict[tuple[int, ...], RunRecord]] = {}
    # For each of the results' own dimensions, the position of each label.
    places: dict[str, dict[float | str, int]] = {}
    for position in np.ndindex(shape):
        for name, result in records[position].get("results", {}).items():
            by_name.setdefault(name, {})[position] = result
            for dim, labels in result["coords"].items():
                place = places.setdefault(dim, {})
                for label in labels:
                    place.setdefault(label, len(place))

    dataset = xr.Dataset(coords=axes | {dim: coordinate(list(places[dim])) for dim in places})
    for name, results in by_name.items():
        dims = list(dict.fromkeys(dim for result in results.values() for dim in result["coords"]))
        values = np.full(shape + tuple(len(places[dim]) for dim in dims), np.nan)
        for position, result in results.items():
            coords = result["coords"]
            block = np.reshape(result["values"], [len(labels) for labels in coords.values()])
            rows = [[places[dim][label] for label in coords.get(dim, places[dim])] for dim in dims]
            broadcast = xr.Variable(list(coords), block).set_dims(dims)
            values[position + np.ix_(*rows)] = broadcast.values
        dataset[name] = ([*axes, *dims], values)
    failures = [records[position].get("failure", "") for position in np.ndindex(shape)]
    dataset["failure"] = (list(axes), np.reshape(failures, shape))
    return dataset.assign_attrs(failed=sum(map(bool, failures)))
