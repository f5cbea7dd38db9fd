import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayes_stpca._errors import InputError
from bayes_stpca.studies.fingerprint import fingerprint


@dataclass
class Abbreviated:
    values: np.ndarray


class WithoutRepr:
    def __init__(self, values):
        self.values, self.itself = values, self


HOLDERS = [
    lambda values: values,
    lambda values: values.astype(object),
    lambda values: {"key": [values]},
    lambda values: xr.DataArray(values),
    lambda values: xr.DataArray(np.zeros(len(values)), coords={"time": values}),
    lambda values: xr.Dataset({"x": ("time", values)}),
    lambda values: pd.DataFrame({"x": values}),
    lambda values: pd.Series(0.0, index=values),
    lambda values: partial(np.add, values),
    lambda values: lambda: values,
    lambda values: lambda default=values: default,
    Abbreviated,
    WithoutRepr,
]


@pytest.mark.parametrize("hold", HOLDERS)
@given(position=st.integers(0, 1000))
def test_any_one_entry_counts_and_identity_does_not(hold, position):
    values = np.linspace(1, 2, 1001)
    changed = copy.copy(values)
    assert fingerprint(hold(changed)) == fingerprint(hold(values))
    changed[position] = np.nextafter(changed[position], 3)
    assert fingerprint(hold(changed)) != fingerprint(hold(values))


def test_functions_differ_by_their_names_and_lambdas_by_what_they_mention():
    functions = [
        lambda x: x + 1,
        lambda x: x + 2,
        lambda x: abs(x),
        np.mean,
        copy.copy,
        copy.deepcopy,
    ]
    assert len(set(map(fingerprint, functions))) == len(functions)
    assert fingerprint(lambda y: y + 1) == fingerprint(functions[0])


def test_an_opaque_object_is_refused():
    with pytest.raises(InputError, match="complete repr"):
        fingerprint(np.random.default_rng(0))
