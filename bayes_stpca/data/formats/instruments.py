"""The files of instruments, each of which holds one sample."""

import json
import re
from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import damaged, ending, first_bytes, read_bytes, read_text
from bayes_stpca.data.formats.jcamp import JCAMP, read_jcamp
from bayes_stpca.data.formats.text import to_number

POLARITIES = ["positive", "negative"]
# VOCan and LAV write the names in a header with spaces, and BreathPy with underscores.
_MCCIMS_TYPE = re.compile(rb"(?im)^\W{0,8}#\W+data[ _]type\W+IMS raw data")
_MCCIMS_POINTS = re.compile(
    r"(?i)(?:number|no\.)[ _]of[ _]data[ _]points[ _]per[ _]spectra\W+(\d{1,9})"
)
_IONVISION_SETTINGS = ("Vb", "PP", "PW")
# What a GC-IMS header's units are in ms, and in kHz.
_MILLISECONDS = {b"": 1, b"ms": 1, b"s": 1e3, b"us": 1e-3, b"\xb5s": 1e-3}
_KILOHERTZ = {b"": 1, b"kHz": 1, b"Hz": 1e-3, b"MHz": 1e3}


def instrument_reader(path: Path) -> Callable[[Path], xr.DataArray] | None:
    """The reader for an instrument's file, or None for any other file."""
    suffix = ending(path)
    if suffix == ".json":
        return read_ionvision
    if suffix == ".mea":
        return read_gcims
    start = first_bytes(path)
    if suffix in JCAMP or re.search(rb"(?im)^ *##JCAMP[-_ ]?DX\s*=", start):
        return read_jcamp
    if _MCCIMS_TYPE.search(start):
        return read_mccims
    is_named_so = suffix == ".asc" or path.name.lower().startswith("export_matrix")
    if suffix in (".txt", ".asc") and re.search(rb"(?m)^//", start):
        return read_lonestar if is_named_so or start.count(b"\n") > 20 else None
    return None


def read_ionvision(path: Path) -> xr.DataArray:
    """An Olfactomics IonVision scan."""
    try:
        scan = json.loads(read_text(path, None))["MeasurementData"]
        top, bottom, separation, compensation = np.array(
            [scan[name] for name in ("IntensityTop", "IntensityBottom", "Usv", "Ucv")], dtype=float
        )
        declared = float(scan.get("DataPoints", len(top)))
        settings = [
            f"{name} {'/'.join(f'{value:g}' for value in np.unique(np.array(scan[name], float)))}"
            for name in _IONVISION_SETTINGS
            if name in scan
        ]
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise damaged(path, f"line {error.lineno} is not JSON: {error.msg.lower()}") from error
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path.name} is no IonVision scan: it needs MeasurementData with equally long lists "
            "of numbers IntensityTop, IntensityBottom, Usv and Ucv."
        ) from error
    if scan.get("DataValid") is False:
        raise InputError(f"{path.name}: the instrument set DataValid to false; drop the scan.")
    rows, row = np.unique(separation, return_inverse=True)
    columns, column = np.unique(compensation, return_inverse=True)
    if not 0 < len(top) == len(rows) * len(columns) == declared:
        raise damaged(path, f"its {len(top)} points do not fill the grid of Usv and Ucv")
    current = np.full((2, len(rows), len(columns)), np.nan)
    current[:, row, column] = top, bottom
    coords = [
        ("polarity", POLARITIES),
        ("separation_voltage", rows, {"units": "V"}),
        ("compensation_voltage", columns, {"units": "V"}),
    ]
    attrs = {"units": "pA"}
    if settings:
        attrs["settings"] = ", ".join(settings)
    return xr.DataArray(current, coords=coords, attrs=attrs)


def read_gcims(path: Path) -> xr.DataArray:
    """A G.A.S. GC-IMS run: a text header, a NUL byte, then the spectra as 16-bit integers."""
    header, _, body = read_bytes(path).partition(b"\0")

    def field(name: str, units: Mapping[bytes, float] | None = None, least: float = 1) -> float:
        line = rf"(?m)^{name}\s*=\s*(\d{{1,12}}(?:\.\d+)?) *(?:\[(.*)\])?\s*$"
        match = re.search(line.encode(), header)
        if match is None or float(match[1]) < least:
            raise damaged(path, f"the header has no usable {name!r}")
        if units is not None and (match[2] or b"") not in units:
            raise damaged(path, f"{name!r} has the unknown unit {match[2].decode('latin-1')!r}")
        return float(match[1]) * (1 if units is None else units[match[2] or b""])

    spectra = int(field("Chunks count"))
    points = int(field("Chunk sample count"))
    if len(body) != 2 * spectra * points:
        raise damaged(path, f"{len(body)} bytes of spectra, not {2 * spectra * points}")
    # The maker counts the averaged spectra from zero.
    averaged = field("Chunk averages", least=0) + 1
    period = averaged * field("Chunk trigger repetition", _MILLISECONDS, least=1e-9)
    rate = field("Chunk sample rate", _KILOHERTZ, least=1e-9)
    coords = [
        ("retention_time", np.arange(spectra) * period / 1000, {"units": "s"}),
        ("drift_time", np.arange(points) / rate, {"units": "ms"}),
    ]
    return xr.DataArray(np.frombuffer(body, "<i2").reshape(spectra, points), coords=coords)


def read_mccims(path: Path) -> xr.DataArray:
    """A VOCan MCC-IMS measurement, which has a line per mobility and a column per spectrum."""
    # Only the numbers are used, and Latin-1 reads those whatever the header's encoding.
    text = read_text(path, "latin-1").replace('"', "")
    times = re.search(r"(?m)^[^#\n]{0,20}?tR *([,;\t|])", text)
    declared = _MCCIMS_POINTS.search(text)
    if times is None:
        raise damaged(path, "it has no line of retention times, tR")
    # A spreadsheet may have saved it with another separator, and with decimal commas.
    separator = times[1]
    text = text if separator == "," else text.replace(",", ".")
    start = text.count("\n", 0, times.start())
    lines = [
        (number, line.rstrip(f"{separator} "))
        for number, line in enumerate(text.split("\n")[start:], start=start + 1)
        if line.strip(f"{separator} ") and "#" not in line[:4]
    ]
    # VOCan writes one line fewer than its header declares.
    if len(lines) - 2 < max(int(declared[1]) - 1 if declared else 1, 1):
        raise damaged(path, f"it ends early, at line {lines[-1][0]}")
    retention = _numbers(path, [(lines[0][0], lines[0][1].split(separator, 2)[-1])], separator)[0]
    body = _numbers(path, lines[2:], separator, width=len(retention) + 2)
    coords = [
        ("inverse_mobility", body[:, 0], {"units": "V·s/cm²"}),
        ("retention_time", retention, {"units": "s"}),
    ]
    return xr.DataArray(body[:, 2:], coords=coords)


def read_lonestar(path: Path) -> xr.DataArray:
    """An Owlstone Lonestar FAIMS export, whose last two blocks of numbers are the ion currents.

    The layout and the axes follow public reading code, not a real export.
    """
    # Only the numbers are used, and Latin-1 reads those whatever the header's encoding.
    text = read_text(path, "latin-1").replace(",", ".")
    lines = [(n, line) for n, line in enumerate(text.splitlines(), start=1) if line.strip()]
    blocks = [
        list(block)
        for is_numeric, block in groupby(lines, lambda x: to_number(x[1].split()[0]) is not None)
        if is_numeric
    ]
    shapes = [(len(block), len(block[0][1].split())) for block in blocks[-2:]]
    if len(shapes) < 2 or shapes[0] != shapes[1] or min(shapes[0]) < 2:
        raise damaged(
            path, f"it ends at line {lines[-1][0]} without two Lonestar matrices of one shape"
        )
    current = np.stack([_numbers(path, block, None) for block in blocks[-2:]])
    coords = [
        ("polarity", POLARITIES),
        ("dispersion_field", np.linspace(0, 100, current.shape[1]), {"units": "%"}),
        ("compensation_voltage", np.linspace(-6, 6, current.shape[2]), {"units": "V"}),
    ]
    return xr.DataArray(current, coords=coords)


def _numbers(
    path: Path, lines: list[tuple[int, str]], separator: str | None, width: int | None = None
) -> np.ndarray:
    """The matrix in some numbered lines, each as wide as `width` or else as the first."""
    rows = []
    for number, line in lines:
        try:
            rows.append(np.array(line.split(separator), dtype=float))
        except ValueError as error:
            cell = str(error).rpartition(": ")[2][:40]
            raise damaged(path, f"on line {number}, {cell} is not a number") from error
        width = width or len(rows[0])
        if len(rows[-1]) != width:
            raise damaged(path, f"line {number} has {len(rows[-1])} values, not {width}")
    return np.stack(rows)
