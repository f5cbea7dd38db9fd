"""The reading and preparation options, declared once for every command that reads data."""

import csv
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bayes_stpca._errors import InputError
from bayes_stpca.cli.flags import Flag, replace_parameter

SAMPLES = "Reading: the samples"
LAYOUT = "Reading: layout"
SYNTAX = "Reading: text and workbooks"
PREPARATION = "Preparation"

# The argument of `read`: its type, help panel, placeholder and help.
OPTIONS: dict[str, tuple[Any, str, str | None, str]] = {
    "id": (str, SAMPLES, "COLUMN", "Column of sample ids."),
    "label": (str, SAMPLES, "COLUMN", "Column of classes or of a number, or 'folder'."),
    "group": (str, SAMPLES, "COLUMN", "Column that ties repeats of one subject, or 'folder'."),
    "batch": (str, SAMPLES, "COLUMN", "Column of measuring batches, or 'folder'."),
    "sample_sheet": (Path, SAMPLES, "FILE", "Table of labels, joined by id, file or folder."),
    "keep": (list[str], SAMPLES, "COLUMN=VALUES", "Take only such samples: label=case,control."),
    "drop": (list[str], SAMPLES, "COLUMN=VALUES", "Leave such samples out: sample=s03,s17."),
    "dates": (str, SAMPLES, "ORDER", "Order of day, month and year: dmy, mdy or ymd."),
    "columns": (str, LAYOUT, "LIST", "Columns of measurements, such as 3-8 or NO2,CO."),
    "axes": (str, LAYOUT, "LIST", "Columns or arrays that hold the features' coordinates."),
    "value": (str, LAYOUT, "COLUMN", "Column of measurements in a table with a row per value."),
    "transpose": (bool, LAYOUT, None, "The samples are columns, not rows."),
    "sensors": (str, LAYOUT, "N|LIST", "A row holds these sensors' traces, end to end."),
    "categorical": (str, LAYOUT, "LIST", "Dimensions or columns whose numbers are names."),
    "variable": (str, LAYOUT, "NAME", "Array to read from a .npz, .mat or netCDF file."),
    "worksheet": (str, SYNTAX, "NAME", "Worksheet to read from a workbook."),
    "header": (int, SYNTAX, "LINE", "Line of the header, or 0 if there is none."),
    "separator": (str, SYNTAX, "CHAR", "Character between cells, or 'tab'."),
    "decimal": (str, SYNTAX, "CHAR", "Decimal mark: '.' or ','."),
    "encoding": (str, SYNTAX, "NAME", "Encoding of text that is not UTF-8, such as cp1252."),
    "missing": (bool, LAYOUT, None, "Keep empty cells, and pad traces that end early."),
    "missing_value": (list[str], LAYOUT, "VALUE", "Also means missing. It may be repeated."),
    "resample": (bool, PREPARATION, None, "Interpolate files whose axes differ to the first's."),
    "limits": (
        str,
        PREPARATION,
        "LOW:HIGH",
        "Censor cells at or beyond these, or at one.",
    ),
    "baseline": (list[str], PREPARATION, "DIM=LOW:HIGH", "Subtract the mean over this range."),
    "crop": (list[str], PREPARATION, "DIM=LOW:HIGH", "Keep this range. An end may be left out."),
    "exclude": (list[str], PREPARATION, "DIM=LOW:HIGH", "Drop this range. It may be repeated."),
    "align": (list[str], PREPARATION, "DIM=SHIFT", "Align the samples, by at most this shift."),
    "bin": (list[str], PREPARATION, "N|DIM=N", "Average N neighbours on every axis, or on one."),
    "normalise": (str, PREPARATION, "HOW", "Normalise each sample: area, pqn, snv or msc."),
    "derivative": (list[str], PREPARATION, "DIM=ORDER[:POINTS]", "Savitzky-Golay derivative."),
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
        for name in given.keys() & {"normalise", "dates"}:
            given[name] = given[name].casefold()
        for name in given.keys() & {"keep", "drop"}:
            given[name] = _values_by_column(name, given[name])
        if "limits" in given:
            given["limits"] = _limits(given["limits"])
        if "derivative" in given:
            given["derivative"] = dict(map(_derivative, given["derivative"]))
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


def _values_by_column(name: str, texts: list[str]) -> dict[str, list[str]]:
    """A value that holds a comma is quoted, as in a CSV file. No value at all means a blank."""
    values: dict[str, list[str]] = {}
    for text in texts:
        column, equals, listed = text.partition("=")
        if not (equals and column.strip()):
            raise InputError(
                f"--{name} takes a column and its values, such as label=QC,blank, not {text!r}."
            )
        cells = next(csv.reader([listed.replace("\n", " ")], skipinitialspace=True))
        values.setdefault(column.strip(), []).extend(cells or [""])
    return values


def _limits(text: str) -> tuple[float | None, ...]:
    try:
        low, high = text.split(":")
        return tuple(float(end) if end.strip() else None for end in (low, high))
    except ValueError:
        raise InputError(
            f"--limits takes the lowest and the highest value, such as 0.45:1000 or 0.45:, not "
            f"{text!r}."
        ) from None


def _derivative(text: str) -> tuple[str, int | tuple[int, int]]:
    try:
        dim, numbers = text.split("=")
        order, colon, points = numbers.partition(":")
        return dim.strip(), (int(order), int(points)) if colon else int(order)
    except ValueError:
        raise InputError(
            f"--derivative takes a dimension, an order and perhaps a window, such as nm=1 or "
            f"nm=2:11, not {text!r}."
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
