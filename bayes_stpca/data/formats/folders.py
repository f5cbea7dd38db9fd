"""Many files of one sample each, and the sheet that labels them."""

import glob
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import Ranges, crop_to, extent, match_axes, numeric_dims, require_dims
from bayes_stpca.data.formats.cells import Table, read_table
from bayes_stpca.data.formats.files import require_known_format
from bayes_stpca.data.formats.gaps import longest, padded, unmarked
from bayes_stpca.data.formats.instruments import instrument_reader
from bayes_stpca.data.formats.jcamp import JCAMP
from bayes_stpca.data.formats.options import Options, key, listing, option
from bayes_stpca.data.formats.roles import annotations, find_roles
from bayes_stpca.data.formats.traces import read_trace
from bayes_stpca.data.formats.workbooks import WORKBOOKS
from bayes_stpca.data.interpolation import covered, resample

SAMPLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".asc", ".json", ".mea", *WORKBOOKS)
SPECTRA = (".dpt", ".xy")  # Text that holds one sample, even in a lone file.
# A folder often holds these beside their exports, so they count only where it has none.
OTHER_SUFFIXES = (*SPECTRA, ".prn", *JCAMP, ".gz", ".zip")


def find_files(source: Path, sample_sheet: Path | None) -> list[Path]:
    """The samples' files in a folder or matching a pattern, sorted by name."""
    if source.is_dir():
        found = list(source.iterdir())
    else:
        # Path.glob takes no absolute pattern.
        found = [Path(name) for name in glob.glob(str(source), recursive=True)]  # noqa: PTH207
    files = sorted(
        path
        for path in found
        if path.is_file()
        and not path.name.startswith((".", "~$"))
        and not (sample_sheet and path.samefile(sample_sheet))
    )
    if source.is_dir():
        return _of_one_kind(source, files)
    if not files:
        raise InputError(f"{source} does not exist and matches no file: check the path.")
    return files


def stack_files(
    files: Sequence[Path], options: Options, window: Ranges, resampling: bool
) -> xr.DataArray:
    """One sample from each file, on the axes of the first inside `window`.

    With `resampling`, the others are interpolated, and only locations that all cover are kept.
    Where gaps are kept, the longest gives the axes instead, and the others are padded.
    """
    samples: Iterable[xr.DataArray] = (_read_sample(path, options, resampling) for path in files)
    if options.missing:
        samples = list(samples)
        model = longest(samples)
        reference = samples[model]
    else:
        model = 0
        reference = next(iter(samples))
        samples = itertools.chain([reference], samples)
    first = files[model].name
    reference = crop_to(reference, window, first)
    axes = {str(dim): reference[dim].values for dim in reference.dims}
    shared = {dim: np.ones(len(axes[dim]), dtype=bool) for dim in numeric_dims(reference)}
    values = np.empty((len(files), *reference.shape))
    values[model] = reference
    for row, (path, sample) in enumerate(zip(files, samples, strict=True)):
        if row == model:
            continue
        if options.missing:
            sample = padded(sample, axes)
        if sample.attrs.get("settings") != reference.attrs.get("settings"):
            raise InputError(
                f"{path.name} was measured with the settings {sample.attrs.get('settings')}, but "
                f"{first} with {reference.attrs.get('settings')}: give scans of one setting."
            )
        if resampling:
            require_dims(sample, axes, path.name, first)
            for dim in shared.keys() & numeric_dims(sample):
                shared[dim] &= covered(sample[dim].values, axes[dim])
                if not shared[dim].any():
                    raise InputError(
                        f"{path.name} has {dim} at {extent(sample[dim].values)}, none in the range "
                        "that the files before it share: count each axis from the same origin, or "
                        "drop the sample."
                    )
            sample = resample(sample, axes)
        values[row] = match_axes(sample, axes, window, path.name, first)
    data = reference.expand_dims(sample=_ids(files)).copy(data=values)
    if not options.missing:
        _require_sensors(data, files)
    return data.isel(shared) if resampling else data


def join_sheet(data: xr.DataArray, path: Path, options: Options) -> xr.DataArray:
    """Give each sample the cells of the sheet's row that names it or its file."""
    table = read_table(path, options).with_header()
    _require_names(table)
    roles = find_roles(table, options)
    ids = [str(sample) for sample in data["sample"].values]
    wanted = {key(sample) for sample in ids}
    columns = range(len(table.names))
    if "id" not in options.roles:
        roles["id"] = max(
            columns, key=lambda c: sum(_match(name, wanted) is not None for name in table.texts(c))
        )

    rows: dict[str, int] = {}
    for row, name in enumerate(table.texts(roles["id"]).tolist()):
        sample = _match(name, wanted)
        if sample is not None and rows.setdefault(sample, row) != row:
            raise InputError(
                f"{table.place(row, roles['id'])}: {name!r} is a duplicate of "
                f"{table.row_places[rows[sample]]}; keep one row for each sample."
            )
    if unlabelled := [sample for sample in ids if key(sample) not in rows]:
        raise InputError(
            f"{path.name} has no label for {listing(unlabelled, 3)}: add a row that names each "
            "sample's file, or drop the sample."
        )
    table = table.take([rows[key(sample)] for sample in ids])
    found = annotations(table, roles, [c for c in columns if c not in roles.values()])
    del found["id"]
    if clashes := [name for name in found if name in data.dims]:
        raise InputError(f"{path.name}: rename the column {clashes[0]!r}, which names a dimension.")
    return data.assign_coords({name: ("sample", column) for name, column in found.items()})


def _of_one_kind(folder: Path, files: list[Path]) -> list[Path]:
    """Those of a folder's files that hold samples."""
    for suffixes in (SAMPLE_SUFFIXES, OTHER_SUFFIXES):
        kinds = sorted({path.suffix.lower() for path in files} & set(suffixes))
        if len(kinds) > 1:
            raise InputError(
                f"{folder} holds files of several kinds ({listing(kinds)}): give a pattern, such "
                f"as '{folder / ('*' + kinds[-1])}', and any sheet of labels as "
                f"{option('sample_sheet')}."
            )
        if kinds:
            return [path for path in files if path.suffix.lower() in kinds]
    for path in files:
        require_known_format(path)
    raise InputError(
        f"{folder} holds no file of a sample ({listing(SAMPLE_SUFFIXES + OTHER_SUFFIXES, 20)}): "
        f"for other endings or for subfolders give a pattern, such as '{folder / '*' / '*.csv'}'."
    )


def _require_names(sheet: Table) -> None:
    """Refuse a sheet whose first row is a heading over the names, which would hide the labels."""
    for column, name in enumerate(sheet.names[1:], start=1):
        if not name and (sheet.cells[:, column] != "").all():
            raise InputError(
                f"{sheet.source}, {sheet.column_place(column)}: the column has no name; give the "
                "sheet one row of names, with a name above each column."
            )


def _read_sample(path: Path, options: Options, resampling: bool) -> xr.DataArray:
    require_known_format(path)
    reader = instrument_reader(path)
    if reader is None:
        sample = read_trace(path, options)
    else:
        options.allow_only((), path.name, "an instrument's file")
        sample = reader(path)
    sample = unmarked(sample, options.missing)
    for dim in numeric_dims(sample):
        if (index := sample.indexes[dim]).has_duplicates:
            if not resampling:
                raise InputError(
                    f"{path.name}: {dim} has the duplicate {index[index.duplicated()][0]:.10g}; "
                    f"make each location unique, or average the repeats with {option('resample')}."
                )
            sample = _average_repeats(sample, dim)
    return sample


def _average_repeats(sample: xr.DataArray, dim: str) -> xr.DataArray:
    sample = sample.sortby(dim)
    _, starts, counts = np.unique(sample[dim], return_index=True, return_counts=True)
    sums = np.add.reduceat(sample.values, starts, axis=sample.get_axis_num(dim))
    averaged = sample.isel({dim: starts}).copy(data=sums)
    return averaged.copy(data=(averaged / xr.Variable(dim, counts)).values)


def _require_sensors(data: xr.DataArray, files: Sequence[Path]) -> None:
    """Refuse a sensor that is blank throughout in some files, but not in all."""
    if "sensor" not in data.dims:
        return
    is_blank = data.isnull().all(data.dims[-1:]).values
    lost = is_blank & ~is_blank.all(axis=0)
    if lost.any():
        row = int(lost.any(axis=1).argmax())
        raise InputError(
            f"{files[row].name} is NaN throughout in {listing(data.sensor.values[lost[row]])}: "
            f"keep the gap with {option('missing')}, drop the sample, or choose the other columns "
            f"with {option('columns')}."
        )


def _ids(files: Sequence[Path]) -> list[str]:
    """The files' names without endings, and with their folders only where the names repeat."""
    files = [path.with_suffix("") if path.suffix.lower() == ".gz" else path for path in files]
    ids = [path.stem for path in files]
    if len(set(ids)) == len(ids):
        return ids
    root = os.path.commonpath([path.absolute().parent for path in files])
    return [path.absolute().relative_to(root).with_suffix("").as_posix() for path in files]


def _match(name: str, ids: set[str]) -> str | None:
    """The id that a sheet's cell stands for, with or without the file's folders and ending."""
    parts = PurePosixPath(key(name).replace("\\", "/")).parts
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    forms = (form for tail in tails for form in (tail, tail.removesuffix(".gz").rpartition(".")[0]))
    return next((form for form in forms if form in ids), None)
