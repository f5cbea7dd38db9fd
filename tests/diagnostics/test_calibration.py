import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.diagnostics import ranks
from bayes_stpca.inference.approximate import laplace
from bayes_stpca.targets.charts.chart import Chart
from tests.cases import compilations, traces

SMALL = traces(n=10, d=20)


def test_uniform_ranks_rarely_fail_and_skewed_ones_do():
    rng = np.random.default_rng(0)
    verdicts = [
        ranks.assess(pd.DataFrame(rng.integers(100, size=(100, 8))))["passed"].all()
        for _ in range(1000)
    ]
    assert np.mean(verdicts) > 0.985
    table = ranks.assess(
        pd.DataFrame(
            {"even": np.arange(100), "narrow": (100 * rng.beta(0.4, 0.4, 100)).astype(int)}
        )
    )
    assert list(table["passed"]) == [True, False]
    np.testing.assert_allclose(table.loc["even"].iloc[2:].astype(float), [0.5, 0.9, 0.95])


@pytest.mark.slow
def test_nuts_passes_without_compiling_for_each_replicate():
    model = bs.GsPPCA(2)
    bs.calibrate(model, like=traces(), replicates=1, progress=False)
    with compilations() as compiled:
        found = bs.calibrate(model, like=traces(), replicates=12, progress=False)
    assert not compiled
    assert found.passed
    assert found.ranks.shape == (12, len(found.table))


def test_a_wrong_model_fails():
    truth = bs.StPCA(0, noise_variance=dist.LogNormal(0, 0.1))
    model = bs.StPCA(0, noise_variance=dist.LogNormal(0.5, 0.05))
    found = bs.calibrate(
        model, like=traces(), truth=truth, replicates=15, method="laplace", progress=False
    )
    assert not found.passed
    assert "Not calibrated: noise_variance" in str(found)


def test_the_block_variant_fails():
    model = bs.StPCA(
        2, kernels.Matern(signal_variance=1.0, length=2.0, nugget=0.01), noise_variance=0.2
    )
    found = bs.calibrate(model, like=traces(), replicates=30, method="block", progress=False)
    assert not found.table.loc["loading_eigenvalue[0]", "passed"]
    assert "component_variance[0]" in found.table.index


def test_failed_replicates_are_counted(monkeypatch):
    approximate = laplace.approximate

    def fragile(posterior, *rest, **options):
        if posterior.observations.values[0, 0] > 0:
            raise ArithmeticError("It broke.")
        return approximate(posterior, *rest, **options)

    monkeypatch.setattr(laplace, "approximate", fragile)
    found = bs.calibrate(
        bs.StPCA(0), like=traces(), replicates=12, method="laplace", progress=False
    )
    assert len(found.failures) + len(found.ranks) == 12
    assert not found.passed
    assert "It broke." in str(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [bs.StPCA(2), bs.GsPPCA(2), bs.SpStPCA(2, kernels.Matern(length=2.0, nugget=0.05))],
    ids=lambda model: type(model).__name__,
)
def test_nuts_is_calibrated(model):
    found = bs.calibrate(model, like=SMALL, replicates=500, progress=False)
    print(found, *found.unreliable.items(), *found.failures.items(), sep="\n")
    assert found.passed
    assert len(found.unreliable) + len(found.failures) < 0.02 * 500


@pytest.mark.slow
def test_a_dropped_jacobian_term_fails(monkeypatch):
    right = Chart.of

    def wrong(*arguments):
        chart = right(*arguments)
        return chart._replace(power=chart.power / 2)

    monkeypatch.setattr(Chart, "of", wrong)
    found = bs.calibrate(
        bs.GsPPCA(2, noise_variance=0.1, inclusion_rate=0.8),
        like=SMALL,
        replicates=60,
        progress=False,
    )
    print(found)
    assert not found.passed


@pytest.mark.slow
def test_model_probabilities_are_calibrated():
    """The signal is weak, so that the probabilities are not all 0 or 1."""
    noise, kernel = (
        dist.LogNormal(0, 0.3),
        kernels.Independent(signal_variance=dist.LogNormal(-1.5, 0.5)),
    )
    models = {k: bs.StPCA(k, kernel, noise_variance=noise) for k in (0, 1)}
    found = bs.calibrate(models, like=traces(n=8, d=10), replicates=100, progress=False)
    print(found)
    assert found.passed
    table = found.frequencies
    errors = np.sqrt(table["stated"] * (1 - table["stated"]) / table["count"])
    assert (abs(table["observed"] - table["stated"]) <= 3 * errors + 1 / table["count"]).all()


def test_a_function_gets_the_resolved_model_and_data_on_the_truths_scale():
    def mine(model, data, seed):
        assert model.scale is None and model.noise_variance is not None
        return bs.laplace(model, data, draws=99, seed=seed, progress=False)

    model = bs.StPCA(0, scale="feature")
    options = {"like": 50 * traces(), "replicates": 4, "progress": False}
    found = bs.calibrate(model, method=mine, **options)
    assert found.method == "mine"
    pd.testing.assert_frame_equal(
        found.ranks, bs.calibrate(model, method="laplace", **options).ranks
    )


def test_a_function_must_return_a_fit_of_its_data(exact):
    for result, words in ((exact.idata, "must return a Fit"), (exact, "other data")):
        with pytest.raises(bs.InputError, match=f"^method.*{words}"):
            bs.calibrate(bs.StPCA(2), like=traces(), method=lambda *_, r=result: r, progress=False)


@pytest.mark.slow
def test_a_function_that_wraps_nuts_passes_and_one_that_halves_its_spread_fails():
    fits = {}

    def wrapped(model, data, seed):
        fits[seed] = bs.nuts(model, data, chains=2, draws=250, seed=seed, progress=False)
        return fits[seed]

    def halved(model, data, seed):
        tree = fits[seed].idata.copy()
        draws = tree["posterior"].to_dataset()
        tree["posterior"] = (draws + draws.mean(("chain", "draw"))) / 2
        return bs.Fit(tree, model)

    options = {"like": traces(), "replicates": 50, "progress": False}
    assert bs.calibrate(bs.GsPPCA(2), method=wrapped, **options).passed
    assert not bs.calibrate(bs.GsPPCA(2), method=halved, **options).passed
