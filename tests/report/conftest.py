import pytest

import bayes_stpca as bs
from tests.cases import traces
from tests.report.helpers import AWKWARD


@pytest.fixture(scope="package")
def data():
    """Traces whose texts would be markup or mathematics, if they were not shown as typed."""
    array = traces().assign_coords(
        label=("sample", AWKWARD * 4), batch=("sample", ["early"] * 6 + ["late"] * 6)
    )
    return array.assign_attrs(source="Simulated <b>waves</b>", units="$m_{V$")


@pytest.fixture(scope="package")
def exact(data):
    return bs.nuts(bs.StPCA(2), data, chains=2, progress=False)


@pytest.fixture(scope="package")
def approximate(data):
    return bs.laplace(bs.StPCA(2), data, progress=False)
