"""A digest of a study's settings that is the same in every process, to tell when they change."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import partial
from types import CodeType

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.models.specification import Specification, user_code


def fingerprint(value: object) -> str:
    """Digest data by content, a function by its code, and any other object by its `repr`.

    A function's defaults and closure count. The globals it reads and the functions it calls do not.
    Code is compared as bytecode, which differs between minor versions of Python.
    """
    return hashlib.sha256(json.dumps(_describe(value, ())).encode()).hexdigest()


def _describe(value: object, parents: tuple[int, ...]) -> str | list:
    if id(value) in parents:
        return "cycle"
    parents = (*parents, id(value))
    if isinstance(value, list | tuple):
        return [_describe(item, parents) for item in value]
    parts = _parts(value)
    return parts if isinstance(parts, str) else _describe(parts, parents)


def _parts(value: object) -> str | list:
    """Text that identifies `value`, or simpler values that do so together."""
    if isinstance(value, str | bytes | type(...)):
        return repr(value)
    if isinstance(value, xr.DataArray | xr.Dataset | xr.Variable):
        return _labelled_parts(value)
    if isinstance(value, pd.DataFrame):
        return [value.columns, value.index, value.to_numpy()]
    if isinstance(value, pd.Series):
        return [value.name, value.index, value.to_numpy()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, Specification) and (code := user_code(value)):
        return [repr(value), code]
    if isinstance(value, type):
        return value.__qualname__
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return [array.shape, array.tolist()]
        return f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if inspect.isfunction(value):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure]
    if isinstance(value, CodeType):
        # Unlike the source, this exists at a prompt too, and ignores comments and layout.
        return [value.co_name, value.co_code, value.co_consts, value.co_names, value.co_varnames]

    text = repr(value)
    if " at 0x" not in text and "..." not in text:
        return text
    if not hasattr(value, "__dict__"):
        raise InputError(
            f"A study cannot tell whether {text} has changed: give it a complete repr, "
            "or create it inside the experiment."
        )
    return [type(value), vars(value)]


def _labelled_parts(value: xr.DataArray | xr.Dataset | xr.Variable) -> list:
    """Attributes are left out: they hold such things as the path or the time of reading."""
    if isinstance(value, xr.Variable):
        return [value.dims, value.values]
    dataset = value if isinstance(value, xr.Dataset) else value.to_dataset(name="_values")
    return sorted(dataset.variables.items(), key=lambda item: str(item[0]))
