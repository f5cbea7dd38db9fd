"""JCAMP-DX files of one spectrum. nmrglue parses them and decodes their compressed forms."""

import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import damaged, read_bytes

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
# A line of data in which a few bytes repeat one value ten million times or more.
_ENDLESS_REPEAT = re.compile(rb"(?m)^ *+[\d.+-]++ *+[@%A-Za-s\d.]*[S-Zs]\d{7}")

Block = dict[str, list[str]]


def read_jcamp(path: Path) -> xr.DataArray:
    """The spectrum, on the axis that the file states. Of a complex one, the real part."""
    try:
        spectra = _spectra(path)
        if len(spectra) != 1:
            raise InputError(
                f"{path.name} holds {len(spectra)} spectra as JCAMP-DX XYDATA, XYPOINTS or "
                "NTUPLES: export one whole spectrum to each file."
            )
        block, values = spectra[0]
        if values.ndim == 2:
            locations, values = values * [[_factor(block, "X")], [_factor(block, "Y")]]
        else:
            _factor(block, "Y")  # nmrglue has applied it, but passes over one that is no number.
            first, last = (_number(block, name) for name in ("FIRSTX", "LASTX"))
            locations = np.linspace(first, last, len(values))
        declared = _number(block, "NPOINTS")
    except InputError:
        raise
    except KeyError as error:
        raise damaged(path, f"its JCAMP-DX header has no {error.args[0]}") from error
    # nmrglue lets these through from lines that it cannot parse.
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise damaged(path, "its JCAMP-DX data cannot be decoded") from error
    if len(values) != declared:
        raise damaged(path, f"it has {len(values)} points, not {declared:g}")
    units = _field(block, "XUNITS", "")
    name, units = _AXES.get(units.upper(), ("x", units))
    attrs = {"units": measured.lower()} if (measured := _field(block, "YUNITS", "")) else {}
    return xr.DataArray(values, [(name, locations, {"units": units} if units else {})], attrs=attrs)


def _spectra(path: Path) -> list[tuple[Block, np.ndarray]]:
    """Each block that holds a spectrum, with its values or its (2, points) pairs."""
    from nmrglue.fileio import jcampdx

    # nmrglue would join a line of data that ends in a comment to the next.
    content = re.sub(rb"\$\$[^\r\n]*", b"", read_bytes(path)).replace(b"\r", b"\n")
    if not re.search(rb"(?m)^\s*+##END\s*=", content[-4096:]) or _ENDLESS_REPEAT.search(content):
        raise damaged(path, "its JCAMP-DX data do not come to an ##END=")
    # nmrglue takes only a file's name, and warns of every label that it does not expect.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (copy := Path(folder, "spectrum.jdx")).write_bytes(content)
        labels, nmr = jcampdx.read(str(copy))
        # It decodes the first NMR spectrum itself, and lists the other blocks by their type.
        spectra = [] if nmr is None else [(labels, nmr[0] if isinstance(nmr, list) else nmr)]
        for block in (b for name in labels if name.startswith("_datatype_") for b in labels[name]):
            form, _, lines = block.get("XYDATA", block.get("XYPOINTS", [""]))[0].partition("\n")
            if "XY..XY" in form:
                pairs = np.array(re.split(r"[\s,;]+", lines.strip(" \n,;")), dtype=float)
                spectra.append((block, pairs.reshape(-1, 2).T))
            elif form:
                spectra.append((block, jcampdx.getdataarray(block).ravel()))
    return spectra


def _field(block: Block, name: str, default: str | None = None) -> str:
    """A label's value. NTUPLES list theirs by variable under other names."""
    tuples = {"FIRSTX": "FIRST", "LASTX": "LAST", "NPOINTS": "VARDIM", "XUNITS": "UNITS"}
    if "NTUPLES" in block and tuples.get(name) in block:
        symbols = [symbol.strip() for symbol in block["SYMBOL"][0].split(",")]
        return block[tuples[name]][0].split(",")[symbols.index("X")].strip()
    return block[name][0] if name in block or default is None else default


def _number(block: Block, name: str) -> float:
    return float(_field(block, name))


def _factor(block: Block, variable: str) -> float:
    return float(_field(block, f"{variable}FACTOR", "1"))
