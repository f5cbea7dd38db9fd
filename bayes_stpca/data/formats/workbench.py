"""The mwTab files of the Metabolomics Workbench, as text or JSON. The mwtab package parses them."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.files import damaged, first_bytes, read_text
from bayes_stpca.data.formats.options import ROLES, Options, listing, option
from bayes_stpca.data.formats.roles import find_roles
from bayes_stpca.data.formats.tables import by_rows
from bayes_stpca.data.formats.text import tidy

_START = re.compile(rb'(\xef\xbb\xbf)?\s*(#METABOLOMICS WORKBENCH|\{\s*"METABOLOMICS WORKBENCH")')
_FEATURE_KEYS = ("Metabolite", "Bin range(ppm)")
_BLOCK = re.compile(
    r"(?ms)^(?:MS|NMR)_\w+_DATA_START\s*\n[^\n]*\n(?:Factors\t[^\n]*\n)?(.*?)^\w+_END"
)


def is_mwtab(path: Path) -> bool:
    return bool(_START.match(first_bytes(path)))


def read_mwtab(path: Path, options: Options) -> xr.DataArray:
    """The measured samples, with their subjects, factors and further data as columns."""
    options.allow_only((*ROLES[1:], "encoding"), path.name, "mwTab")
    study = _parse(path, options.encoding)
    section = study.get(study.data_section_key) or {}
    if not section.get("Data"):
        raise InputError(
            f"{path.name} is an mwTab file without a block of measurements: download the study's "
            f"results file, and read that with {option('transpose')} and {option('sample_sheet')}."
        )
    records = [dict(record.items()) for record in section["Data"]]
    # The package's own kind of record lists a name as often as the file does.
    ids = [name for name, _ in section["Data"][0].items() if name not in _FEATURE_KEYS]
    features = [record.get(_FEATURE_KEYS[0]) or record.get(_FEATURE_KEYS[1]) for record in records]
    if "" in ids or any(record.keys() - {*ids, *_FEATURE_KEYS} for record in records):
        raise damaged(path, "a row of its measurements has more values than there are samples")
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise damaged(path, f"it names the sample {repeated[0]} twice")
    columns = _sample_columns(study.get("SUBJECT_SAMPLE_FACTORS") or [], ids, path)

    cells = [*columns.values(), *([record.get(name, "") for name in ids] for record in records)]
    grid = np.array([[tidy(str(cell)) for cell in column] for column in cells], dtype=object).T
    table = Table.of(path.name, grid, [f"sample {name}" for name in ids], ".")
    places = [*columns, *(f"feature {number}" for number in range(1, len(features) + 1))]
    table = replace(table, names=[*columns, *map(str, features)], column_places=places)
    table = table.with_marks(options)

    roles = find_roles(table, replace(options, id="sample"))
    roles = {role: column for role, column in roles.items() if column < len(columns)}
    others = [column for column in range(len(columns)) if column not in roles.values()]
    data = by_rows(table, roles, list(range(len(columns), len(cells))), others, options)
    if study.data_section_key == "NMR_BINNED_DATA" and data["feature"].dtype.kind == "f":
        data = data.rename(feature="ppm")
        data["ppm"].attrs["units"] = "ppm"
    units = str(section.get("Units", "")).strip()
    return data.assign_attrs(units=units) if units else data


def _parse(path: Path, encoding: str | None) -> Any:
    try:
        from mwtab.mwtab import MWTabFile
    except ImportError as error:
        raise InputError(
            f"{path.name} is an mwTab file of the Metabolomics Workbench, which needs mwtab: pip "
            "install 'bayes-stpca[mwtab]'."
        ) from error

    text = read_text(path, encoding)
    # Not mwtab.read_files, which takes a name such as 123 for an analysis to download.
    study = MWTabFile(path.name, duplicate_keys=True)
    try:
        study.read_from_str(text.strip())
    # On damaged text it raises errors of many types, some with a whole traceback as the message.
    except Exception as error:
        raise damaged(path, "mwtab cannot parse it") from error
    # It takes the first row of measurements for a header if a value there equals a sample's id.
    block = _BLOCK.search(text)
    records = study.get(study.data_section_key, {}).get("Data", ())
    if block and len(re.findall(r"(?m)^.*\S", block[1])) != len(records):
        raise InputError(
            f"{path.name}: mwtab does not find every row of the measurements; save them as a "
            f"table, and read that with {option('transpose')} and {option('sample_sheet')}."
        )
    return study


def _sample_columns(
    entries: list[Mapping[str, Any]], ids: list[str], path: Path
) -> dict[str, list[str]]:
    """By header, what the section SUBJECT_SAMPLE_FACTORS says of each measured sample."""
    described: dict[str, dict[str, str]] = {}
    for entry in entries:
        subject = str(entry.get("Subject ID", "")).strip()
        cells = {} if subject in ("", "-") else {"subject": subject}
        for part in ("Factors", "Additional sample data"):
            cells |= dict((entry.get(part) or {}).items())
        sample = str(entry.get("Sample ID", "")).strip()
        if described.setdefault(sample, cells) != cells and sample in ids:
            raise damaged(path, f"it gives the sample {sample} two sets of factors")
    if described and (unknown := [name for name in ids if name not in described]):
        raise InputError(
            f"{path.name} has no factors for {listing(unknown, 3)}: add a line for each to "
            "SUBJECT_SAMPLE_FACTORS."
        )
    rows = [described.get(name, {}) for name in ids]
    headers = dict.fromkeys(header for row in rows for header in row if header != "sample")
    return {"sample": ids} | {header: [row.get(header, "") for row in rows] for header in headers}
