"""What is known of the samples, whatever the format: the sheet, the choice, the types and roles.

A reader passes its samples' cells here before it looks at their measurements, so that a sample
that is left out cannot be the cause of a refusal.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import SAMPLE_ROLES, column_names, header_of, is_unlabelled
from bayes_stpca.data.formats.choosing import is_chosen
from bayes_stpca.data.formats.column_types import (
    cell_texts,
    own_groups,
    read_column,
    subject_column,
)
from bayes_stpca.data.formats.options import Options, key, option
from bayes_stpca.data.formats.sheets import join_sheet, no_row_refusal

FOLDER = "folder"


def roster(columns: dict[str, xr.Variable], count: int) -> xr.DataArray:
    """Samples without measurements, whose values are their positions. `id` holds their ids."""
    coords = {"sample" if name == "id" else name: column for name, column in columns.items()}
    return xr.DataArray(np.arange(count), dims="sample", coords=coords)


def annotate(
    samples: xr.DataArray, options: Options, source: str, files: Sequence[Path] = ()
) -> xr.DataArray:
    """The chosen samples, with the sheet's columns joined and every column read."""
    if "sample" not in samples.coords:
        samples = samples.assign_coords(sample=np.arange(samples.sizes["sample"]))
    has_no_row = np.zeros(samples.sizes["sample"], dtype=bool)
    if options.sheet is not None:
        layout = Options(encoding=options.encoding).with_roles(dict(options.sheet.roles))
        samples, has_no_row = join_sheet(samples, options.sheet.path, layout, files)
    if files:
        samples = _with_folders(samples, options, files)

    chosen = is_chosen(samples, options, source)
    if options.sheet is not None and (has_no_row & chosen).any():
        raise no_row_refusal(options.sheet.path, samples["sample"].values[has_no_row & chosen])
    if not chosen.all():
        left_out = f"{int(np.sum(~chosen)):,} of {len(chosen):,} samples, as was asked"
        if "left_out" in samples.attrs:
            left_out = f"{samples.attrs['left_out']}; {left_out}"
        samples = samples.isel(sample=chosen).assign_attrs(left_out=left_out)
    columns = {name: read_column(samples[name], options) for name in column_names(samples)}
    return _with_roles(samples.assign_coords(columns), source)


def with_columns(
    data: xr.DataArray, samples: xr.DataArray, options: Options, source: str
) -> xr.DataArray:
    """The measurements with the ids, columns and attributes of an annotated roster."""
    if clashes := [name for name in column_names(samples) if name in data.coords]:
        holder = source if options.sheet is None else options.sheet.path.name
        raise InputError(f"{holder}: rename the column {clashes[0]!r}, which names a dimension.")
    columns = {name: column.variable for name, column in samples.coords.items()}
    return data.assign_coords(columns).assign_attrs(samples.attrs)


def _with_folders(samples: xr.DataArray, options: Options, files: Sequence[Path]) -> xr.DataArray:
    """With each file's folder in the roles that name it, or else as a column of its own."""
    names = cell_texts(np.array([path.absolute().parent.name for path in files]))
    folders = xr.Variable("sample", names, {"header": FOLDER})
    roles = [role for role in SAMPLE_ROLES if key(getattr(options, role)) == FOLDER]
    counts = np.unique(names, return_counts=True)[1]
    # Subjects' folders mostly hold files of the same names, so only others pass for classes.
    are_classes = counts.min() > 1 and len({path.name for path in files}) == len(files)
    if len(counts) > 1 and are_classes and not roles and options.sheet is None:
        roles = ["label"]
    is_asked_for = any(key(header) == FOLDER for header, _ in options.keep + options.drop)
    is_informative = len(counts) > 1 and options.sheet is None
    if not roles and (is_asked_for or is_informative) and FOLDER not in samples.coords:
        roles = [FOLDER]
    return samples.assign_coords(dict.fromkeys(roles, folders.copy()))


def _with_roles(samples: xr.DataArray, source: str) -> xr.DataArray:
    """Refuse a role that cannot be used, and make a subject's column the group if none is."""
    ids = samples["sample"].values
    is_labelled = np.ones(len(ids), dtype=bool)
    if "label" in samples.coords:
        if "fault" in samples["label"].attrs:
            raise InputError(f"{source}: {samples['label'].attrs['fault']}")
        is_labelled = ~is_unlabelled(samples["label"])
    for role in ("group", "batch"):
        if role not in samples.coords:
            continue
        is_blank = is_unlabelled(samples[role])
        if is_blank.all():
            samples = samples.drop_vars(role)
        elif (is_blank & is_labelled).any():
            raise InputError(
                f"{source}: sample {ids[is_blank & is_labelled][0]} has no {role}; fill in its "
                f"{header_of(samples[role])}, or leave the sample out with {option('drop')}."
            )
    name = "group" if "group" in samples.coords else subject_column(samples, column_names(samples))
    if name is None:
        return samples
    return samples.assign_coords(group=own_groups(samples[name].variable, ids))
