"""The files of ion-mobility instruments, each of which holds one sample."""

import json
import re
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.cells import read_text, to_number

POLARITIES = ["positive", "negative"]


def instrument_reader(path: Path) -> Callable[[Path], xr.DataArray] | None:
    """The reader for an instrument's file, or None for any other file."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_ionvision
    if suffix == ".mea":
        return read_gcims
    with path.open("rb") as file:
        start = file.read(4096)
    if b"#,data_type,IMS raw data" in start[:64]:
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
    except json.JSONDecodeError as error:
        raise _damaged(path, f"the JSON breaks off at line {error.lineno}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path.name} is no IonVision scan: it needs MeasurementData with equally long lists "
            "of numbers IntensityTop, IntensityBottom, Usv and Ucv."
        ) from error
    if scan.get("DataValid") is False:
        raise InputError(f"{path.name}: the instrument set DataValid to false; drop the scan.")
    rows, row = np.unique(separation, return_inverse=True)
    columns, column = np.unique(compensation, return_inverse=True)
    if not 0 < len(top) == len(rows) * len(columns) == scan.get("DataPoints", len(top)):
        raise _damaged(path, f"its {len(top)} points do not fill the grid of Usv and Ucv")
    current = np.full((2, len(rows), len(columns)), np.nan)
    current[:, row, column] = top, bottom
    coords = [
        ("polarity", POLARITIES),
        ("separation_voltage", rows, {"units": "V"}),
        ("compensation_voltage", columns, {"units": "V"}),
    ]
    return xr.DataArray(current, coords=coords, attrs={"units": "pA"})


def read_gcims(path: Path) -> xr.DataArray:
    """A G.A.S. GC-IMS run: a text header, a NUL byte, then the spectra as 16-bit integers."""
    header, _, body = path.read_bytes().partition(b"\0")

    def field(name: str) -> float:
        match = re.search(rf"(?m)^{name}\s*=\s*(\d+(\.\d+)?)".encode(), header)
        if match is None:
            raise _damaged(path, f"the header has no {name!r}")
        return float(match[1])

    spectra, points = int(field("Chunks count")), int(field("Chunk sample count"))
    if len(body) != 2 * spectra * points:
        raise _damaged(path, f"{len(body)} bytes of spectra, not {2 * spectra * points}")
    # The maker counts the averaged spectra from zero. The repetition is in ms, the rate in kHz.
    period = (field("Chunk averages") + 1) * field("Chunk trigger repetition")
    coords = [
        ("retention_time", np.arange(spectra) * period / 1000, {"units": "s"}),
        ("drift_time", np.arange(points) / field("Chunk sample rate"), {"units": "ms"}),
    ]
    return xr.DataArray(np.frombuffer(body, "<i2").reshape(spectra, points), coords=coords)


def read_mccims(path: Path) -> xr.DataArray:
    """A VOCan MCC-IMS measurement, which has a line per mobility and a column per spectrum."""
    text = path.read_text(encoding="latin-1")
    lines = [
        (number, line.rstrip(", "))
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip(", ") and "#" not in line[:4]
    ]
    declared = re.search(r"#,number_of_data_points_per_spectra,(\d+)", text)
    # VOCan writes one line fewer than its header declares.
    if declared is None or len(lines) - 2 < max(int(declared[1]) - 1, 1):
        raise _damaged(path, f"it ends early, at line {len(text.splitlines())}")
    retention = _numbers(path, [(lines[0][0], lines[0][1].split(",", 2)[-1])], ",")[0]
    body = _numbers(path, lines[2:], ",", width=len(retention) + 2)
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
    text = path.read_text(encoding="latin-1").replace(",", ".")
    lines = [(n, line) for n, line in enumerate(text.splitlines(), start=1) if line.strip()]
    blocks = [
        list(block)
        for is_numeric, block in groupby(lines, lambda x: to_number(x[1].split()[0]) is not None)
        if is_numeric
    ]
    shapes = [(len(block), len(block[0][1].split())) for block in blocks[-2:]]
    if len(shapes) < 2 or shapes[0] != shapes[1] or min(shapes[0]) < 2:
        raise _damaged(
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
            raise _damaged(path, f"line {number} has a cell that is not a number") from error
        if len(rows[-1]) != (width := width or len(rows[0])):
            raise _damaged(path, f"line {number} has {len(rows[-1])} values, not {width}")
    return np.stack(rows)


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path.name} is truncated or damaged ({cause}): copy or export it again.")
