"""New samples with censored cells, against plain sums over a grid of the hidden values."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.data.censoring import censored_sides, with_sides
from bayes_stpca.data.truncation import Tail
from bayes_stpca.results.prediction import Predictor
from tests.cases import traces

DRAWS = 8
MISSING = 2
CENSORED = [3, 4, 6]


def given_fit(d=8, *, transformation=None, robust=False, smooth_noise=False):
    """A fit whose draws are made up and all alike, so that one Gaussian describes it."""
    data = traces(d=d) + 5
    rng = np.random.default_rng(0)
    size = 0.1 if transformation else 1.0
    time = data["time"].values
    values = {
        "loadings": size * np.column_stack([2 * np.sin(time / 2), np.sin(time + 1)]),
        "noise_variance": 0.15 * size**2,
        "smooth_noise_variance": 0.5 * size**2,
        "noise_spread": 0.6,
        "noise_scale": rng.lognormal(0, 0.3, len(data)),
    }
    kernel = kernels.Matern(nu=1.5, length=3.0, signal_variance=1.0, nugget=0.1)
    model = bs.StPCA(
        2, kernel, transformation=transformation, robust=robust, smooth_noise=smooth_noise
    )
    draws = {name: np.broadcast_to(v, (DRAWS, *np.shape(v))) for name, v in values.items()}
    return bs.from_draws(model, data, draws, method="made up")


def censored(sample, limits, sides):
    """One sample with a missing cell, and with limits at these distances from its values."""
    sample = sample.copy()
    sample[0, MISSING] = np.nan
    sample[0, CENSORED] += np.array(limits)
    marks = np.zeros(sample.shape)
    marks[0, CENSORED] = sides
    return with_sides(sample, marks)


def by_grid(predictor, new):
    """The first draw's log density, mean scores, and means and sds of the censored cells."""
    draws = predictor.draws
    loadings = draws.loadings[0]
    values = predictor.observations.to_model_units(new.values[0])
    sides = censored_sides(new)[0, CENSORED]
    d = len(values)
    noise = np.linalg.inv(draws.noise_at(0).precision(np.eye(d))[0])
    reach = 5 * np.sqrt(np.diag(noise))[CENSORED] + np.abs(values - draws.means[0])[CENSORED]
    nodes, weights = np.polynomial.legendre.leggauss(28)
    steps = np.stack(np.meshgrid(*[(nodes + 1) ** 2 / 2] * 3), -1).reshape(-1, 3) * reach
    volumes = np.prod(np.meshgrid(*[weights * (nodes + 1)] * 3), 0).ravel() * reach.prod()
    cells = np.tile(values, (len(steps), 1))
    cells[:, CENSORED] += sides * steps
    kept = np.arange(d) != MISSING
    residuals = (cells - draws.means[0])[:, kept]

    logs, masses = np.polynomial.hermite_e.hermegauss(25 if predictor.model.robust else 1)
    terms = []
    scores = []
    for scale, mass in zip(np.exp(0.6 * logs), masses / masses.sum(), strict=True):
        covariance = (loadings.T @ loadings + scale * noise)[np.ix_(kept, kept)]
        density = scipy.stats.multivariate_normal(cov=covariance).logpdf(residuals)
        terms.append(density + np.log(mass * volumes))
        scores.append(residuals @ np.linalg.solve(covariance, loadings[:, kept].T))
    total = scipy.special.logsumexp(terms)
    shares = np.exp(np.array(terms) - total)
    means = shares.sum(0) @ cells[:, CENSORED]
    sds = np.sqrt(shares.sum(0) @ (cells[:, CENSORED] - means) ** 2)
    is_seen = kept & ~np.isin(np.arange(d), CENSORED)
    total += predictor.observations.transformation.log_slope(new.values[0, is_seen]).sum()
    return total, np.tensordot(shares, np.array(scores), 2), means, sds


BOUNDS = {
    "near": ([-0.2, -0.1, 0.3], [1, 1, -1]),
    "all above": ([0.3, 0.4, 0.0], [1, 1, 1]),
    "unlikely": ([-2.5, -2.0, 1.5], [-1, -1, 1]),
}


def assert_as_by_grid(fit, new):
    predictor = fit.predictor(most=1)
    density, scores, means, sds = by_grid(predictor, new)
    # The errors are those of expectation propagation, and for a noise scale of its single mode.
    error = 0.1 if fit.model.robust else 0.01
    assert predictor.log_density(new, own_means=True)[0, 0] == pytest.approx(density, abs=error)
    given = next(predictor.over_draws(new, lambda p: p.conditional(), own_means=True))
    assert_allclose(given.means[0, 0], scores, atol=error / 3)
    assert_allclose((predictor.cells(new, None)[0, 1:] - means) / sds, 0, atol=1.5 * error)
    many = new.isel(sample=[0] * 1000)
    drawn = predictor.cells(many, np.random.default_rng(0))[0].reshape(-1, 4)[:, 1:]
    assert_allclose((drawn.mean(0) - means) / sds, 0, atol=0.15)
    assert_allclose(drawn.std(0), sds, rtol=0.15)


@pytest.mark.parametrize(
    "options",
    [{"transformation": "log"}, {"robust": True}, {"smooth_noise": True}],
    ids=str,
)
def test_density_scores_and_cells_are_those_of_a_plain_integral(options):
    fit = given_fit(**options)
    for limits, sides in BOUNDS.values():
        assert_as_by_grid(fit, censored(traces(1, d=8)[:1] + 5, limits, sides))


@pytest.mark.slow
@pytest.mark.parametrize("model", [bs.StPCA(2), bs.SpStPCA(2), bs.GsPPCA(2)], ids=str)
def test_every_model_takes_censored_cells_in_new_samples(model):
    fit = bs.laplace(model, traces(d=8) + 5, draws=50, progress=False)
    new = censored(traces(1, d=8)[:1] + 5, *BOUNDS["near"])
    assert_as_by_grid(fit, new)
    sides = censored_sides(new)
    assert (sides * (fit.impute(new)["mean"] - new) > 0).sum() == 3
    assert np.isfinite(fit.transform(new, draws=True)).all()
    assert np.isfinite(fit.denoise(new)).all()


@pytest.fixture(scope="module")
def smooth():
    return given_fit(60, smooth_noise=True)


def test_a_bound_that_is_surely_kept_is_a_missing_cell(smooth):
    new = censored(traces(1, d=60)[:1] + 5, [-50, -50, 50], [1, 1, -1])
    missing = new.where(new["censored"] == 0).drop_vars("censored")
    for method in smooth.log_predictive, smooth.transform, smooth.denoise:
        assert_allclose(method(new), method(missing), atol=1e-6)
    assert_allclose(*(smooth.outliers(each).astype(float) for each in (new, missing)), atol=1e-4)


def test_the_probabilities_of_a_cell_s_two_sides_add_up(smooth):
    new = traces(1, d=60)[[0, 0]] + 5
    sides = np.zeros(new.shape)
    sides[:, 20] = [-1, 1]
    either = scipy.special.logsumexp(smooth.log_predictive(with_sides(new, sides)))
    assert either == pytest.approx(smooth.log_predictive(new.where(sides == 0))[0].item(), abs=1e-3)


@pytest.mark.parametrize("width", [60, 12])
def test_many_correlated_cells_have_the_probability_of_their_orthant(smooth, width):
    whole = traces(1, d=60)[:1] + 5
    new = bs.prepare(whole, limits=np.quantile(whole, [0.15, 0.85]))
    sides = censored_sides(new)[0]
    predictor = Predictor(smooth.model, smooth.observations, smooth.idata, 1, chunk_width=width)
    loadings = predictor.draws.loadings[0]
    noise = np.linalg.inv(predictor.noise(0).precision(np.eye(60))[0])
    covariance = loadings.T @ loadings + noise
    residuals = new.values[0] - predictor.draws.means[0]
    seen = sides == 0
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, ~seen)]).T
    left = covariance[np.ix_(~seen, ~seen)] - gain @ covariance[np.ix_(seen, ~seen)]
    slack = sides[~seen] * (gain @ residuals[seen] - residuals[~seen])
    normal = scipy.stats.multivariate_normal
    orthant = normal(cov=left * np.outer(sides[~seen], sides[~seen]), seed=0)
    orthant.maxpts = 20_000  # The oldest SciPy takes no such argument.
    plain = normal(cov=covariance[np.ix_(seen, seen)]).logpdf(residuals[seen])
    plain += orthant.logcdf(slack)
    assert predictor.log_density(new, own_means=True)[0, 0] == pytest.approx(plain, abs=0.05)


@pytest.mark.parametrize("shift", [0, 30, 1e4])
def test_filled_cells_keep_their_bounds_however_unlikely(smooth, shift):
    whole = traces(1, d=60)[:3] + 5
    sides = np.zeros(whole.shape)
    sides[0, 10:40] = 1
    sides[1] = -1
    new = with_sides(whole + shift * sides, sides)
    new[0, 5] = np.nan
    filled = smooth.impute(new)
    for name in "mean", "low", "high":
        assert (sides * (filled[name] - new)).min() >= 0
    assert (filled["sd"].values[sides != 0] > 0).all()
    assert_allclose(filled["mean"][2], whole[2])
    assert np.isfinite(filled["mean"]).all()
    assert np.isfinite(smooth.log_predictive(new)).all()


def test_a_clipped_sample_is_an_outlier_only_if_its_bounds_are_strange():
    fit = given_fit(60)
    whole = traces(1, n=40, d=60) + 5
    clipped = bs.prepare(whole, limits=(None, 8.5))
    assert fit.outliers(clipped)["flagged"].sum() <= fit.outliers(whole)["flagged"].sum() + 1
    assert fit.outliers(clipped.drop_vars("censored"))["flagged"].sum() > 10
    sides = np.zeros((1, 60))
    sides[0, 30] = 1
    assert fit.outliers(with_sides(whole[:1] + 8 * sides, sides))["flagged"].item()


def test_the_tail_has_the_moments_of_a_truncated_normal():
    h = np.array([-30.0, -3, 0, 2, 40])
    tail = Tail.of(h)
    mean, variance = scipy.stats.truncnorm(-h, np.inf).stats()
    assert_allclose([tail.mean, tail.excess, tail.variance], [mean, h + mean, variance], rtol=1e-5)
    near, far = zip(*Tail.of(np.array([-99.999999, -100.000001])), strict=True)
    assert_allclose(near, far, rtol=1e-5)
