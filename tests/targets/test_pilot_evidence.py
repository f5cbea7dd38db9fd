"""The evidence from a pilot, against Laplace's from the compiled density."""

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.targets.stpca.pilot_evidence import pilot_evidence
from tests.cases import traces


def by_pilot(model, data):
    with numerics():
        return pilot_evidence(*model.prepare(data), Progress(False))


@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(2),
        *(
            pytest.param(model, marks=pytest.mark.slow)
            for model in (bs.StPCA(0), bs.StPCA(1), bs.StPCA(4), bs.StPCA(2, smooth_noise=True))
        ),
    ],
    ids=repr,
)
def test_it_is_within_two_nats_of_laplaces(model):
    compiled = bs.evidence(bs.laplace(model, traces(), draws=20, progress=False))
    assert by_pilot(model, traces()) == pytest.approx(compiled.log_evidence, abs=2)


def test_there_is_none_where_the_pilot_is_too_rough():
    assert by_pilot(bs.StPCA(1, robust=True), traces()) is None
    assert by_pilot(bs.StPCA(2, unequal_components=True), traces()) is None
    assert by_pilot(bs.GsPPCA(1), traces()) is None
    assert by_pilot(bs.StPCA(1), np.random.default_rng(0).normal(size=(40, 8))) is None
