"""Each fast density against the generative NumPyro model, integrated by brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
import scipy.stats
import xarray as xr
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.solvers.masked import MaskedStateSpace
from bayes_stpca.solvers.sparse import Banded, LowRank, narrowest_band
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.search.optimisation import evaluate
from bayes_stpca.targets.spstpca import rotation
from bayes_stpca.targets.stpca import direct, likelihood


@pytest.fixture(autouse=True)
def float64():
    with numerics():
        yield


def layout(name, n=7):
    rng = np.random.default_rng(0)
    line = np.array([0, 0.5, 1, 1.5, 4, 4.5, 5, 5.5, 6, 7, 7.5, 8])
    coords = {
        "line": {"t": line},
        "sensors": {"sensor": ["a", "b"], "t": line[:6]},
        "few": {"t": line[:4]},
    }.get(name, {"x": [0.0, 1, 3], "y": [2.0, 1.5, 1, 0]})
    shape = [len(axis) for axis in coords.values()]
    loadings = np.cumsum(rng.normal(size=(2, np.prod(shape))), axis=1)
    values = rng.normal(size=(n, 2)) @ loadings + 0.5 * rng.normal(size=(n, np.prod(shape))) + 1
    if name == "masked":
        values[:, [1, 6]] = np.nan
    if name == "scattered":
        points = {f"p{i}": ("feature", rng.uniform(0, 3, 12)) for i in range(2)}
        return xr.DataArray(values, points, ("sample", "feature"))
    return xr.DataArray(values.reshape(n, *shape), coords, ("sample", *coords))


def wave(t1, t2, length, period):
    return jnp.exp(-jnp.abs(t1 - t2).sum() / length) * jnp.cos((t1 - t2).sum() / period)


def four_parameters(t1, t2, a, b, c, e):
    return wave(t1, t2, a, b) * wave(t1, t2, c, e)


def near_start(model, data):
    resolved, observations = model.prepare(data)
    target = Posterior(resolved, observations).modes(Progress(False))[0].target
    rng = np.random.default_rng(1)
    point = target.randomise(
        target.start + 0.3 * target.scale * rng.normal(size=target.start.shape), rng
    )
    return observations, target, point


def fast_likelihood(target, point):
    """The density less the priors, and the scores and hyper-parameters that it is taken at."""
    unpacked = target.coordinates.unpack(point)
    prior = target.coordinates.log_prior(unpacked)
    rows = target.to_rows(unpacked.scores[None], np.random.default_rng(2))[0]
    values = dict(unpacked.values)
    if unpacked.log_scales is not None:
        values["noise_scale"] = np.exp(unpacked.log_scales)
    return float(evaluate(target.density, point)[0] - prior), rows, values


def generated(model, data, **sites):
    return handlers.trace(handlers.substitute(model.numpyro_model(data), sites)).get_trace()


def brute_likelihood(model, data, rows, scores, values):
    """X is linear in the generative model's white loadings, so it is one large Gaussian."""
    (n, d), k = rows.shape, model.n_components
    generative = model.numpyro_model(data)

    def sites(white):
        given = {**values, "scores": scores, "white_loadings": white}
        return handlers.trace(handlers.substitute(generative, given)).get_trace()

    @jax.jit
    def parts(white):
        noise = sites(white)["X"]["fn"]
        jacobian = jax.jacfwd(lambda w: sites(w)["X"]["fn"].mean)(white).reshape(n * d, d * k)
        if isinstance(noise, dist.MatrixNormal):
            root = jnp.kron(noise.scale_tril_row, noise.scale_tril_column)
            return jacobian @ jacobian.T + root @ root.T
        noise = noise.base_dist
        is_smooth = isinstance(noise, dist.MultivariateNormal)
        covariance = (
            noise.covariance_matrix.reshape(-1, d, d)[0]
            if is_smooth
            else noise.variance[0, 0] * jnp.eye(d)
        )
        return jacobian @ jacobian.T + jnp.kron(jnp.eye(n), covariance)

    return scipy.stats.multivariate_normal(cov=parts(np.zeros((d, k)))).logpdf(rows.ravel())


def assert_equals_brute_force(model, data):
    observations, target, point = near_start(model, data)
    fast, scores, values = fast_likelihood(target, point)
    plain = brute_likelihood(model, data, observations.rows, scores, values)
    assert fast == pytest.approx(plain, abs=0.01)  # The promised error, in nats.


PRIOR = dist.LogNormal(0.5, 0.3)
KERNELS = {
    "independent": (kernels.Independent(), "line"),
    "squared exponential": (kernels.SquaredExponential(length=PRIOR), "line"),
    "matern 1/2": (kernels.Matern(nu=0.5, length=PRIOR), "sensors"),
    "matern 3/2 by axis": (kernels.Matern(length={"x": PRIOR, "y": PRIOR}), "grid"),
    "matern 5/2 radial": (kernels.Matern(nu=2.5, length=PRIOR), "scattered"),
    "melkumyan-ramos": (kernels.MelkumyanRamos(length=dist.LogNormal(1.5, 0.1)), "masked"),
    "rational quadratic": (kernels.RationalQuadratic(length=PRIOR, alpha=PRIOR), "line"),
    "tapered": (kernels.SquaredExponential(length=PRIOR, taper=2.5), "grid"),
    "custom": (kernels.Custom(wave, length=dist.Gamma(20, 10), period=1.0), "line"),
    "too many to tabulate": (
        kernels.Custom(four_parameters, **dict.fromkeys("abce", PRIOR)),
        "line",
    ),
}


@pytest.mark.parametrize(("kernel", "name"), KERNELS.values(), ids=KERNELS)
def test_every_kernel(kernel, name, monkeypatch):
    monkeypatch.setattr(direct, "QUICK_SIDE", 0)
    assert_equals_brute_force(bs.StPCA(2, kernel), layout(name))


@pytest.mark.parametrize(
    ("name", "smooth"), [("grid", True), ("masked", False)], ids=["kronecker", "dense"]
)
def test_the_direct_formula_has_the_value_and_the_slope(name, smooth):
    model = bs.StPCA(2, kernels.Matern(length={"x": PRIOR, "y": PRIOR}), smooth_noise=smooth)
    assert_equals_brute_force(model, layout(name))
    _, target, point = near_start(model, layout(name))
    assert target.tabulations[0].table is None
    steps = 1e-5 * np.eye(len(point))
    ups, downs = ([evaluate(target.density, point + s)[0] for s in way] for way in (steps, -steps))
    slope = evaluate(target.density, point)[1]
    np.testing.assert_allclose(slope, np.subtract(ups, downs) / 2e-5, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"robust": True, "by": "sensor", "adjust": ["age"]}, "sensors"),
        ({"robust": True, "smooth_noise": True, "effects": ["age"]}, "grid"),
    ],
    ids=["tables by level", "direct"],
)
def test_noise_by_sample_and_by_level(options, name):
    data = layout(name).assign_coords(age=("sample", [30, 41, 25, 60, 52, 47, 33]))
    length = PRIOR if name == "sensors" else {"x": PRIOR, "y": PRIOR}
    assert_equals_brute_force(bs.StPCA(2, kernels.Matern(length=length), **options), data)


SOLVERS = {
    "dense": lambda c, sites: Spectral.dense(c.matrix(sites)),
    "kronecker": lambda c, sites: Spectral.kronecker(c, sites.grid),
    "state space": lambda c, sites: MaskedStateSpace(c, sites.grid),
    "banded": lambda c, sites: Banded(c, sites, narrowest_band(c, sites)),
    "low rank": lambda c, sites: LowRank.attempt(c, sites, len(sites) + 1),
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver(solver, monkeypatch):
    monkeypatch.setattr(likelihood, "solver_for", SOLVERS[solver])
    model = bs.StPCA(2, kernels.Matern(length={"x": PRIOR, "y": 1.0}), smooth_noise=True)
    assert_equals_brute_force(model, layout("grid" if solver == "kronecker" else "masked"))


@pytest.mark.parametrize("options", [{"center": False}, {"scale": "pareto"}])
def test_more_samples_than_features(options):
    model = bs.StPCA(2, kernels.Matern(length=PRIOR), **options)
    assert_equals_brute_force(model, layout("few", n=15))


@pytest.mark.parametrize("n", [5, 15])
def test_gsppca_sums_over_every_inclusion_pattern(n):
    model, data = bs.GsPPCA(2), layout("few", n)
    observations, target, point = near_start(model, data)
    fast, scores, values = fast_likelihood(target, point)
    terms = []
    for pattern in itertools.product([0, 1], repeat=4):
        included = np.array(pattern)
        given = {"included": included, "scores": scores, "white_loadings": np.ones((4, 2))}
        trace = generated(model, data, **values, **given)
        term = trace["included"]["fn"].log_prob(included).sum()
        for column, sd in zip(observations.rows.T, trace["loadings"]["value"][:, 0], strict=True):
            covariance = sd**2 * scores @ scores.T + values["noise_variance"] * np.eye(n - 1)
            term += scipy.stats.multivariate_normal(cov=covariance).logpdf(column)
        terms.append(term)
    assert fast == pytest.approx(scipy.special.logsumexp(terms), abs=1e-8)


@pytest.mark.slow
def test_spstpca_is_the_generative_density_with_its_jacobians():
    model = bs.SpStPCA(2, kernels.Matern(length=2.0, nugget=0.1), l1_scale=dist.LogNormal(0, 0.3))
    data = layout("sensors")
    _, target, point = near_start(model, data)
    scalars, theta, charted, _ = target._plain.split(point)
    draw = target.centre(point)
    values = {name: np.ravel(value)[0] for name, value in draw.values.items()}
    sites = {**values, "scores": draw.scores[0], "columns": draw.loadings[0]}
    plain = log_density(model.numpyro_model(data), (), {}, sites)[0]

    # The loadings are linear in z, so differences give their Jacobian exactly.
    steps = np.eye(len(point))[-draw.loadings.size :]
    slopes = [(target.centre(point + step).loadings - draw.loadings).ravel() for step in steps]
    jacobian = np.linalg.slogdet(slopes)[1] + scalars.sum()
    jacobian += target.scores.chart.log_jacobian(charted, None)
    jacobian += rotation.log_weight(rotation.cayley(theta, 2))
    # The two normalisers are measured up to different t, so their curves differ slightly.
    assert evaluate(target.density, point)[0] == pytest.approx(float(plain + jacobian), abs=0.01)


@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(
            2, kernels.Matern(signal_variance=2.0, length=3.0, nugget=0.1), noise_variance=0.5
        ),
        bs.GsPPCA(2, loading_variance=2.0, inclusion_rate=0.4, noise_variance=0.5),
        bs.SpStPCA(
            2,
            kernels.Matern(signal_variance=2.0, length=3.0, nugget=0.1),
            l1_scale=1.0,
            noise_variance=0.5,
        ),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.slow
def test_simulate_agrees_with_the_generative_model(model):
    data = layout("few")
    generated = Predictive(model.numpyro_model(data), num_samples=300)(jax.random.key(0), X=None)
    simulated = [bs.simulate(model, like=data, n_samples=1, seed=seed) for seed in range(300)]
    for reduce in (lambda w, x: w[0] @ w[1], lambda w, x: np.abs(w).sum(), lambda w, x: x[0, 2]):
        ours = [reduce(one["loadings"].values, one["X"].values) for one in simulated]
        theirs = list(map(reduce, np.asarray(generated["loadings"]), np.asarray(generated["X"])))
        assert scipy.stats.ks_2samp(ours, theirs).pvalue > 0.001
