"""`read(keep=, drop=)`: which samples to take, by the values in their columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import column_name, column_names
from bayes_stpca.data.formats.column_types import cell_texts, level_key, read_column
from bayes_stpca.data.formats.options import Options, Values, listing, option


def checked_values(name: str, given: Mapping[str, Any] | None) -> Values:
    """From the user's argument. One value may stand without a list."""
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        raise InputError(
            f"{name} must list values by column, such as {{'label': ['QC']}}, not {given!r}."
        )
    pairs = []
    for header, values in given.items():
        items = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
        pairs.append((str(header), tuple(cell_texts(np.array(items, dtype=object)).tolist())))
    return tuple(pairs)


def is_chosen(samples: xr.DataArray, options: Options, source: str) -> np.ndarray:
    """Which samples have a listed value in every column of `keep`, and in none of `drop`."""
    chosen = np.ones(samples.sizes["sample"], dtype=bool)
    for header, values in options.keep:
        chosen &= _holds(samples, header, values, "keep", options, source)
    for header, values in options.drop:
        chosen &= ~_holds(samples, header, values, "drop", options, source)
    if not chosen.any():
        raise InputError(
            f"{source} has no sample left: give {option('keep')} more values, or {option('drop')} "
            "fewer."
        )
    return chosen


def _holds(
    samples: xr.DataArray,
    header: str,
    values: tuple[str, ...],
    asked_by: str,
    options: Options,
    source: str,
) -> np.ndarray:
    """Which samples hold one of the values, in any of its spellings."""
    name = column_name(samples, header)
    if name is None:
        raise InputError(
            f"{source} has no column {header!r} that describes the samples: give "
            f"{option(asked_by)} one of {listing(['sample', *column_names(samples)])}."
        )
    typed = cell_texts(samples[name].values)
    as_read = typed if name == "sample" else cell_texts(read_column(samples[name], options).values)
    keys = np.array([level_key(text) for text in as_read.tolist()])
    holds = np.zeros(len(typed), dtype=bool)
    for value in values:
        # Spellings that were kept apart, such as the ids a and A, are told apart here too.
        as_typed = (typed == value) | (as_read == value)
        matches = np.isin(as_read, as_read[as_typed & (as_read != "")]) | as_typed
        if not (matches.any() and level_key(value)):
            matches |= (as_read == "") if level_key(value) == "" else (keys == level_key(value))
        # A slip of the pen must not leave in the samples that were meant.
        if not matches.any():
            known = listing(dict.fromkeys(text or "blank" for text in as_read.tolist()))
            raise InputError(
                f"{source}: no sample has the {header} {value!r}; give {option(asked_by)} some of "
                f"{known}."
            )
        holds |= matches
    return holds
