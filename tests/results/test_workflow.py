"""The tree that ArviZ's workflow functions read."""

import arviz_plots
import arviz_stats
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

import bayes_stpca as bs
from bayes_stpca.results import collection, workflow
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


@pytest.mark.xfail(
    jax.__version__ == "0.12.2",
    reason="this JAX cannot compile lgamma in a density without components",
    raises=jax.errors.JaxRuntimeError,
)
def test_a_prior_of_any_family_that_fights_the_data_is_found():
    sensitivity = []
    for prior in (dist.Gamma(1.0, 0.1), dist.Gamma(200.0, 2000.0)):
        fit = bs.laplace(bs.StPCA(0, noise_variance=prior), traces(strengths=()), progress=False)
        sensitivity.append(arviz_stats.psense(fit.workflow(draws=2), var_names="noise_variance"))
    assert sensitivity[0]["noise_variance"] < 0.05 < sensitivity[1]["noise_variance"]


def test_large_data_stay_within_the_budget(monkeypatch):
    for module in (collection, workflow):
        monkeypatch.setattr(module, "FEATURE_BUDGET", 100_000)
    fit = bs.laplace(bs.StPCA(2), traces(), progress=False)
    with pytest.warns(UserWarning, match="would pass the budget"):
        tree = fit.workflow(draws=1000)
    added = ("prior", "prior_predictive", "posterior_predictive")
    assert sum(v.nbytes for name in added for v in tree[name].data_vars.values()) <= 101_000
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
