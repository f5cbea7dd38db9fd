"""A sample sheet: finding the column that names the samples or their folders, and joining on it."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import header_of
from bayes_stpca.data.formats.cells import Table, read_table
from bayes_stpca.data.formats.column_types import level_key
from bayes_stpca.data.formats.headers import ID_NAME, INDEX_NAME, SUBJECT_NAME, column_key
from bayes_stpca.data.formats.options import Options, key, listing, option
from bayes_stpca.data.formats.roles import annotations, find_roles, row_numbers

_NO_ROW = -1
_ORDER_NAME = re.compile(r"(.*[_.-])?(order|index|row|position)|no\.?|#")

Names = dict[str, list[int]]  # The positions of the samples that answer to each name.


class Join(NamedTuple):
    """One way to give the samples their rows."""

    column: int
    rows: np.ndarray  # For each sample, or _NO_ROW.
    by_folder: bool
    duplicate: tuple[int, int] | None  # The first two rows that name one sample.

    @property
    def matched(self) -> int:
        """The number of samples that have a row."""
        return int(np.sum(self.rows != _NO_ROW))


def join_sheet(
    samples: xr.DataArray, path: Path, options: Options, files: Sequence[Path] = ()
) -> tuple[xr.DataArray, np.ndarray]:
    """The samples with the cells of their rows as they were typed, and which have no row."""
    table = _read_sheet(path, options)
    roles = find_roles(table, options)
    join = _choose_join(table, samples, files, roles["id"] if "id" in options.roles else None)
    if join.duplicate is not None:
        first, second = join.duplicate
        raise InputError(
            f"{table.place(second, join.column)}: {str(table.cells[second, join.column])!r} is a "
            f"duplicate of {table.row_places[first]}; keep one row for each sample."
        )
    roles.pop("id", None)
    taken = {*roles.values(), *row_numbers(table)}
    if not join.by_folder:
        taken.add(join.column)
    elif "group" not in roles and _are_subjects(table, join, roles.get("label")):
        roles["group"] = join.column
    others = [column for column in range(len(table.names)) if column not in taken]

    has_no_row = join.rows == _NO_ROW
    columns = annotations(table.take(join.rows.clip(0).tolist()), roles, others)
    if clashes := [name for name in columns if name in samples.dims]:
        raise InputError(f"{path.name}: rename the column {clashes[0]!r}, which names a dimension.")
    for column in columns.values():
        column.values[has_no_row] = ""
    header = table.names[join.column]
    named = f"its column {header!r}" if header else f"its {table.column_places[join.column]}"
    holds = "folders" if join.by_folder else "samples"
    joined = f"{path.name}, joined on {named}, which names the {holds}"
    return samples.assign_coords(columns).assign_attrs(sample_sheet=joined), has_no_row


def has_column(path: Path, header: str, options: Options) -> bool:
    """Whether the sheet has a column of this name."""
    names = _read_sheet(path, Options(encoding=options.encoding)).names
    return column_key(header) in map(column_key, names)


def _read_sheet(path: Path, options: Options) -> Table:
    try:
        table = read_table(path, options, is_sheet=True).with_header()
    except InputError as error:
        if option("worksheet") not in str(error):
            raise
        # That option is for the measurements' file.
        raise InputError(
            f"{path.name} has several worksheets: save the sheet of labels as a file of its own."
        ) from error
    # A heading over the names would hide the labels.
    for column, name in enumerate(table.names[1:], start=1):
        if not name and (table.cells[:, column] != "").all():
            raise InputError(
                f"{table.source}, {table.column_place(column)}: the column has no name; give the "
                "sheet one row of names, with a name above each column."
            )
    return table


def _choose_join(
    table: Table, samples: xr.DataArray, files: Sequence[Path], named: int | None
) -> Join:
    """The join on the named column, or on the only one that is plausible.

    Ids that are numbers are matched by any run order too. So a column that is headed as ids are
    comes first, and others that name most of the samples must agree.
    """
    ids = [str(sample) for sample in samples["sample"].values]
    columns = range(len(table.names)) if named is None else [named]
    sample_names = _sample_names(ids)
    folder_names = _folder_names(files)
    joins = [_join(table, column, sample_names, len(ids), by_folder=False) for column in columns]
    by_folder = [_join(table, column, folder_names, len(ids), by_folder=True) for column in columns]
    # A column of classes may repeat the folders' names, so it counts only if nothing else does.
    joins += [join for join in by_folder if join.duplicate is None]
    if not any(2 * join.matched > len(ids) for join in joins):
        joins += by_folder
    best = max(joins, key=lambda join: join.matched)
    rivals = [join for join in joins if 2 * join.matched > len(ids)]
    if not rivals or named is not None:
        return best
    if not all(sample.isdecimal() for sample in ids):  # No column matches such names by chance.
        rivals = [join for join in rivals if join.matched == best.matched]

    headers = [column_key(name) for name in table.names]
    own_header = column_key(header_of(samples["sample"])) if samples["sample"].attrs else ""
    headed_alike = [join for join in rivals if own_header and headers[join.column] == own_header]
    headed_as_ids = [join for join in rivals if ID_NAME.fullmatch(headers[join.column])]
    rivals = headed_alike or headed_as_ids or rivals
    best = max(rivals, key=lambda join: join.matched)
    doubted = [join.column for join in rivals if _disagree(join, best)]
    if INDEX_NAME.fullmatch(headers[best.column]) or _ORDER_NAME.fullmatch(headers[best.column]):
        is_numbered = np.isfinite(table.numbers[:, best.column]).all()
        doubted += [c for c in columns if is_numbered and ID_NAME.fullmatch(headers[c])]
    if doubted and not headed_alike:
        raise InputError(
            f"{table.source}: {table.column_place(best.column)} and "
            f"{table.column_place(doubted[0])} may each name the samples, and they disagree; give "
            f"{option('id')} the one to join on."
        )
    return best


def _disagree(one: Join, other: Join) -> bool:
    have_rows = (one.rows != _NO_ROW) & (other.rows != _NO_ROW)
    return bool((one.rows != other.rows)[have_rows].any())


def _join(table: Table, column: int, names: Names, count: int, *, by_folder: bool) -> Join:
    rows = np.full(count, _NO_ROW)
    duplicate = None
    for row, cell in enumerate(table.texts(column).tolist() if names else []):
        for sample in next((names[form] for form in _forms(cell) if form in names), []):
            if rows[sample] == _NO_ROW:
                rows[sample] = row
            elif duplicate is None:
                duplicate = (int(rows[sample]), row)
    return Join(column, rows, by_folder, duplicate)


def _sample_names(ids: Sequence[str]) -> Names:
    """Each id as it is; and in any case or number format, if no other id is the same in that."""
    names: Names = {}
    for spelling in (level_key, key, str):
        positions = defaultdict(list)
        for position, sample in enumerate(ids):
            positions[spelling(sample)].append(position)
        names |= {name: at for name, at in positions.items() if len(at) == 1 or spelling is str}
    names.pop("", None)
    return names


def _folder_names(files: Sequence[Path]) -> Names:
    """The name and the path of each folder below the one that holds all the files."""
    if not files:
        return {}
    folders = [path.absolute().parent for path in files]
    root = Path(os.path.commonpath(folders))
    names = defaultdict(list)
    for position, folder in enumerate(folders):
        parts = [key(part) for part in folder.relative_to(root).parts or [root.name]]
        paths = ["/".join(parts[:depth]) for depth in range(2, len(parts) + 1)]
        for name in {*parts, *map(level_key, parts), *paths} - {""}:
            names[name].append(position)
    return dict(names)


def _forms(cell: str) -> list[str]:
    """What a cell may stand for, most exact first: with or without a file's folders and ending."""
    forms = [cell]
    parts = PurePosixPath(key(cell).replace("\\", "/")).parts
    for start in range(len(parts)):
        tail = "/".join(parts[start:])
        stem, _, ending = tail.removesuffix(".gz").rpartition(".")
        forms.append(tail)
        # The decimals of a number are no ending.
        if not (ending.isdecimal() and stem.isdecimal()):
            forms.append(stem)
    return [*forms, level_key(cell)]


def _are_subjects(table: Table, join: Join, label: int | None) -> bool:
    """Whether the folders that a sheet names are subjects, and not just its classes."""
    if label is None or SUBJECT_NAME.fullmatch(column_key(table.names[join.column])):
        return True
    rows = np.unique(join.rows[join.rows != _NO_ROW])
    return len(rows) > len({level_key(text) for text in table.texts(label)[rows].tolist()})


def no_row_refusal(path: Path, ids: np.ndarray) -> InputError:
    """For samples that the sheet does not name."""
    return InputError(
        f"{path.name} has no label for {listing(ids, 3)}: add a row that names each sample, its "
        f"file or its folder, or leave such samples out with {option('drop')}."
    )
