"""Many files of one sample each."""

import glob
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import Ranges, crop_to, extent, match_axes, numeric_dims, require_dims
from bayes_stpca.data.censoring import (
    CENSORED,
    censored_sides,
    has_censoring,
    require_uncensored,
    with_sides,
)
from bayes_stpca.data.formats.files import require_known_format
from bayes_stpca.data.formats.gaps import longest, padded, unmarked
from bayes_stpca.data.formats.instruments import instrument_reader
from bayes_stpca.data.formats.jcamp import JCAMP
from bayes_stpca.data.formats.options import Options, key, listing, option
from bayes_stpca.data.formats.samples import FOLDER, annotate, roster, with_columns
from bayes_stpca.data.formats.traces import read_trace
from bayes_stpca.data.formats.units import require_same_quantity
from bayes_stpca.data.formats.workbooks import WORKBOOKS
from bayes_stpca.data.interpolation import BLURRED_BY_RESAMPLING, covered, resample

SAMPLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".asc", ".json", ".mea", *WORKBOOKS)
SPECTRA = (".dpt", ".xy")  # Text that holds one sample, even in a lone file.
# A folder often holds these beside their exports, so they count only where it has none.
OTHER_SUFFIXES = (*SPECTRA, ".prn", *JCAMP, ".gz", ".zip")
_DEEPEST = 3  # The folder itself, its classes, and their subjects.


def find_files(source: Path, sample_sheet: Path | None) -> list[Path]:
    """The samples' files in a folder or matching a pattern, sorted by name.

    A folder that holds none gives those of the folders in it, at the first depth that has any.
    """
    if not source.is_dir():
        # Path.glob takes no absolute pattern.
        matches = map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
        if files := _visible_files(matches, sample_sheet):
            return files
        raise InputError(f"{source} does not exist and matches no file: check the path.")
    others = []
    folders = [source]
    for depth in range(_DEEPEST):
        paths = [path for folder in folders for path in folder.iterdir()]
        files = _visible_files(paths, sample_sheet)
        folders = [
            path for path in paths if path.is_dir() and not path.name.startswith((".", "__"))
        ]
        if samples := _of_one_kind(source.joinpath(*["*"] * depth), files):
            return samples
        others += files
    for path in others:
        require_known_format(path)
    raise InputError(
        f"{source} holds no file of a sample ({listing(SAMPLE_SUFFIXES + OTHER_SUFFIXES, 20)}): "
        f"for other endings give a pattern, such as '{source / '*.out'}'."
    )


def read_files(
    files: Sequence[Path], options: Options, window: Ranges, resampling: bool, source: str
) -> xr.DataArray:
    """The chosen samples of files that hold one each, with what the sheet and folders say."""
    for role, header in options.roles.items():
        if role == "id" or key(header) != FOLDER:
            raise InputError(
                f"{source} has one sample a file, so {option(role)} names a column of a sheet of "
                f"labels: give that as {option('sample_sheet')}."
            )
    ids = xr.Variable("sample", _ids(files))
    samples = annotate(roster({"id": ids}, len(files)), options, source, files)
    layout = options.with_roles({})
    data = _stack([files[position] for position in samples.values], layout, window, resampling)
    return with_columns(data, samples, options, source)


def _stack(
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
    sides = np.zeros(values.shape, dtype=np.int8)
    sides[model] = censored_sides(reference)
    for row, (path, sample) in enumerate(zip(files, samples, strict=True)):
        if row == model:
            continue
        if options.missing:
            sample = padded(sample, axes)
        require_same_quantity(sample, reference, path.name, first)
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
            sample = resample(sample.assign_attrs(source=path.name), axes)
        sample = match_axes(sample, axes, window, path.name, first)
        values[row] = sample
        sides[row] = censored_sides(sample)
    if has_censoring(reference):
        reference = reference.drop_vars(CENSORED)
    data = with_sides(reference.expand_dims(sample=len(files)).copy(data=values), sides)
    if not options.missing:
        _require_sensors(data, files)
    return data.isel(shared) if resampling else data


def _visible_files(paths: Iterable[Path], sample_sheet: Path | None) -> list[Path]:
    return sorted(
        path
        for path in paths
        if path.is_file()
        and not path.name.startswith((".", "~$"))
        and not (sample_sheet and path.samefile(sample_sheet))
    )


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
    return []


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
            require_uncensored(sample, path.name, BLURRED_BY_RESAMPLING)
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
