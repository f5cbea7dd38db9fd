import copy
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayes_stpca._errors import InputError
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.studies.catalogue import STUDIES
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


def test_functions_differ_by_their_code():
    functions = [lambda x: x + 1, lambda x: x + 2, lambda x: x - 1, lambda x: abs(x), np.mean]
    assert len(set(map(fingerprint, functions))) == len(functions)
    assert fingerprint(lambda x: x + 1) == fingerprint(functions[0])


def test_an_opaque_object_is_refused():
    with pytest.raises(InputError, match="complete repr"):
        fingerprint(np.random.default_rng(0))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the digests are of 3.11's bytecode")
@pytest.mark.parametrize(
    ("name", "files", "released"),
    [
        ("thesis", (), "b0c6070d9911"),
        ("thesis-components", (), "4ebb62d9f3bd"),
        ("thesis-kernels", (), "9126d02a69df"),
        ("ladder", ({},), "80e66152e2d4"),
        ("ladder", ({"scans": simulate_faims()},), "c347d83042d0"),
        ("selection", (), "2fc6b2f0f147"),
        ("classification", ({},), "0f44c99f65d2"),
    ],
)
def test_the_named_studies_resume_the_folders_of_version_0_1(name, files, released):
    """Even a new name within an experiment's own function would have these folders refused."""
    assert fingerprint(STUDIES[name](False, *files).experiment).startswith(released)
