"""The fast formulas for missing cells, against one dense Gaussian over the observed cells."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.data import missing
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.targets.build import targets_of
from bayes_stpca.targets.cells.conditional import GapNoise
from bayes_stpca.targets.cells.samples import SampleSpace
from tests.gaps import gappy, noise_matrix

QUIET = Progress(False)
EVERYTHING = {"by": "sensor", "robust": True, "adjust": ["age"], "unequal_components": True}


def kernel_matrix(model, values, observations):
    if isinstance(model, bs.GsPPCA):
        return values["loading_variance"] * np.eye(len(observations.scale))
    blocks = []
    for level in model.noise.levels.each:
        kernel = model.loading_prior.kernel_of(level)
        own, sites = level.own(values, kernel.hyperparameters()), level.sites(observations.features)
        blocks.append(kernel.matrix(own, sites, own["signal_variance"], kernel.nugget_at(own)))
    return scipy.linalg.block_diag(*blocks)


def plain(model, observations, target, x, loadings=1.0):
    """The precision of all cells with the free columns integrated out, and its log constant."""
    point, space = target.coordinates.unpack(x), SampleSpace.of(observations, target.frame)
    scores, values = space.scores(point), {k: float(v) for k, v in point.values.items()}
    covariance = np.kron(
        np.diag(space.scales(point, np)), noise_matrix(model, values, observations)
    )
    if model.n_components:
        covariance += np.kron(
            scores @ scores.T, loadings * kernel_matrix(model, values, observations)
        )
    contrasts = np.kron(
        observations.design.to_rows(np.eye(len(scores))), np.eye(len(observations.scale))
    )
    covariance = contrasts @ covariance @ contrasts.T
    constant = -np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return contrasts.T @ np.linalg.solve(covariance, contrasts), constant


def integrated(precision, constant, observations, among=slice(None)):
    """The log integral over the missing cells, and their mean and covariance."""
    gaps, x = observations.is_missing.ravel()[among], np.nan_to_num(observations.observed).ravel()
    precision, x = precision[among, among], x[among]
    covariance = np.linalg.inv(precision[np.ix_(gaps, gaps)])
    x[gaps] = -covariance @ (precision @ x)[gaps]
    volume = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return constant + volume - x @ precision @ x / 2, x[gaps], covariance


@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(2, smooth_noise=True, **EVERYTHING),
        bs.StPCA(1, center=False),
        bs.StPCA(0, smooth_noise=True),
        bs.StPCA(2, bs.kernels.Independent(), **EVERYTHING),
        bs.GsPPCA(1, inclusion_rate=1.0, center=False),
        bs.GsPPCA(0, robust=True),
    ],
    ids=repr,
)
def test_the_density_and_the_cells_are_those_of_a_dense_gaussian(model):
    with numerics():
        model, observations = model.prepare(gappy())
        target, rng = targets_of(model, observations, QUIET).targets[0], np.random.default_rng(1)
        x = target.randomise(target.start + 0.1 * rng.normal(size=len(target.start)), rng)
        right, mean, covariance = integrated(*plain(model, observations, target, x), observations)
        prior = target.coordinates.log_prior(target.coordinates.unpack(x))
        assert target.density(x) - prior == pytest.approx(right, abs=1e-8)
        np.testing.assert_allclose(target.centre(x).cells[0], mean, atol=1e-8)
        cells = np.vstack([d.cells for j in target.jobs(np.tile(x, (400, 1))) for d in j.run(rng)])
    white = np.linalg.solve(np.linalg.cholesky(covariance), (cells - mean).T)
    assert scipy.stats.kstest(white.ravel(), "norm").pvalue > 1e-3


def test_gsppca_mixes_each_features_two_gaussians():
    with numerics():
        model, observations = bs.GsPPCA(2, robust=True, inclusion_rate=0.3).prepare(gappy())
        target, right = targets_of(model, observations, QUIET).targets[0], 0.0
        x, d = target.randomise(target.start, np.random.default_rng(0)), len(observations.scale)
        both = [plain(model, observations, target, x, share) for share in (0.0, 1.0)]
        for j in range(d):
            out, within = (
                integrated(q, c / d, observations, slice(j, None, d))[0] for q, c in both
            )
            right += np.logaddexp(np.log(0.7) + out, np.log(0.3) + within)
        prior = target.coordinates.log_prior(target.coordinates.unpack(x))
        assert target.density(x) - prior == pytest.approx(right, abs=1e-8)


@pytest.mark.parametrize("options", [{"smooth_noise": True, **EVERYTHING}, {"center": False}])
def test_redrawing_keeps_the_cells_distribution_given_a_point(options):
    with numerics():
        posterior = Posterior.of(bs.StPCA(1, **options), gappy(count=9)).within(0, QUIET)
        (target,), rng = posterior.targets(QUIET).targets, np.random.default_rng(0)
        x, observations = target.randomise(target.start + 0.1, rng), posterior.observations
        _, mean, covariance = integrated(
            *plain(posterior.model, observations, target, x), observations
        )
        root = np.linalg.cholesky(covariance)
        before = mean + rng.normal(size=(300, len(mean))) @ root.T
        after = np.array([target.given(c, tabulated=False).redraw(x, rng) for c in before])
    white = np.linalg.solve(root, (after - mean).T)
    assert scipy.stats.kstest(white.ravel(), "norm").pvalue > 1e-3
    assert np.linalg.solve(root, (after - before).T).std() > 0.7


@given(st.integers(0, 10_000), st.booleans())
@settings(max_examples=15, deadline=None, derandomize=True)
def test_stale_factors_still_give_the_conditional_mean(seed, smooth):
    rng = np.random.default_rng(seed)
    model, observations = bs.StPCA(0, smooth_noise=smooth).prepare(gappy(points=9))
    first, second = ({k: rng.lognormal() for k in model.hyperparameters()} for _ in range(2))
    noise, residuals = (
        model.noise.covariance(first, observations.features),
        rng.normal(size=(3, 18)),
    )
    is_missing = (rng.random((3, 18)) < 0.4) | np.eye(3, 18, dtype=bool)
    gaps = GapNoise.of(is_missing, noise, observations.sites.category)
    noise = model.noise.covariance(second, observations.features)
    found = residuals[is_missing] + gaps.steps(residuals, noise, np.full(3, 1e-8), None)
    c = noise_matrix(model, second, observations)
    right = [
        c[m][:, ~m] @ np.linalg.solve(c[~m][:, ~m], r[~m])
        for r, m in zip(residuals, is_missing, strict=True)
    ]
    np.testing.assert_allclose(found, np.concatenate(right), atol=1e-4)


def test_scales_and_default_priors_count_only_observed_cells():
    data = gappy()
    observations = bs.StPCA(1, scale="feature").observe(data)
    np.testing.assert_allclose(observations.scale, data.std("sample", ddof=1).values.ravel())
    assert observations.variance == pytest.approx(1)
    assert observations.completed(np.full(7, 1e3)).variance == pytest.approx(1)


def test_the_rough_fill_keeps_a_constant_feature_constant():
    values = np.random.default_rng(0).normal(size=(9, 12))
    values[:, 3], values[2, 3] = 0.1, np.nan
    assert missing.rough_cells(values) == [0.1]
