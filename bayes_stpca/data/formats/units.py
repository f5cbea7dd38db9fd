"""Whether two samples are in the same units, however each spells them."""

import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.headers import AXIS_UNIT
from bayes_stpca.data.formats.options import key

_SPELLINGS = {
    "cm-1": ("cm^-1", "cm−1", "cm^−1", "cm.1", "cm⁻¹", "1/cm", "1_cm", "cm**-1", "cm_-1", "/cm"),
    "nm": ("nanometer", "nanometers", "nanometre", "nanometres"),
    "um": ("μm", "micron", "microns", "micrometer", "micrometers", "micrometre", "micrometres"),
    "s": ("sec", "secs", "second", "seconds"),
    "us": ("μs",),
    "ms": ("msec", "millisecond", "milliseconds"),
    "min": ("mins", "minute", "minutes"),
    "h": ("hr", "hrs", "hour", "hours"),
    "v": ("volt", "volts"),
    "deg": ("°", "degree", "degrees"),
    "m/z": ("m_z", "m∕z"),
    "absorbance": ("abs", "a"),
    "": ("au", "a.u.", "a.u", "arbitrary", "arbitrary_units", "arb._units", "-"),
}
_USUAL = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings}


def require_same_quantity(
    sample: xr.DataArray, reference: xr.DataArray, source: str, reference_name: str
) -> None:
    """Refuse a sample whose values or axes are in other units. One that states none may be any."""
    if _differ(sample.attrs.get("units", ""), reference.attrs.get("units", "")):
        raise InputError(
            f"{source} holds values in {sample.attrs['units']}, but {reference_name} in "
            f"{reference.attrs['units']}: convert them to one unit."
        )
    for dim in sample.dims:
        if dim in reference.dims and dim != "sample":
            require_same_axis_units(sample[dim], reference[dim], source, reference_name)


def require_same_axis_units(
    axis: xr.DataArray, reference: xr.DataArray, source: str, reference_name: str
) -> None:
    """Refuse an axis whose unit, or whose name if that is a unit, differs from the reference's."""
    if _differ(_axis_units(axis), _axis_units(reference)):
        raise InputError(
            f"{source} has its axis in {_axis_units(axis)}, but {reference_name} in "
            f"{_axis_units(reference)}: convert the locations to one unit."
        )


def _axis_units(axis: xr.DataArray) -> str:
    name = str(axis.name)
    return str(axis.attrs.get("units", name if AXIS_UNIT.fullmatch(_usual(name)) else ""))


def _usual(units: str) -> str:
    return _USUAL.get(key(units), key(units))


def _differ(units: str, other: str) -> bool:
    return bool(_usual(units) and _usual(other)) and _usual(units) != _usual(other)
