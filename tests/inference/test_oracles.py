"""Posteriors and evidences against small cases that were solved by brute force."""

import pytest

import bayes_stpca as bs
from tests.cases import exact_case
from tests.oracles import assert_matches_plain

CASES = [
    "stpca_k2",
    "stpca_k2_smooth_noise",
    "gsppca_k2",
    "spstpca_k2_b0.5",
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("stpca_k1", "stpca_k1_weak", "stpca_k2_tall", "spstpca_k2_b2")
    ),
]


@pytest.fixture(scope="module", params=CASES)
def solved(request):
    model, data, case = exact_case(request.param)
    return bs.nuts(model, data, progress=False), case


def test_the_posterior(solved):
    assert_matches_plain(*solved)


@pytest.mark.parametrize("method", ["auto", pytest.param("smc", marks=pytest.mark.slow)])
def test_the_evidence(solved, method):
    fit, case = solved
    found = bs.evidence(fit, method=method, progress=False)
    assert found.reliable, found.problems
    assert found.log_evidence == pytest.approx(case["log_evidence"], abs=0.15)
