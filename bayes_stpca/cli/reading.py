"""The reading and preparation options, declared once for every command that reads data."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bayes_stpca._errors import InputError
from bayes_stpca.cli.flags import Flag, replace_parameter

LAYOUT = "Reading: layout"
SYNTAX = "Reading: text and workbooks"
PREPARATION = "Preparation"

# The argument of `read`: its type, help panel, placeholder and help.
OPTIONS: dict[str, tuple[Any, str, str | None, str]] = {
    "id": (str, LAYOUT, "COLUMN", "Column of sample ids."),
    "label": (str, LAYOUT, "COLUMN", "Column of class labels."),
    "group": (str, LAYOUT, "COLUMN", "Column that ties repeats of one subject together."),
    "batch": (str, LAYOUT, "COLUMN", "Column of measuring batches."),
    "sample_sheet": (Path, LAYOUT, "FILE", "Table of labels, joined by file name or id."),
    "columns": (str, LAYOUT, "LIST", "Columns of measurements, such as 3-8 or NO2,CO."),
    "axes": (str, LAYOUT, "LIST", "Columns or arrays that hold the features' coordinates."),
    "value": (str, LAYOUT, "COLUMN", "Column of measurements in a table with a row per value."),
    "transpose": (bool, LAYOUT, None, "The samples are columns, not rows."),
    "categorical": (str, LAYOUT, "LIST", "Dimensions whose numbers are names, not locations."),
    "variable": (str, LAYOUT, "NAME", "Array to read from a .npz, .mat or netCDF file."),
    "worksheet": (str, SYNTAX, "NAME", "Worksheet to read from a workbook."),
    "header": (int, SYNTAX, "LINE", "Line of the header, or 0 if there is none."),
    "separator": (str, SYNTAX, "CHAR", "Character between cells, or 'tab'."),
    "decimal": (str, SYNTAX, "CHAR", "Decimal mark: '.' or ','."),
    "encoding": (str, SYNTAX, "NAME", "Encoding of text that is not UTF-8, such as cp1252."),
    "missing": (bool, LAYOUT, None, "Keep empty cells, and pad traces that end early."),
    "missing_value": (list[str], LAYOUT, "VALUE", "Also means missing. It may be repeated."),
    "resample": (bool, PREPARATION, None, "Interpolate files whose axes differ to the first's."),
    "baseline": (list[str], PREPARATION, "DIM=LOW:HIGH", "Subtract the mean over this range."),
    "crop": (list[str], PREPARATION, "DIM=LOW:HIGH", "Keep this range. An end may be left out."),
    "exclude": (list[str], PREPARATION, "DIM=LOW:HIGH", "Drop this range. It may be repeated."),
    "align": (list[str], PREPARATION, "DIM=SHIFT", "Align the samples, by at most this shift."),
    "bin": (list[str], PREPARATION, "N|DIM=N", "Average N neighbours on every axis, or on one."),
    "normalise": (str, PREPARATION, "HOW", "Normalise each sample: area, pqn or snv."),
    "min_sd": (float, PREPARATION, "SD", "Mask features whose sd is at most this."),
}
# Those that `prepare` takes too, and so need no file.
STEPS = {name for name, details in OPTIONS.items() if details[1] == PREPARATION} - {"resample"}


def with_reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace a command's `reading` parameter by the options of `read`.

    The command gets those that the user gave, as a dictionary of keyword arguments.
    """

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> Any:
        options = {name: arguments.pop(name, None) for name in OPTIONS}
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & {"baseline", "crop"}:
            given[name] = dict(_range(name, text) for text in given[name])
        if "exclude" in given:
            ranges = [_range("exclude", text) for text in given["exclude"]]
            given["exclude"] = {dim: [ends for d, ends in ranges if d == dim] for dim, _ in ranges}
        if "align" in given:
            given["align"] = dict(map(_largest_shift, given["align"]))
        if "normalise" in given:
            given["normalise"] = given["normalise"].casefold()
        if "missing_value" in given:
            given["missing"] = given.pop("missing_value")
        if "bin" in given:
            given["bin"] = _bin_sizes(given["bin"])
        return command(**arguments, reading=given)

    return replace_parameter(wrapper, "reading", {k: Flag(*v) for k, v in OPTIONS.items()})


def _range(name: str, text: str) -> tuple[str, tuple[float | None, ...]]:
    try:
        dim, span = text.split("=")
        low, high = span.split(":")
        return dim.strip(), tuple(float(end) if end.strip() else None for end in (low, high))
    except ValueError:
        raise InputError(
            f"--{name} takes a dimension and a range, such as time=0:60, not {text!r}."
        ) from None


def _largest_shift(text: str) -> tuple[str, float]:
    try:
        dim, shift = text.split("=")
        return dim.strip(), float(shift)
    except ValueError:
        raise InputError(
            f"--align takes a dimension and the largest shift, such as ppm=0.02, not {text!r}."
        ) from None


def _bin_sizes(texts: list[str]) -> int | dict[str, int]:
    try:
        if len(texts) == 1 and "=" not in texts[0]:
            return int(texts[0])
        return {dim.strip(): int(size) for dim, size in (text.split("=") for text in texts)}
    except ValueError:
        raise InputError(
            f"--bin takes a whole number, or one for each dimension such as time=10, not "
            f"{' '.join(texts)!r}."
        ) from None
