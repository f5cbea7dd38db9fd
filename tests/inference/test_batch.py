from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca.inference.approximate import laplace
from tests.cases import traces

OPTIONS = {"method": "laplace", "progress": False}
CALLS = [
    partial(bs.calibrate, bs.StPCA(0), like=traces(), replicates=3, **OPTIONS),
    partial(bs.compare_models, [bs.StPCA(0), bs.StPCA(1)], traces(), **OPTIONS),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("bug", [ValueError("shapes differ"), NotImplementedError("not written")])
def test_a_bug_is_not_taken_for_a_failed_fit(monkeypatch, call, bug):
    monkeypatch.setattr(laplace, "approximate", Mock(side_effect=bug))
    with pytest.raises(type(bug)) as raised:
        call()
    assert raised.value is bug


@pytest.mark.parametrize("call", CALLS)
def test_a_numerical_failure_stops_no_other_fit(monkeypatch, call):
    monkeypatch.setattr(laplace, "approximate", Mock(side_effect=np.linalg.LinAlgError("Singular")))
    with pytest.raises(bs.InputError, match="Singular"):
        call()
    assert laplace.approximate.call_count > 1
