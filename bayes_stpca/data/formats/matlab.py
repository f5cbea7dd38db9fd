"""A MATLAB file as plain arrays by name. A struct's field is named as in MATLAB: `study.X`."""

import struct
import warnings
import zlib
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque, MatReadWarning, matfile_version

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import open_bytes, require_unpackable
from bayes_stpca.data.formats.options import key

Arrays = dict[str, np.ndarray]

_HEADER_BYTES = 128
_COMPRESSED = 15  # The type of an element that zlib has packed.
_CHUNK = 2**14


class MatlabContent(NamedTuple):
    arrays: Arrays
    notes: list[str]  # On what was left out.


def load_matlab(path: Path) -> MatlabContent:
    """Every array of numbers or text, also in structs and in PLS_Toolbox's DataSet objects."""
    with open_bytes(path) as file, warnings.catch_warnings():
        version = matfile_version(file)[0]
        if version == 2:
            raise InputError(f"{path.name} is a MATLAB 7.3 file: save it with -v7.")
        if version == 1:
            _require_small(file, path)
        # SciPy gives all of MATLAB's newer objects one name, and warns that it repeats.
        warnings.simplefilter("ignore", MatReadWarning)
        variables = loadmat(file)
    content = MatlabContent({}, [])
    for name, value in variables.items():
        if not name.startswith("__"):
            _collect(name, value, content)
    return content


def _require_small(file: IO[bytes], path: Path) -> None:
    """Count the bytes that the variables unpack to. `whosmat` sees neither fields nor objects."""
    file.seek(_HEADER_BYTES - 2)
    order = "<" if file.read(2) == b"IM" else ">"
    total = 0
    while len(tag := file.read(8)) == 8:
        kind, size = struct.unpack(f"{order}II", tag)
        end = file.tell() + size
        if kind == _COMPRESSED:
            stream = zlib.decompressobj()
            while chunk := file.read(min(_CHUNK, end - file.tell())):
                total += len(stream.decompress(chunk))
                require_unpackable(path, total)
        file.seek(end)
    file.seek(0)


def _collect(name: str, value: object, content: MatlabContent) -> None:
    if isinstance(value, MatlabOpaque):
        # Newer SciPy names the variable itself, and older keeps that name in the field s0.
        fields = dict(zip(value.dtype.names or (), value[0].tolist(), strict=True))
        kind = _opaque_field(fields.get("_Class") or fields["s2"])
        variable = _opaque_field(fields.get("s0", ""))
        content.notes.append(
            f"the MATLAB {kind} {variable or name!r} is not read, nor is any other string, "
            "categorical, datetime or table: save cellstr(x) or double(x) in its place"
        )
    elif not isinstance(value, np.ndarray) or not value.size:
        return
    elif getattr(value, "classname", "") == "dataset" and "data" in (value.dtype.names or ()):
        _collect_dataset(name, value.flat[0], content)
    elif value.dtype.names:
        for field in value.dtype.names:
            cells = value[field].ravel(order="F")
            _collect(f"{name}.{field}", cells[0] if len(cells) == 1 else cells, content)
    elif value.dtype.kind == "O":
        if (stacked := _stacked(value.ravel(order="F"))) is not None:
            content.arrays[name] = stacked
    else:
        content.arrays[name] = np.asarray(value)


def _opaque_field(field: object) -> str:
    return field.decode("latin-1") if isinstance(field, bytes) else str(field)


def _stacked(cells: np.ndarray) -> np.ndarray | None:
    """The cells of a cell array, or of a field in an array of structs, along a first axis."""
    if not all(isinstance(cell, np.ndarray) and cell.dtype.kind in "biufU" for cell in cells):
        return None
    if all(cell.size <= 1 for cell in cells):
        if any(cell.dtype.kind == "U" for cell in cells):
            return np.array([_text(cell) for cell in cells])
        return np.array([cell.item() if cell.size else np.nan for cell in cells])
    if len({cell.shape for cell in cells}) > 1 or any(cell.dtype.kind == "U" for cell in cells):
        return None
    stacked = np.stack([cell.squeeze() for cell in cells])
    is_shared_axis = stacked.ndim == 2 and (stacked == stacked[0]).all()
    return stacked[0] if is_shared_axis else stacked


def _text(cell: np.ndarray) -> str:
    """A cell of one text or number, with MATLAB's 1.0 as '1'."""
    if not cell.size:
        return ""
    value = cell.flat[0]
    return str(value).strip() if cell.dtype.kind == "U" else f"{value:.15g}"


def _collect_dataset(name: str, dataset: np.void, content: MatlabContent) -> None:
    """A DataSet object as the matrix `name`, and the arrays that describe it as its fields."""
    values = np.asarray(dataset["data"])
    kept = [_included(dataset, mode, size) for mode, size in enumerate(values.shape)]
    shape = tuple(map(len, kept))
    if shape != values.shape:
        content.notes.append(f"{name} has the shape {values.shape}, of which it includes {shape}")
    content.arrays[name] = values[np.ix_(*kept)]

    fields: Arrays = {}
    for title, texts in _sets(dataset, "label", 0, len(values)):
        are_ids = "ids" not in fields and len(set(texts[kept[0]])) == len(kept[0])
        fields["ids" if are_ids else title or f"names_{len(fields)}"] = texts[kept[0]]
    for number, (title, classes) in enumerate(_classes(dataset, len(values)), start=1):
        fields[title or f"class_{number}"] = classes[kept[0]]
        if number == 1:
            fields["labels"] = classes[kept[0]]
            fields.pop("class_1", None)
    for title, numbers in _sets(dataset, "axisscale", 0, len(values)):
        fields[title or "axisscale"] = numbers[kept[0]]

    dims: list[str] = []
    for mode, size in enumerate(values.shape[1:], start=1):
        axes = _sets(dataset, "axisscale", mode, size) + _sets(dataset, "label", mode, size)
        dim = key(axes[0][0]).replace("/", "_") if axes else ""
        if not dim or dim in (*dims, *fields, "sample"):
            dim = "feature" if values.ndim == 2 else f"axis_{mode}"
        dims.append(dim)
        if axes:
            fields[dim] = axes[0][1][kept[mode]]
    fields["dims"] = np.array(dims)
    content.arrays.update({f"{name}.{field}": array for field, array in fields.items()})


def _cells(dataset: np.void, field: str) -> np.ndarray:
    """A field of cells as (modes, ..., sets), with no modes if the object lacks it."""
    if field in (dataset.dtype.names or ()) and dataset[field].dtype.kind == "O":
        return dataset[field]
    return np.empty((0, 0), dtype=object)


def _included(dataset: np.void, mode: int, size: int) -> np.ndarray:
    """The positions along a mode that its owner has not excluded."""
    for field in ("include", "includ"):  # The second is its name in older objects.
        if mode < len(cells := _cells(dataset, field)):
            return cells[mode].flat[0].ravel().astype(int) - 1
    return np.arange(size)


def _sets(dataset: np.void, field: str, mode: int, size: int) -> list[tuple[str, np.ndarray]]:
    """The title and the vector of each set that is filled. The field is (modes, 2, sets) cells."""
    cells = np.atleast_3d(_cells(dataset, field))
    if mode >= len(cells):
        return []
    pairs = zip(cells[mode, 0], cells[mode, 1], strict=True)
    return [(_text(title), vector.ravel()) for vector, title in pairs if vector.size == size]


def _classes(dataset: np.void, size: int) -> list[tuple[str, np.ndarray]]:
    """The title and the samples' classes of each set, by name where the object has names."""
    cells = np.atleast_3d(_cells(dataset, "class"))
    lookups = _cells(dataset, "classlookup")
    sets = []
    for number in range(cells.shape[2] if len(cells) else 0):
        codes, title = cells[0, :, number]
        if codes.size == size:
            pairs = lookups[0, number] if number < lookups.shape[1] else ()
            names = {_text(code): _text(text) for code, text in pairs}
            spellings = [_text(np.array(code)) for code in codes.flat]
            sets.append((_text(title), np.array([names.get(code, code) for code in spellings])))
    return sets
