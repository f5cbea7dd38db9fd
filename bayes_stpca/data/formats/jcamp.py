"""JCAMP-DX files of one spectrum: their labels, the axis that those state, and its units."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import damaged, read_bytes
from bayes_stpca.data.formats.jcamp_tables import ordinates

JCAMP = (".jdx", ".dx", ".jcamp", ".jcm")
# The dimension and its units, by the standard's units of X.
_AXES = {
    "1/CM": ("wavenumber", "1/cm"),
    "CM-1": ("wavenumber", "1/cm"),
    "NANOMETERS": ("wavelength", "nm"),
    "NM": ("wavelength", "nm"),
    "MICROMETERS": ("wavelength", "µm"),
    "PPM": ("ppm", "ppm"),
    "HZ": ("frequency", "Hz"),
    "SECONDS": ("time", "s"),
}
_TABLES = ("XYDATA", "XYPOINTS", "DATATABLE", "PEAKTABLE", "PEAKASSIGNMENTS")
# NTUPLES give these in lists with an entry for each variable: the list, and the variable.
_LISTED = {
    "FIRSTX": ("FIRST", "X"),
    "LASTX": ("LAST", "X"),
    "NPOINTS": ("VARDIM", "X"),
    "XUNITS": ("UNITS", "X"),
    "XFACTOR": ("FACTOR", "X"),
    "YUNITS": ("UNITS", "Y"),
    "YFACTOR": ("FACTOR", "Y"),
}
_EVEN_FORM = re.compile(r"\((\w+)\+\+\((\w+)\.\.\2\)\)")
_PAIRED_FORM = re.compile(r"\((\w)(\w)\.\.\1\2\)")
# A reference that moves the axis by less than this share of a step only restates it, rounded.
_RESTATED = 0.01


@dataclass(frozen=True)
class _DataTable:
    """A table of numbers, with the labels of its block."""

    kind: str  # One of _TABLES.
    form: str  # Such as (X++(Y..Y)), without spaces.
    lines: list[str]
    labels: dict[str, str]

    @property
    def symbols(self) -> dict[str, str]:
        """The table's own names for X and Y."""
        match = _EVEN_FORM.match(self.form) or _PAIRED_FORM.match(self.form)
        return {"X": match[1], "Y": match[2]} if match else {}

    @property
    def lists_peaks(self) -> bool:
        return self.kind.startswith("PEAK") or self.form.endswith("PEAKS")

    def text(self, label: str) -> str:
        """A label's value, or "" if it has none."""
        if self.kind == "DATATABLE" and label in _LISTED:
            name, variable = _LISTED[label]
            symbols = _entries(self.labels.get("SYMBOL", "").upper())
            entries = dict(zip(symbols, _entries(self.labels.get(name, "")), strict=False))
            if entry := entries.get(self.symbols[variable]):
                return entry
        return self.labels.get(label, "")

    def number(self, label: str, path: Path, default: float | None = None) -> float:
        text = self.text(label)
        if text:
            return _number(text, label, path)
        if default is None:
            raise damaged(path, f"its JCAMP-DX header has no {label}")
        return default


def read_jcamp(path: Path) -> xr.DataArray:
    """The spectrum, on the axis that the file states. Of a complex one, the real part."""
    table = _only_spectrum(_tables(path), path)
    count = int(table.number("NPOINTS", path))
    x_factor = table.number("XFACTOR", path, default=1)
    if _EVEN_FORM.match(table.form):
        first = table.number("FIRSTX", path)
        last = table.number("LASTX", path)
        step = (last - first) / max(count - 1, 1)
        # Some programs state a factor for X, but do not divide by it.
        values = ordinates(table.lines, count, (step / (x_factor or 1), step), path)
        locations = np.linspace(first, last, count)
    else:
        locations, values = _pairs(table, count, path)
        locations = locations * x_factor
    values = values * table.number("YFACTOR", path, default=1)

    name, units = _AXES.get(table.text("XUNITS").upper(), ("x", table.text("XUNITS")))
    if units in ("Hz", "ppm"):
        locations = locations + _reference_shift(table, locations, units, path)
    attrs = {"units": quantity.lower()} if (quantity := table.text("YUNITS")) else {}
    return xr.DataArray(values, [(name, locations, {"units": units} if units else {})], attrs=attrs)


def _tables(path: Path) -> list[_DataTable]:
    """Every table of the file. A block runs from a TITLE to its END, and may hold others."""
    text = read_bytes(path).decode("utf-8-sig", errors="replace").replace("\r", "\n")
    text = re.sub(r"\$\$.*", "", text)
    tables = []
    open_blocks: list[dict[str, str]] = []
    for record in re.split(r"(?m)^[ \t]*##", text)[1:]:
        spelling, value = re.split(r"[=\n]|$", record, maxsplit=1)
        # The standard ignores a label's case, and these characters in it.
        label = re.sub(r"[\s\-/_\x1a]", "", spelling).upper()
        if label == "TITLE":
            open_blocks.append({})
        elif not open_blocks:
            continue
        elif label == "END":
            open_blocks.pop()
        elif label in _TABLES:
            form, *lines = [line.strip() for line in value.strip().split("\n")]
            form = re.sub(r"\s", "", form).upper()
            tables.append(_DataTable(label, form, list(filter(None, lines)), open_blocks[-1]))
        elif value.strip():
            open_blocks[-1].setdefault(label, value.strip())
    # Some programs leave open the block that links the others.
    if any(table.labels is block for table in tables for block in open_blocks):
        raise damaged(path, "its JCAMP-DX data do not come to an ##END=")
    return tables


def _only_spectrum(tables: list[_DataTable], path: Path) -> _DataTable:
    spectra = [table for table in tables if not table.lists_peaks and table.symbols.get("Y") != "I"]
    if not spectra and any(table.lists_peaks for table in tables):
        raise InputError(
            f"{path.name} holds a JCAMP-DX peak table, which is not read, as its peaks lie on no "
            "common axis: export the whole spectrum, or put the samples' peaks in one table."
        )
    if not tables:
        raise damaged(path, "it has no JCAMP-DX table between a ##TITLE= and an ##END=")
    if len(spectra) != 1:
        raise InputError(
            f"{path.name} holds {len(spectra)} spectra as JCAMP-DX XYDATA, XYPOINTS or real "
            "NTUPLES: export one whole spectrum to each file."
        )
    if not spectra[0].symbols:
        raise InputError(
            f"{path.name} has JCAMP-DX data in the form {spectra[0].form[:30]}, which is not read: "
            "export them as (X++(Y..Y)) or (XY..XY)."
        )
    return spectra[0]


def _pairs(table: _DataTable, count: int, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The unscaled X and Y of a table in the form (XY..XY)."""
    cells = re.findall(r"[^\s,;]+", " ".join(table.lines))
    try:
        pairs = np.array(["nan" if cell == "?" else cell for cell in cells], float).reshape(-1, 2)
    except ValueError as error:
        raise damaged(path, "its JCAMP-DX data cannot be decoded as pairs of numbers") from error
    if len(pairs) != count or not count:
        raise damaged(path, f"it has {len(pairs)} points, not {count}")
    return pairs[:, 0], pairs[:, 1]


def _reference_shift(table: _DataTable, locations: np.ndarray, units: str, path: Path) -> float:
    """What to add to an NMR axis, so that its zero is that of the chemical shift.

    Bruker's $OFFSET is the shift of the highest point. The standard's .SHIFT REFERENCE ends in a
    point, counted from 1, and its shift; the point 0 is written where there is no reference.
    """
    if table.text("$OFFSET"):
        location = locations.max()
        ppm = table.number("$OFFSET", path)
    else:
        entries = _entries(table.text(".SHIFTREFERENCE").strip("()"))
        if len(entries) < 4 or not all(entries[-2:]):
            return 0
        point, ppm = (_number(entry, ".SHIFT REFERENCE", path) for entry in entries[-2:])
        if not 1 <= point <= len(locations):
            return 0
        location = np.interp(point - 1, np.arange(len(locations)), locations)
    if units == "ppm":
        shift = ppm - location
    else:
        megahertz = table.number("$SF" if table.text("$SF") else ".OBSERVEFREQUENCY", path)
        shift = ppm * megahertz - location
    return 0 if abs(shift) < _RESTATED * np.ptp(locations) / len(locations) else float(shift)


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _number(text: str, label: str, path: Path) -> float:
    try:
        number = float(text)
    except ValueError:
        number = np.nan
    if not np.isfinite(number):
        raise damaged(path, f"its JCAMP-DX {label}, {text[:20]!r}, cannot be decoded as a number")
    return number
