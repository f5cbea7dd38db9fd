import numpy as np
import pytest
import xarray as xr
from matplotlib.text import Text

import bayes_stpca as bs
from tests.cases import traces


def test_like_a_dataset_counts_its_samples(exact):
    like = bs.simulate(exact, n_samples=5)
    assert bs.simulate(exact, like=like).sizes["sample"] == 5


@pytest.mark.parametrize("center", [True, False])
def test_a_blank_template_serves_spstpca(center):
    simulated = bs.simulate(
        bs.SpStPCA(2, center=center), like=xr.ones_like(traces()) * (not center)
    )
    assert np.isfinite(simulated["X"]).all()
    assert 10 / 29 < simulated["length"] < 10  # Between the spacing and the extent.


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bs.nuts(bs.StPCA(2), traces(), warmup=10**9), "warmup of 1,000,000,000"),
        (lambda: bs.nuts(bs.StPCA(0), traces(), warmup=10**12), "warmup"),
        (lambda: bs.nuts(bs.StPCA(0), traces(), draws=10**12), "draws"),
        (lambda: bs.laplace(bs.StPCA(0), traces(), draws=10**400), "draws"),
        (lambda: bs.simulate(bs.StPCA(2), like=traces(), n_samples=10**12), "n_samples"),
        (lambda: bs.calibrate(bs.StPCA(2), like=traces(), replicates=10**9), "replicates"),
    ],
)
def test_counts_that_cannot_be_met_are_refused(call, cause):
    with pytest.raises(bs.InputError, match=cause):
        call()


def test_a_few_samples_are_drawn_from_a_design_that_is_sorted_by_class():
    data = traces().assign_coords(label=("sample", ["a"] * 8 + ["b"] * 4))
    truth = bs.simulate(bs.StPCA(2, effects=["label"]), like=data, n_samples=5)
    assert truth["label"].values.tolist() == ["a"] * 5
    assert np.isfinite(truth["X"]).all()


@pytest.mark.slow
def test_the_prior_predictive_figure_of_a_design_that_is_sorted_by_class():
    data = traces(n=40).assign_coords(label=("sample", ["a"] * 30 + ["b"] * 10))
    fit = bs.laplace(bs.StPCA(2, effects=["label"]), data, draws=20, progress=False)
    figure = bs.plots.prior_predictive(fit)
    assert "Prior draw 0" in [text.get_text() for text in figure.findobj(Text)]
