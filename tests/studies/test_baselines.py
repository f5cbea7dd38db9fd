import pickle

import numpy as np
import pytest
import pywt
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.base import clone

from bayes_stpca._errors import InputError
from bayes_stpca.studies.baselines import GENERAL_BASELINES, TRACE_BASELINES, baseline, converges
from bayes_stpca.studies.traces import fit_lorentzian, peak_height

TIME = np.linspace(5, 185, 120)


def lorentzian(time, beta, onset, duration, decay):
    rise = np.arctan((time - onset) / decay)
    fall = np.arctan((time - onset - duration) / decay)
    return (
        beta * decay * np.select([time < onset, time <= onset + duration], [0, rise], rise - fall)
    )


def enose(seed=0, n=24):
    rng = np.random.default_rng(seed)
    parameters = rng.uniform([1, 15, 50, 4], [3, 25, 80, 12], size=(n, 2, 4))
    traces = lorentzian(TIME, *np.moveaxis(parameters, -1, 0)[..., None])
    traces += 50 + 0.1 * rng.normal(size=traces.shape)
    coords = {"sensor": ["a", "b"], "time": TIME}
    like = xr.DataArray(traces, dims=["sample", "sensor", "time"], coords=coords)
    return like, traces.reshape(n, -1)


# On so few samples FastICA wanders, and whether it stops depends on the processor's rounding.
@pytest.mark.filterwarnings("ignore:FastICA did not converge")
@pytest.mark.parametrize("name", GENERAL_BASELINES + TRACE_BASELINES)
def test_each_baseline_is_a_reproducible_transformer_of_single_samples(name):
    like, x = enose()
    labels = np.arange(20) % 3
    unfitted = baseline(name, 3, like, seed=0)
    features = clone(unfitted).fit(x[:20], labels).transform(x[20:])
    assert features.shape == (4, {"peak_height": 2, "lorentzian": 8}.get(name, 3))
    assert np.isfinite(features).all()
    again = pickle.loads(pickle.dumps(unfitted.fit(x[:20], labels)))
    assert_allclose(again.transform(x[20:21]), features[:1], rtol=1e-6)


def test_ica_finds_independent_sources_and_says_when_it_stops_short():
    rng = np.random.default_rng(0)
    sources = rng.uniform(-1, 1, size=(1000, 3))
    x = sources @ rng.normal(size=(3, 12))
    ica = baseline("ica", 3, xr.DataArray(x, dims=["sample", "time"]), seed=0)
    assert converges(ica, x)
    correlations = np.corrcoef(sources.T, ica.transform(x).T)[:3, 3:]
    assert (abs(correlations).max(axis=1) > 0.99).all()
    assert not converges(ica.set_params(fastica__max_iter=1), x)


@pytest.mark.parametrize("name", ["sparse_pca", "dictionary"])
def test_penalties_do_not_depend_on_units(name):
    like, x = enose()
    plain, small = (baseline(name, 2, like, 0).fit_transform(x * unit) for unit in (1, 1e-6))
    assert plain.any()
    assert_allclose(small, plain, atol=1e-6)


def test_ppca_matches_the_dense_posterior_mean():
    like, x = enose()
    centred = x - x.mean(axis=0)
    eigenvalues, axes = (a[..., ::-1] for a in np.linalg.eigh(centred.T @ centred / len(x)))
    noise = eigenvalues[3:].mean()
    w = axes[:, :3] * np.sqrt(eigenvalues[:3] - noise)
    expected = centred @ np.linalg.solve(w @ w.T + noise * np.eye(len(w)), w)
    assert_allclose(abs(baseline("ppca", 3, like, 0).fit_transform(x)), abs(expected), atol=1e-8)


@pytest.mark.parametrize(("classes", "test"), [(2, stats.ranksums), (3, stats.kruskal)])
def test_wavelet_keeps_the_smallest_p_values_among_the_variable_coefficients(classes, test):
    like, x = enose(n=60)
    labels = np.arange(60) % classes
    coefficients = np.concatenate(pywt.wavedec(like.values, "db2"), axis=-1).reshape(60, -1)
    variable = coefficients[:, coefficients.var(axis=0) > np.median(coefficients.var(axis=0))]

    def p_values(features):
        return np.sort(test(*(features[labels == c] for c in range(classes))).pvalue)

    kept = baseline("wavelet", 4, like, 0).fit_transform(x, labels)
    assert_allclose(p_values(kept), p_values(variable)[:4])


def test_peak_height_is_signed():
    assert_allclose(peak_height(np.array([[5, 9, 4], [5, 6, 1], [5, 5, 5]])), [4, -4, 0])


@given(
    beta=st.sampled_from([-30, -1e-3, 2]),
    onset=st.floats(10, 40),
    duration=st.floats(20, 100),
    decay=st.floats(3, 30),
)
def test_lorentzian_parameters_are_recovered(beta, onset, duration, decay):
    truth = [beta, onset, duration, decay]
    assert_allclose(fit_lorentzian(7 + lorentzian(TIME, *truth), TIME), truth, rtol=1e-4)


def test_lorentzian_ignores_the_tail_and_survives_flat_traces():
    trace = lorentzian(TIME, 2, 20, 60, 8) - 5 * (TIME > 130)
    estimates = fit_lorentzian(np.array([trace, np.ones_like(TIME)]), TIME)
    assert_allclose(estimates[0], [2, 20, 60, 8], rtol=1e-4)
    assert np.isfinite(estimates).all()
    assert estimates[1, 0] == 0


def test_lorentzian_fits_real_traces_as_well_as_scipy(shared):
    with np.load(shared / "data" / "enose_wine.npz") as file:
        traces, time = file["X"][::40].reshape(-1, 333).astype(float), file["time"].astype(float)
    ratios = []
    for trace, ours in zip(traces, fit_lorentzian(traces, time), strict=True):
        y = trace - trace[0]
        peak = abs(y).argmax()
        end = next((i for i in range(peak, len(y)) if y[i] / y[peak] < 0.5), len(y))
        t, y = time[:end], y[:end]
        starts = [[y[peak] / 8, 10, t[-1] - 15, 5], [y[peak] / 20, 10, 20, 200]]
        bounds = [-np.inf, 0, 0.2, 0.2], [np.inf, 180, 180, 1800]
        theirs = [optimize.curve_fit(lorentzian, t, y, s, bounds=bounds)[0] for s in starts]
        errors = [np.sum((lorentzian(t, *fit) - y) ** 2) for fit in (ours, *theirs)]
        ratios.append(errors[0] / min(errors[1:]))
    assert max(ratios) < 1.1


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("lda", lambda like: like, "name must be one of"),
        ("ica", lambda like: like.where(like["time"] > 9), "masked features"),
        ("lorentzian", lambda like: like.transpose("sample", "time", "sensor"), "rising times"),
        ("wavelet", lambda like: like.isel(time=0), "numeric coordinates"),
    ],
)
def test_bad_input_is_refused(name, change, message):
    with pytest.raises(InputError, match=message):
        baseline(name, 2, change(enose()[0]), 0)
