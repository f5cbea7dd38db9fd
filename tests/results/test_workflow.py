"""The trees that ArviZ reads."""

import warnings

import arviz as az
import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

import bayes_stpca as bs
from bayes_stpca.results.workflow import with_workflow_groups
from tests.cases import traces

NAMES = ["noise_variance", "length"]


@pytest.fixture(scope="module")
def tree(exact):
    return exact.workflow(draws=200)


def test_the_groups_have_the_right_distributions(exact, tree):
    assert "prior" not in exact.idata.children
    prior, posterior = exact.model.noise_variance, tree["posterior"]["noise_variance"]
    plain = scipy.stats.lognorm(prior.scale, scale=np.exp(prior.loc))
    np.testing.assert_allclose(tree["log_prior"]["noise_variance"], plain.logpdf(posterior))
    assert scipy.stats.kstest(tree["prior"]["noise_variance"][0], plain.cdf).pvalue > 0.001
    own = tree["prior"].to_dataset()
    signal = own["scores"].dot(own["loadings"], dim="principal_component")
    noise = tree["prior_predictive"]["X"] - signal - tree["observed_data"]["X"].mean("observation")
    assert float((noise**2 / own["noise_variance"]).mean()) == pytest.approx(1, abs=0.03)
    # The data and a replicate each differ from the signal by the noise.
    squares = (tree["posterior_predictive"]["X"] - tree["observed_data"]["X"]) ** 2
    assert float(squares.mean() / posterior.mean()) == pytest.approx(2, abs=0.1)


def test_a_prior_of_any_family_that_fights_the_data_is_found():
    sensitivity = []
    for prior in (dist.Gamma(1.0, 0.1), dist.Gamma(200.0, 2000.0)):
        fit = bs.laplace(bs.StPCA(0, noise_variance=prior), traces(strengths=()), progress=False)
        sensitivity.append(arviz_stats.psense(fit.workflow(draws=2), var_names="noise_variance"))
    assert sensitivity[0]["noise_variance"] < 0.05 < sensitivity[1]["noise_variance"]


def test_each_replicate_is_from_the_posterior_draw_of_its_label(exact, tree):
    posterior = tree["posterior"].to_dataset()
    signal = posterior["scores"].dot(posterior["loadings"], dim="principal_component")
    noise = tree["posterior_predictive"]["X"] - signal - posterior["mean"]
    assert noise.shape == (4, 50, 12, 30)
    assert float((noise**2 / posterior["noise_variance"]).mean()) == pytest.approx(1, abs=0.02)
    groups = ("posterior_predictive", "log_likelihood", "log_prior", "sample_stats")
    assert all(tree[group]["draw"].equals(posterior["draw"]) for group in groups)


def test_power_scaling_gets_the_joint_likelihood(tree):
    posterior = tree["posterior"].to_dataset()
    signal = posterior["scores"].dot(posterior["loadings"], dim="principal_component")
    squares = (tree["observed_data"]["X"] - signal - posterior["mean"]) ** 2
    variance = posterior["noise_variance"]
    joint = -(squares / variance + np.log(2 * np.pi * variance)).sum(["observation", "time"]) / 2
    terms = tree["log_likelihood"]
    np.testing.assert_allclose(terms["X"].sum("observation") + terms["joint_remainder"], joint)


def test_arviz_takes_the_fit_as_it_is(exact):
    data = exact.to_arviz()
    assert {"noise_variance", "component_variance[0]"} <= set(az.summary(data).index)
    assert az.extract(data)["scores"].shape == (12, 2, 1000)
    estimate = az.loo(data, pointwise=True)
    by_sample = estimate.loo_i if az.__version__.startswith("0.") else estimate.elpd_i
    np.testing.assert_allclose(by_sample, exact.leave_one_out()["elpd"], atol=0.05)
    noise = bs.laplace(bs.StPCA(0), traces(), progress=False).to_arviz()
    assert noise.log_likelihood["X"].shape == (1, 1000, 12)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")  # It lacks the components.
        warnings.filterwarnings("ignore", "The inplace keyword")  # pandas, to ArviZ 0.23.
        assert list(az.compare({"noise": noise, "two": data}).index) == ["two", "noise"]
    az.plot_trace(data, var_names=NAMES)
    assert len(plt.gcf().axes) >= len(NAMES)
    plt.close("all")


def test_repeats_are_said_to_stay_in():
    data = traces().assign_coords(group=("sample", np.arange(12) // 2))
    fit = bs.laplace(bs.StPCA(0), data, draws=30, progress=False)
    with pytest.warns(UserWarning, match="repeats in.*folds="):
        assert "sample_group" in fit.to_arviz().observed_data.coords


def test_large_data_stay_within_the_budget(exact):
    with pytest.warns(UserWarning, match="would pass the budget"):
        tree = with_workflow_groups(exact.idata, exact.flat_draws(), 1000, 0, budget=104_000)
    added = ("prior", "prior_predictive", "posterior_predictive")
    assert sum(v.nbytes for name in added for v in tree[name].data_vars.values()) <= 105_000
    assert len(arviz_stats.psense_summary(tree, var_names=NAMES)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (arviz_plots.plot_ppc_dist, {}),
        (arviz_plots.plot_ppc_dist, {"group": "prior_predictive"}),
        (arviz_plots.plot_ppc_tstat, {}),
        (arviz_plots.plot_prior_posterior, {"var_names": NAMES}),
        (arviz_plots.plot_psense_dist, {"var_names": NAMES}),
        (arviz_plots.plot_psense_quantities, {"var_names": NAMES}),
        (arviz_stats.psense_summary, {}),
    ],
)
def test_arviz_runs_on_it(function, options):
    data = traces().assign_coords(group=("sample", np.arange(12) // 2))
    tree = bs.laplace(bs.StPCA(2), data, progress=False).workflow(draws=100)
    try:
        function(tree, **options)
    except TypeError as error:
        if arviz_plots.__version__.startswith("0.") and "Passing a Dataset" in str(error):
            pytest.skip("this plot of ArviZ 0.8 fails on any data with a recent xarray")
        raise
    plt.close("all")
