"""`choose_model`: its plug-in densities against plain formulas, and what it picks."""

import pickle

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.integrate
import scipy.signal
import scipy.stats
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.data.folds import split
from bayes_stpca.selection.choice.basis import matern
from bayes_stpca.selection.choice.held_out_density import Candidate, Evaluator
from bayes_stpca.selection.choice.quick import QuickFit
from bayes_stpca.selection.choice.quick_priors import QuickPriors, kernel_basis
from bayes_stpca.selection.choice.steps import mean_and_error
from tests.cases import INPUTS, traces


def choose(data, **options):
    return bs.choose_model(data, **{"components": 2, "folds": 3, "progress": False} | options)


def white(*shape, seed=100):
    return np.random.default_rng(seed).normal(size=shape)


def evaluator(data, splits=None, **options):
    rng = np.random.default_rng(0)
    model = bs.StPCA(1, **options)
    splits = splits or split(np.arange(len(data)), 3, rng)
    return Evaluator.of(model, model.observe(data), splits, rng)


def basis_of(data):
    return kernel_basis(bs.StPCA(1), Features.of(labelled(data)).sites)


def sensors(n=24):
    values = traces(n=n, d=60).values.reshape(n, 3, 20)
    return xr.DataArray(values, {"sensor": list("abc")}, ("sample", "sensor", "time"))


def masked_image():
    image = white(3, 2, 6, 7)
    image[:, 1, :2, :3] = np.nan
    return xr.DataArray(image, {"side": ["+", "-"]}, ("sample", "side", "x", "y"))


@pytest.mark.parametrize(
    "data",
    [white(3, 300), white(3, 5, 8), masked_image(), labelled(white(3, 40), white(40, 2))],
    ids=["long", "image", "masked", "scattered"],
)
def test_the_basis_is_orthonormal_and_keeps_categories_apart(data):
    sites = Features.of(labelled(data)).sites
    turned = basis_of(data).rotate(np.eye(len(sites)))
    np.testing.assert_allclose(turned @ turned.T, np.eye(len(sites)), atol=1e-10)
    assert not turned[sites.category[:, None] != sites.category].any()


def test_the_basis_gives_nearly_the_dense_kernels_density():
    basis = basis_of(white(3, 80))
    steps = np.arange(80.0)
    length = np.sqrt(0.3 * 3 * 79)  # Half-way along the basis's lengths.
    covariance = matern(np.sqrt(3) * abs(steps[:, None] - steps) / length) + 0.01 * np.eye(80)
    rows = white(200, 80) @ np.linalg.cholesky(covariance).T
    dense = scipy.stats.multivariate_normal(cov=covariance).logpdf(rows).mean()
    variance = basis.spectrum(np.array([[0.5]]))[0][0, basis.bins] + 0.01
    quick = scipy.stats.norm(0, np.sqrt(variance)).logpdf(basis.rotate(rows)).sum(1).mean()
    assert quick / 80 == pytest.approx(dense / 80, abs=0.01)


@pytest.mark.parametrize("robust", [False, True])
def test_a_prediction_is_the_dense_integral(robust):
    values = traces(n=40, d=60, noise=0).values + np.exp(white(40, 1) / 2) * white(40, 60, seed=1)
    fit = QuickFit.of(bs.StPCA(2, smooth_noise=True, robust=robust), labelled(values[3:])).plug_in
    cells = fit.cells
    values = cells.basis.rotate(values - values.mean(0))
    fit.doubt[:] = 0
    noise = np.diag(fit.variances.by_bin()[0].ravel()[cells.index])

    def dense(log_scale):
        covariance = fit.loadings.T @ fit.loadings + (np.exp(log_scale) + 0.1) * noise
        return scipy.stats.multivariate_normal(cov=covariance).logpdf(values[:3])

    expected, grid = dense(0.0), np.linspace(-5, 5, 101)
    if robust:
        terms = [dense(t) + scipy.stats.norm(0, fit.noise_spread).logpdf(t) for t in grid]
        expected = np.log(scipy.integrate.trapezoid(np.exp(terms), grid, axis=0))
    found = fit.predict(values[:3], np.full(3, 0.1)).log_density
    np.testing.assert_allclose(found, expected, atol=0.2 if robust else 1e-8)


def test_the_held_out_density_is_near_the_exact_fits(exact):
    new = traces(seed=1, n=40)
    data = labelled(np.vstack([traces(), new]))
    splits = [(np.arange(12), np.arange(12, 52))]
    quick = evaluator(data, splits).densities([Candidate(2)])[0]
    expected = exact.log_predictive(new).values.mean() / 30
    assert np.nanmean(quick) == pytest.approx(expected, abs=0.03)


def test_densities_are_in_the_datas_units():
    data = np.exp(traces() / 4)
    rivals = [Candidate(2, transformation=t, scale="noise") for t in (None, "log", "sqrt", "asinh")]
    ones, thousands = (evaluator(data * f).densities(rivals) for f in (1, 1000))
    np.testing.assert_allclose(ones - np.log(1000), thousands, atol=1e-6)


def test_the_other_held_out_samples_change_nothing():
    data, rival = np.exp(traces() / 4), Candidate(2, True, True, None, "asinh", "noise")
    first, second = evaluator(data).splits[0][1][:2]
    changed = data.copy()
    changed[second] *= 50
    before, after = (evaluator(x).densities([rival])[0] for x in (data, changed))
    assert after[first] == pytest.approx(before[first], abs=1e-10)
    assert after[second] < before[second] - 1


def test_whole_numbers_never_get_a_density_above_one():
    data = np.round(traces(noise=0.01, strengths=(0.6, 0.3)))
    assert evaluator(data).densities([Candidate(2, scale="noise")]).mean() < 0


def test_replicates_do_not_shrink_the_standard_error():
    values = white(8)
    error = mean_and_error(np.repeat(values, 5), np.repeat(np.arange(8), 5))[1]
    assert error == pytest.approx(scipy.stats.sem(values))


def test_the_published_model_and_its_k_are_found_and_printed_as_code():
    choice, names = choose(traces(n=24), components=[1, 2, 3]), {"bs": bs}
    exec(str(choice), names)
    assert names["model"] == choice.model == bs.StPCA(2)
    assert choice.table.groupby("step")["chosen"].sum().eq(1).all()


def faults():
    clean, noisy_sensor = traces(n=24, noise=0), sensors()
    noisy_sensor[:, 1] += 2 * white(24, 20)
    smooth = scipy.signal.lfilter([1], [1, -0.8], white(24, 30))
    return {
        "robust": (clean + 0.3 * np.exp(white(24, 1, seed=1)) * white(24, 30), True),
        "smooth_noise": (clean + 0.3 * smooth, True),
        "by": (noisy_sensor, "sensor"),
        "transformation": (np.exp(traces(n=24) / 2), "log"),
        "scale": (clean + np.geomspace(0.05, 1, 30) * white(24, 30), "noise"),
    }


@pytest.mark.parametrize("option", faults())
def test_each_misfit_gets_its_option_alone(option):
    data, value = faults()[option]
    model = choose(data).model
    chosen = {name: getattr(model, name) for name in faults() if getattr(model, name)}
    assert chosen == {option: value}


def test_unequal_components_are_noticed():
    with np.load(INPUTS / "unequal_components.npz") as file:
        assert choose(file["X"], components=3).model.unequal_components


def test_the_choice_does_not_see_the_labels():
    data = traces(n=24, strengths=(3,))
    data += (data["label"] == "a") * np.cos(data["time"])
    shuffled = data.assign_coords(label=("sample", np.sort(data["label"].values)))
    choices = [choose(each, components=[1, 2, 3], effects=["label"]) for each in (data, shuffled)]
    assert choices[0].model == bs.StPCA(2, effects=["label"], unequal_components=True)
    assert choices[0].table.equals(choices[1].table)
    assert choices[0].table.equals(choose(data, components=[1, 2, 3]).table)


def test_held_arguments_stay_while_the_rest_is_chosen():
    held = {"noise_spread": 0.2, "scale": "pareto", "kernel": kernels.SquaredExponential()}
    choice = choose(np.exp(traces(n=24) / 2), held=held)
    assert choice.model == bs.StPCA(2, transformation="log", robust=True, **held)
    assert not {"robust", "scale"} & set(choice.table.index)
    assert eval(choice.code, {"bs": bs}) == choice.model


def test_the_quick_fits_read_the_models_priors():
    data = traces(n=24)
    prior = dist.LogNormal(np.log(5.0), 0.001)
    for noise_variance in (5.0, prior):
        fit = QuickFit.of(bs.StPCA(2, noise_variance=noise_variance), data).plug_in
        np.testing.assert_allclose(fit.variances.by_bin()[0], 5.0, rtol=0.01)
    short, long = (
        QuickFit.of(bs.StPCA(2, kernels.Matern(length=length)), data).plug_in.variances.x[0, 4]
        for length in (0.3 * 10 / 29, 3 * 10.0)
    )
    assert (short, long) == pytest.approx((0, 1), abs=0.01)


def test_what_the_quick_fits_cannot_represent_is_refused_or_named():
    model = bs.StPCA(2, kernels.Matern(taper=3.0))
    with pytest.raises(bs.InputError, match="cannot represent a tapered kernel"):
        QuickPriors.of(model, model.observe(traces()), basis_of(traces()))
    choice = choose(traces(n=24), held={"kernel": model.kernel})
    assert choice.model.kernel == model.kernel
    assert "cannot represent a tapered kernel" in choice.notes[0]


@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(2, transformation="asinh", scale="noise", robust=True, effects=["label"]),
        bs.StPCA(2, kernels.Independent(), center=False),
        bs.StPCA(2, adjust=["label"]),
        bs.GsPPCA(2),
        bs.SpStPCA(2),
    ],
)
def test_a_quick_fit_scores_each_new_sample_by_itself_and_through_gaps(model):
    fit = pickle.loads(pickle.dumps(QuickFit.of(model, labelled(traces(n=24)))))
    new = labelled(traces(seed=1))
    scores = fit.scores(new)
    np.testing.assert_allclose(fit.scores(new[3:4]), scores[3:4], atol=1e-10)
    new[:, ::5] = np.nan
    assert np.abs(fit.scores(new) - scores).mean() < 0.1 * scores.std()


@pytest.mark.parametrize("name", ["batch", "group"])
def test_what_is_adjusted_for_changes_no_density(name):
    level = np.arange(24) // 4
    data = traces(n=24).assign_coords({name: ("sample", level)})
    splits = split(np.arange(24) if name == "batch" else level, 3, np.random.default_rng(0))
    before, after = (
        evaluator(x, splits, adjust=[name]).densities([Candidate(2, True)])
        for x in (data, data + 9 * white(6, 30)[level])
    )
    assert np.isfinite(before).all()
    np.testing.assert_allclose(before, after, atol=1e-6)


def test_four_samples_of_named_features():
    data = traces(n=4, d=6).assign_coords(time=list("abcdef"))
    choice = bs.choose_model(data, progress=False)
    assert choice.model.n_components == 1
    assert not {"smooth_noise", "by"} & set(choice.table.index)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 13}, "more than the 12 samples"),
        ({"components": 9}, "below 7"),
        ({"components": []}, "components must include"),
        ({"held": {"robsut": True}}, "no argument of StPCA"),
        ({"effects": ["lable"]}, "they have 'label'"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(bs.InputError, match=words):
        choose(traces(), **options)


@pytest.mark.slow
@pytest.mark.parametrize("like", [traces(n=30, d=60), sensors(40)], ids=["traces", "sensors"])
def test_data_from_the_published_model_get_it_back(like):
    kernel = kernels.Matern(signal_variance=1.0, length=2.0, nugget=1e-3)
    truth = bs.StPCA(2, kernel, noise_variance=0.3)
    sets = (bs.simulate(truth, like=like, seed=seed)["X"] + 20 for seed in range(20))
    found = sum(bs.choose_model(data, progress=False).model == bs.StPCA(2) for data in sets)
    print(f"{found} of 20")
    assert found >= 16
