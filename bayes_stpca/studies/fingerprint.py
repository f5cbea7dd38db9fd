"""A digest of an experiment's inputs, the same in every process, to tell when they change."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.models.specification import Specification, user_code

Description = str | list


def fingerprint(value: object) -> str:
    """Digest data by content, a function by its name, and any other object by its `repr`.

    The values that a function is bound to count: its defaults and closure. Its body does not.
    """
    return hashlib.sha256(json.dumps(_describe(value, ())).encode()).hexdigest()


def holds_function(value: object) -> bool:
    """Whether the digest of `value` depends on that of a function."""
    return any(map(inspect.isfunction, _contents(value, ())))


def function_name(function: object) -> str:
    """Without its module, which is `__main__` for a script and has its name when imported."""
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__qualname__", type(function).__qualname__)


def _describe(value: object, parents: tuple[int, ...]) -> Description:
    if id(value) in parents:
        return "cycle"
    parts = _parts(value)
    if isinstance(parts, str):
        return parts
    return [_describe(part, (*parents, id(value))) for part in parts]


def _contents(value: object, parents: tuple[int, ...]) -> Iterator[object]:
    if id(value) not in parents:
        yield value
        if not isinstance(parts := _parts(value), str):
            for part in parts:
                yield from _contents(part, (*parents, id(value)))


def _parts(value: object) -> Description:
    """Text that identifies `value`, or simpler values that do so together."""
    if isinstance(value, list | tuple):
        return list(value)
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
        return _function_parts(value)

    text = repr(value)
    if " at 0x" not in text and "..." not in text:
        return text
    if not hasattr(value, "__dict__"):
        raise InputError(
            f"A study cannot tell whether {text} has changed: give it a complete repr, "
            "or create it inside the experiment."
        )
    return [type(value), vars(value)]


def _function_parts(function: FunctionType) -> list:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = [function.__name__, function.__defaults__, function.__kwdefaults__, closure]
    if function.__name__ == "<lambda>":
        # It has no name of its own, so the names and constants that it mentions stand for one.
        code = function.__code__
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
        parts += [code.co_names, constants]
    return parts


def _labelled_parts(value: xr.DataArray | xr.Dataset | xr.Variable) -> list:
    """Attributes are left out: they hold such things as the path or the time of reading."""
    if isinstance(value, xr.Variable):
        return [value.dims, value.values]
    dataset = value if isinstance(value, xr.Dataset) else value.to_dataset(name="_values")
    return sorted(dataset.variables.items(), key=lambda item: str(item[0]))
