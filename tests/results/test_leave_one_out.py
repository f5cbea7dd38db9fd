"""The integrated densities, against dense formulas and against refits."""

import itertools
import warnings
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.results import export
from bayes_stpca.results.leave_one_out import densities
from bayes_stpca.results.leave_one_out.interpolation import interpolate
from bayes_stpca.results.leave_one_out.skeleton import Skeleton
from tests.cases import thesis_benchmark, traces

RELEASED = Path(__file__).parents[1] / "release" / "saved"  # Fits that need no compilation.


def flat_prior_density(values, covariance, columns):
    """Of (N, m) values with this covariance in row-major order, and a flat prior on the columns."""
    contrasts = scipy.linalg.null_space(columns.T).T if columns.size else np.eye(len(values))
    spread = np.kron(contrasts, np.eye(values.shape[1]))
    root = np.linalg.cholesky(spread @ covariance @ spread.T)
    white = scipy.linalg.solve_triangular(root, (contrasts @ values).ravel(), lower=True)
    volume = values.shape[1] * np.linalg.slogdet(columns.T @ columns)[1] / 2
    return scipy.stats.norm.logpdf(white).sum() - np.log(root.diagonal()).sum() - volume


class Dense:
    """One draw's joint density of some samples and their scores, with full matrices."""

    def __init__(self, draws, draw):
        self.model = model = draws.model
        self.observations = observations = draws.observations
        self.values = values = draws.values_at(draw)
        self.scores = draws.scores[draw]
        self.scales = draws.noise_scales[draw]
        count, d = observations.values.shape
        if model.unequal_components:
            covariance = draws.variables["component_covariance"][draw]
            self.scores = self.scores @ scipy.linalg.sqrtm(covariance)
        effects = model.score_prior.effects.covariance(observations.data)
        self.between = np.eye(count)
        if effects is not None:
            self.between = effects.root(values) @ effects.root(values).T
        self.noise = np.linalg.inv(draws.noise_at(draw).precision(np.eye(d))[0])
        self.prior = np.zeros((d, d))
        if isinstance(model, bs.StPCA) and model.n_components:
            for level in model.noise.levels.each:
                kernel = model.loading_prior.kernel_of(level)
                own = level.own(values, kernel.hyperparameters())
                at = np.arange(d)[level.positions(observations.features)]
                sites = level.sites(observations.features)
                correlation = kernel.correlation(own, sites.names)
                matrix = np.eye(len(at)) if correlation is None else correlation.matrix(sites)
                nugget = kernel.nugget_at(own) * np.eye(len(at))
                self.prior[np.ix_(at, at)] = own["signal_variance"] * matrix + nugget

    def joint(self, kept, scores, scales):
        data = self.observations.values[kept]
        columns = self.observations.design.columns[kept]
        signal = scores[kept] @ scores[kept].T
        noise = np.diag(scales[kept])
        if isinstance(self.model, bs.GsPPCA):
            rate = self.values["inclusion_rate"]
            noise = self.values["noise_variance"] * noise
            included = noise + self.values["loading_variance"] * signal
            terms = [
                [flat_prior_density(column[:, None], each, columns) for each in (included, noise)]
                for column in data.T
            ]
            total = scipy.special.logsumexp(terms, axis=1, b=[rate, 1 - rate]).sum()
        else:
            covariance = np.kron(signal, self.prior) + np.kron(noise, self.noise)
            total = flat_prior_density(data, covariance, columns)
        return total + self.of_scores(scores[kept], self.between[np.ix_(kept, kept)], columns)

    def of_scores(self, scores, between, columns):
        k = scores.shape[1]
        if not k:
            return 0.0
        if not self.model.unequal_components:
            return flat_prior_density(scores, np.kron(between, np.eye(k)), columns)
        contrasts = scipy.linalg.null_space(columns.T).T
        rows = contrasts @ scores
        between = contrasts @ between @ contrasts.T
        freedom = k + 2 + len(rows)
        gram = np.eye(k) + rows.T @ np.linalg.solve(between, rows)
        logdets = [np.linalg.slogdet(a)[1] for a in (gram, np.pi * between, columns.T @ columns)]
        return scipy.special.multigammaln(freedom / 2, k) - np.dot([freedom, k, k], logdets) / 2

    def left_out(self, sample):
        """By Gauss-Hermite quadrature around the mode, in the model's units."""
        everyone = np.arange(len(self.scores))
        k = self.scores.shape[1]
        without = self.joint(np.delete(everyone, sample), self.scores, self.scales)

        def integrand(point):
            scores = self.scores.copy()
            scales = self.scales.copy()
            scores[sample] = point[:k]
            prior = 0.0
            if self.model.robust:
                scales[sample] = np.exp(point[k])
                prior = scipy.stats.norm.logpdf(point[k], 0, self.values["noise_spread"])
            return self.joint(everyone, scores, scales) + prior - without

        start = np.append(self.scores[sample], [0.0] if self.model.robust else [])
        if not len(start):
            return integrand(start)
        centre = start
        root = 1e-3 * np.eye(len(start))
        for _ in range(3):  # Newton's method, by differences of about an sd.
            steps = root.T / 2
            slope = [integrand(centre + a) - integrand(centre - a) for a in steps]
            corners = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
            curvature = [
                [[integrand(centre + c @ [a, b]) for c in corners] for a in steps] for b in steps
            ] @ -corners.prod(1)
            centre = centre + root @ np.linalg.solve(curvature, slope)
            root = np.linalg.cholesky(root @ np.linalg.solve(curvature, root.T))
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        terms = [
            integrand(centre + root @ nodes[at]) + (np.log(weights[at]) + nodes[at] ** 2 / 2).sum()
            for at in map(list, itertools.product(range(7), repeat=len(start)))
        ]
        return scipy.special.logsumexp(terms) + np.log(root.diagonal()).sum()


@pytest.mark.parametrize(
    "name",
    [
        "noise-nuts",
        "ppca-thinned",
        "stpca-nuts",
        "stpca-smooth-noise",
        "stpca-prepared-image",
        "stpca-effects-thinned",
        "stpca-options",
        "gsppca-nuts",
    ],
)
def test_the_densities_match_a_dense_integral(name):
    draws = bs.load(RELEASED / f"{name}.nc").flat_draws(with_loadings=False)
    draws = replace(draws, model=draws.model._replace(scale=None))  # The divisors count as known.
    observations = draws.observations
    given = observations.features.flatten(observations.data.values)
    slopes = observations.transformation.log_slope(given) - np.log(observations.scale)
    with np.errstate(all="raise", under="ignore"):
        fast = densities.log_densities(draws) - slopes.sum(1)
    assert fast[3, 5] == pytest.approx(Dense(draws, 3).left_out(5), abs=0.03)


def test_interpolated_shapes_match_the_dense_integral(exact):
    draws = export.spread_over(exact.flat_draws(), densities.DRAWS)
    longest = draws.values["length"].argmax()
    fast = densities.log_densities(draws)[longest, 2]
    assert fast == pytest.approx(Dense(draws, longest).left_out(2), abs=0.03)


def test_faint_noise_loses_no_digits():
    fit = bs.laplace(bs.StPCA(2), traces(noise=1e-3), draws=60, progress=False)
    fast = densities.log_densities(fit.flat_draws())
    assert fast[7, 2] == pytest.approx(Dense(fit.flat_draws(), 7).left_out(2), abs=0.03)


@given(st.integers(0, 2**32), st.floats(-6, 9), st.floats(0.1, 8))
def test_a_few_eigenvalues_stand_for_all(seed, centre, width):
    rng = np.random.default_rng(seed)
    eigenvalues = np.exp(rng.uniform(-25, 0, 2000))
    eigenvalues *= 2000 / eigenvalues.sum()
    squares = rng.chisquare(1, 2000) * (1 + np.exp(centre) * eigenvalues)

    def forms(taus, values=eigenvalues, counts=1.0, sums=squares):
        scaled = np.outer(taus, values)
        return (np.log1p(scaled) * counts).sum(1), (sums / (1 + scaled)).sum(1)

    taus = np.exp(centre + width * np.linspace(-1, 1, 37))
    skeleton = Skeleton.serving(taus, 2000)
    logdets, sums = forms(skeleton.taus)
    pooled = skeleton.eigenvalues, skeleton.counts(logdets[1:], 2000), skeleton.products(sums)
    assert len(skeleton.taus) < 100
    np.testing.assert_allclose(forms(taus, *pooled), forms(taus), rtol=0, atol=1e-3)


def test_shapes_are_interpolated_from_few_draws_or_not_at_all():
    shapes = np.random.default_rng(0).normal(size=(500, 2))

    def interpolated(function):
        def is_close(_, predicted, exact):
            return np.abs(predicted - exact).max() < 1e-4

        return interpolate(shapes, lambda draw: function(shapes[draw]), is_close, 100)

    def smooth(shape):
        return np.exp(shape @ [[0.2, 0.1], [-0.1, 0.3]])

    weights, terms = interpolated(smooth)
    np.testing.assert_allclose(weights @ terms, smooth(shapes), atol=3e-4)
    assert interpolated(np.abs) is None


def test_draws_from_beyond_a_cliff_are_replaced(exact):
    tree = exact.idata.copy(deep=True)
    tree["posterior"]["noise_variance"].values[:, 8] *= 50
    assert (bs.Fit(tree, exact.model).leave_one_out()["pareto_k"] > 0.7).all()
    tree.attrs["stray_draws"] = "[8]"
    mended = bs.Fit(tree, exact.model).leave_one_out()
    np.testing.assert_allclose(mended["elpd"], exact.leave_one_out()["elpd"], atol=0.1)


def test_an_odd_sample_is_flagged():
    data = traces(strengths=())
    data[4] += 2 * np.random.default_rng(1).normal(size=30)
    table = bs.laplace(bs.StPCA(0), data, progress=False).leave_one_out()
    assert list(table.index[table["pareto_k"] > 0.7]) == ["s4"]


@pytest.mark.parametrize(
    ("name", "cause"), [("spstpca-nuts", "loadings cannot be"), ("stpca-gaps", "missing or cens")]
)
def test_a_fit_without_them_says_what_to_use(name, cause):
    fit = bs.load(RELEASED / f"{name}.nc")
    with pytest.raises(bs.InputError, match=rf"{cause}.*compare_models\(folds=\)"):
        fit.leave_one_out()
    with pytest.warns(UserWarning, match="folds="):
        assert not hasattr(fit.to_arviz(), "log_likelihood")


def test_a_sample_alone_in_its_adjusted_level_is_named():
    data = traces().assign_coords(batch=("sample", [*"aaaaabbbbbbc"]))
    model = bs.StPCA(1, adjust=["batch"])
    with pytest.raises(bs.InputError, match="Sample s11 is alone"):
        densities.require_available(*model.prepare(data))


def test_every_fit_gives_the_same_number_of_draws(exact):
    assert export.spread_over(exact.flat_draws(), densities.DRAWS).shape == (4, 250)
    assert "log_likelihood" not in exact.idata.children


def sensors():
    values = np.exp(traces(n=16).values / 4).reshape(16, 2, 15)
    coords = {"sensor": ["u", "v"], "time": np.linspace(0, 5, 15)}
    return xr.DataArray(values, coords, ("sample", "sensor", "time"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(2),
        bs.StPCA(2, kernels.Independent(), center=False),
        bs.StPCA(2, smooth_noise=True),
        bs.StPCA(2, robust=True),
        bs.StPCA(2, unequal_components=True),
        bs.StPCA(2, by="sensor"),
        bs.StPCA(2, transformation="log"),
        bs.StPCA(2, scale="feature"),
        bs.StPCA(2, scale="noise"),
        bs.StPCA(2, adjust=["batch"]),
        bs.GsPPCA(2),
        bs.GsPPCA(2, robust=True, unequal_components=True, scale="pareto"),
    ],
    ids=repr,
)
def test_the_densities_match_refits(model):
    data = sensors().assign_coords(batch=("sample", np.resize(["x", "y"], 16)))
    table = bs.nuts(model, data, progress=False).leave_one_out()
    trusted = np.flatnonzero(table["pareto_k"] < 0.7)
    assert len(trusted) >= 13
    for sample in trusted[:3]:
        refit = bs.nuts(model, data.drop_isel(sample=sample), progress=False)
        expected = refit.log_predictive(data[[sample]]).item()
        assert table["elpd"].iloc[sample] == pytest.approx(expected, abs=0.3)


@pytest.mark.slow
def test_with_effects_a_density_is_a_ratio_of_evidences():
    """A refit's `log_predictive` takes the design as unknown, so it cannot serve here."""
    data = traces(n=16).assign_coords(day=("sample", np.arange(16.0)))
    data[::2] += 2 * np.sin(data["time"] / 2)
    model = bs.StPCA(2, effects=["label"], drift="day")
    fit = bs.nuts(model, data, progress=False)
    whole = bs.evidence(fit, progress=False).log_evidence
    for sample in (3, 8):
        refit = bs.nuts(fit.model, data.drop_isel(sample=sample), progress=False)
        # The evidence is of orthonormal contrasts, whose volume depends on their number.
        expected = whole - bs.evidence(refit, progress=False).log_evidence - 15 * np.log(16 / 15)
        assert fit.leave_one_out()["elpd"].iloc[sample] == pytest.approx(expected, abs=0.3)


@pytest.mark.slow
def test_the_thesis_benchmark_prefers_four_components(shared):
    data, locations = thesis_benchmark(shared)
    fits = {
        str(k): bs.nuts(
            bs.StPCA(k, kernels.SquaredExponential()), data, locations=locations, progress=False
        )
        for k in (2, 3, 4)
    }
    quick = bs.laplace(fits["4"].model, data, locations=locations, progress=False).leave_one_out()
    table = fits["4"].leave_one_out()
    assert (table["pareto_k"] < 0.7).sum() >= 12
    assert (quick["elpd"] - table["elpd"]).abs().median() < 0.3
    with pytest.warns(UserWarning, match="Pareto"):  # For the models that lack a component.
        # ArviZ 0.23's stacking weights underflow at such densities. Its ranks do not.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="arviz")
        table = az.compare({key: fit.to_arviz() for key, fit in fits.items()})
    assert list(table.index) == ["4", "3", "2"]


@pytest.mark.slow
def test_a_strong_effect_is_preferred():
    data = traces(n=30, strengths=(0.5, 1.2))
    data[::2] += 4 * np.sin(data["time"] / 2)
    models = {"none": bs.StPCA(2), "label": bs.StPCA(2, effects=["label"])}
    fits = {key: bs.nuts(model, data, progress=False) for key, model in models.items()}
    totals = {key: fit.leave_one_out()["elpd"].sum() for key, fit in fits.items()}
    assert totals["label"] > totals["none"] + 10
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ 0.23 draws a warning from pandas.
        table = az.compare({key: fit.to_arviz() for key, fit in fits.items()})
    assert list(table.index) == ["label", "none"]
