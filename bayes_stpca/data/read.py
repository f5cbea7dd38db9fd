"""Reading measurements into one layout: a DataArray of samples by feature dimensions."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import Range, Ranges
from bayes_stpca.data.censoring import censored_sides, has_censoring, with_sides
from bayes_stpca.data.columns import SAMPLE_ROLES, column_name, column_names
from bayes_stpca.data.formats.arrays import ARRAYS, read_array
from bayes_stpca.data.formats.choosing import checked_values
from bayes_stpca.data.formats.files import ending, require_known_format
from bayes_stpca.data.formats.folders import SPECTRA, find_files, read_files
from bayes_stpca.data.formats.frames import read_frame
from bayes_stpca.data.formats.gaps import missing_option, unmarked
from bayes_stpca.data.formats.instruments import instrument_reader
from bayes_stpca.data.formats.options import (
    Missing,
    Options,
    SampleSheet,
    gap_remedy,
    key,
    listing,
    option,
)
from bayes_stpca.data.formats.parquet import PARQUET, read_parquet
from bayes_stpca.data.formats.samples import FOLDER, annotate
from bayes_stpca.data.formats.sensors import checked_sensors, split_sensors
from bayes_stpca.data.formats.sheets import has_column
from bayes_stpca.data.formats.tables import read_samples
from bayes_stpca.data.formats.workbench import is_mwtab, read_mwtab
from bayes_stpca.data.preparation import prepare, record_resampling
from bayes_stpca.data.record import Derivatives, Exclusions, checked_limits, raw_window

PathLike = str | os.PathLike[str]
Names = str | Sequence[str | int]


def read(
    source: PathLike | Sequence[PathLike],
    *,
    id: str | None = None,
    label: str | None = None,
    group: str | None = None,
    batch: str | None = None,
    sample_sheet: PathLike | None = None,
    keep: Mapping[str, Any] | None = None,
    drop: Mapping[str, Any] | None = None,
    columns: Names = (),
    axes: Names = (),
    value: str | None = None,
    transpose: bool = False,
    sensors: int | Names | None = None,
    categorical: Names = (),
    dates: str | None = None,
    variable: str | None = None,
    worksheet: str | None = None,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: bool | float | Sequence[float | str] = False,
    resample: bool = False,
    limits: Range | None = None,
    baseline: Ranges | None = None,
    crop: Ranges | None = None,
    exclude: Exclusions | None = None,
    align: Mapping[str, float] | None = None,
    bin: int | Mapping[str, int] | None = None,
    normalise: str | None = None,
    derivative: Derivatives | None = None,
    min_sd: float | None = None,
) -> xr.DataArray:
    """Read a table, an array file, or many files of one sample each.

    Parameters
    ----------
    source
        A CSV, TSV, xlsx, Parquet, mwTab, npy, npz, netCDF or MATLAB file; or a folder, pattern or
        list of files with one sample each: traces, spectra as text or JCAMP-DX, or IonVision,
        Lonestar, GC-IMS or MCC-IMS measurements. A file may be compressed as .gz or .zip.
    id, label, group, batch
        The columns (of the sample sheet, if there is one) or variables that hold these.
        ``"folder"`` is the folder of each sample's file.
    sample_sheet
        A table of labels, with a row for each sample's id, file or folder.
    keep, drop
        Which samples to take, by the values in their columns: ``{"label": ["QC", "blank"]}``. The
        column ``"sample"`` holds the ids.
    columns
        The columns that hold measurements, by name or by position from 1: ``"3-8"``.
    axes
        The columns or arrays that hold the features' coordinates.
    value
        The column of measurements in a long table, which has a row per value.
    transpose
        The samples are a table's columns, or an array's last axis.
    sensors
        A row holds so many traces end to end, or those of the sensors with these names.
    categorical
        Dimensions whose numeric coordinates are names, not locations; and columns of the samples
        whose cells are levels just as they were typed.
    dates
        The order of day, month and year, where the dates do not show it: ``"dmy"``, ``"mdy"`` or
        ``"ymd"``.
    variable, worksheet
        Which array or worksheet to read, where the file has several.
    header
        The line on which the header is, or 0 if there is none.
    separator, decimal, encoding
        How the text is written, where that cannot be told or is not UTF-8.
    missing
        True keeps empty cells as NaN, and pads traces that end early. A list also gives the values
        that mean missing, such as ``[-9999, "lost"]``. By default a gap is refused.
    resample
        Interpolate files whose axes differ to the first one's, over the range that all share.
    limits
        The lowest and highest value that can be measured, or None. Cells at or beyond them are
        censored, as are ``<LOD`` and ``n.d.``. A cell such as ``<0.45`` needs no option. If only
        features without ``<LOD`` have readings past the limit, and many, those are kept.
    baseline, crop, exclude, align, bin, normalise, derivative, min_sd
        The steps of preparation, as for `prepare`.

    Returns
    -------
    Floats with the dimensions ``("sample", *feature dims)``. Numeric coordinates are locations,
    sorted to rise, and text coordinates are categories. Masked features are NaN. The samples'
    columns are coordinates of levels, numbers or dates, in which a missing level is ``""``.

    Raises
    ------
    InputError
        If the input is damaged or ambiguous. The message names the place and the remedy.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from bayes_stpca import read
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "spectra.csv")
    ...     _ = path.write_text("id,label,400,402\\na,ill,0.5,0.7\\nb,well,0.4,0.9\\n")
    ...     data = read(path)
    >>> data["feature"].values.tolist(), data["label"].values.tolist()
    ([400.0, 402.0], ['ill', 'well'])
    """
    options = Options(
        id=id,
        label=label,
        group=group,
        batch=batch,
        columns=_names(columns),
        axes=_names(axes),
        value=value,
        transpose=transpose,
        variable=variable,
        worksheet=worksheet,
        header=header,
        separator="\t" if separator in ("tab", r"\t") else separator,
        decimal=decimal,
        encoding=encoding,
        missing=missing_option(missing),
        keep=checked_values("keep", keep),
        drop=checked_values("drop", drop),
        dates=dates,
        categorical=_names(categorical),
        sensors=checked_sensors(sensors),
        limits=checked_limits(limits),
    )
    try:
        if sample_sheet is not None:
            options = _with_sheet(options, Path(sample_sheet).expanduser())
        data, name = _read_source(source, options, raw_window(crop, baseline), resample)
    except OSError as error:
        raise InputError(
            f"{error.filename or source} cannot be read ({error.strerror or error}): check the "
            "path and its permissions."
        ) from error
    # Headers that are declared to be names are not taken apart.
    if options.sensors or key(data.dims[-1]) not in map(key, options.categorical):
        data = split_sensors(data, options.sensors, name)
    data = _as_categorical(_standardise(data, name, options.missing), options.categorical)
    if options.missing is not None:
        data.attrs["gaps"] = "kept"
    return prepare(
        record_resampling(data) if resample else data,
        limits=limits,
        baseline=baseline,
        crop=crop,
        exclude=exclude,
        align=align,
        bin=bin,
        normalise=normalise,
        derivative=derivative,
        min_sd=min_sd,
    )


def from_frame(frame: pd.DataFrame) -> xr.DataArray:
    """Read a DataFrame with a row per sample, by the rules for a table with no options."""
    given = read_frame(frame)
    data = _standardise(given, "DataFrame", Missing())
    axis = given[given.dims[1]].values
    if not np.array_equal(axis, data[data.dims[1]].values):  # A bare row keeps the frame's order.
        data.attrs["column_order"] = json.dumps(axis.tolist())
    return data


def _with_sheet(options: Options, path: Path) -> Options:
    """With a sheet, the roles name its columns and not the source's, but for the folder."""
    folders = {role: FOLDER for role in SAMPLE_ROLES if key(options.roles.get(role)) == FOLDER}
    if folders and has_column(path, FOLDER, options):
        folders = {}
    headers = tuple(pair for pair in options.roles.items() if pair[0] not in folders)
    return replace(options.with_roles(folders), sheet=SampleSheet(path, headers))


def _read_source(
    source: PathLike | Sequence[PathLike],
    options: Options,
    window: Ranges,
    resample: bool,
) -> tuple[xr.DataArray, str]:
    """The samples as they are stored, and the name by which to call them."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        name = path.absolute().name
        if path.is_file():
            require_known_format(path)
            if ending(path) in ARRAYS:
                return annotate(read_array(path, options), options, name), name
            if ending(path) in PARQUET:
                return read_parquet(path, options), name
            if is_mwtab(path):
                return read_mwtab(path, options), name
            if ending(path) not in SPECTRA and instrument_reader(path) is None:
                return read_samples(path, options), name
        sheet = options.sheet.path if options.sheet else None
        files = [path] if path.is_file() else find_files(path, sheet)
    elif isinstance(source, Sequence) and source:
        files = [Path(file) for file in source]
        name = listing((file.name for file in files), 2)
    else:
        raise InputError(f"source must be a path or a list of paths, not {type(source).__name__}.")
    return read_files(files, options, window, resample, name), name


def _standardise(data: xr.DataArray, source: str, missing: Missing | None) -> xr.DataArray:
    """Give data of any format the same types, order and checks."""
    if data.size == 0:
        raise InputError(f"{source} is empty: give a file that holds data.")
    data = unmarked(data.astype(float), missing).assign_attrs(source=source)
    if has_censoring(data):
        data = with_sides(data, censored_sides(data))
    for name, coordinate in data.coords.items():
        if coordinate.dtype.kind in "OS":
            data = data.assign_coords({name: coordinate.variable.astype(str)})

    ids = data["sample"].values
    are_positions = np.array_equal(ids, range(len(ids)))
    data = data.assign_coords(sample=ids if are_positions else ids.astype(str))
    for dim in data.dims[1:]:
        if not any(dim in coordinate.dims for coordinate in data.coords.values()):
            data = data.assign_coords({dim: np.arange(data.sizes[dim])})
        if dim in data.coords and data[dim].dtype.kind in "iuf":
            data = data.assign_coords({dim: data[dim].variable.astype(float)})
            if not data.indexes[dim].is_monotonic_increasing:
                data = data.sortby(dim)
    _check_coordinates(data, source)
    _check_values(data, source, missing)
    return data


def _check_coordinates(data: xr.DataArray, source: str) -> None:
    for dim, index in data.indexes.items():
        if index.has_duplicates:
            raise InputError(
                f"{source}: {dim} has the duplicate {index[index.duplicated()].tolist()[0]!r}; "
                "make each one unique."
            )
    for name, coordinate in data.coords.items():
        is_location = "sample" not in coordinate.dims and coordinate.dtype.kind == "f"
        if is_location and not np.isfinite(coordinate).all():
            raise InputError(f"{source}: {name} has a NaN or infinite location; correct it.")


def _check_values(data: xr.DataArray, source: str, missing: Missing | None) -> None:
    is_masked = np.isnan(data.values).all(axis=0)
    if is_masked.all():
        raise InputError(f"{source} holds only NaN: give a file that holds data.")
    is_empty = np.isnan(data.values).reshape(len(data), -1).all(1)
    if missing and is_empty.any():
        raise InputError(
            f"{source}: sample {data['sample'].values[is_empty.argmax()]} has no value at all; "
            "drop the sample."
        )
    unusable = np.isinf(data.values) if missing else ~np.isfinite(data.values) & ~is_masked
    if unusable.any():
        cell = np.unravel_index(unusable.argmax(), data.shape)
        place = ", ".join(f"{d} {data[d].values[i]}" for d, i in zip(data.dims, cell, strict=True))
        fault = "missing (NaN)" if np.isnan(data.values[cell]) else "infinite"
        raise InputError(
            f"{source}, {place}: the value is {fault}; {gap_remedy(float(data.values[cell]))}."
        )


def _as_categorical(data: xr.DataArray, names: Sequence[str]) -> xr.DataArray:
    dims = {key(dim): dim for dim in data.dims[1:]}
    for name in names:
        if key(name) not in dims:
            if column_name(data, name) is not None:
                continue
            raise InputError(
                f"{data.attrs['source']} has no dimension or column {name!r}: give "
                f"{option('categorical')} one of {listing([*data.dims[1:], *column_names(data)])}."
            )
        dim = dims[key(name)]
        if data[dim].dtype.kind in "iuf":
            levels = [str(level).removesuffix(".0") for level in data[dim].values]
            data = data.assign_coords({dim: levels})
    return data


def _names(names: Names) -> tuple[str, ...]:
    """Names given one by one, or in one string with commas between them."""
    items = names.split(",") if isinstance(names, str) else () if names is None else names
    return tuple(str(item).strip() for item in items)
