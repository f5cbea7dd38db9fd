import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from bayes_stpca._errors import InputError
from bayes_stpca.published.vem import algorithm as vem
from bayes_stpca.published.vem import bessel
from bayes_stpca.studies.recipes import f_score

seeds = st.integers(0, 2**32 - 1)


def centre(x):
    return x - x.mean(axis=0)


def sparse_data(seed, n=30, p=25, relevant=8, d=2):
    rng = np.random.default_rng(seed)
    x = 0.3 * rng.normal(size=(n, p))
    x[:, :relevant] += rng.normal(size=(n, d)) @ rng.normal(size=(d, relevant))
    return centre(x)


def start(x, d):
    eigenvalues, axes = vem.principal_axes(x)
    noise = vem.estimate_noise(x, eigenvalues, d, "bias_corrected")
    return vem.initial_state(x, axes[:, :d] * np.sqrt(eigenvalues[:d] - noise), noise)


@pytest.fixture(params=["intro", "p200_n40", "p200_n200"])
def case(request, shared):
    content = json.loads((shared / "reference" / f"gsppca_{request.param}.json").read_text())
    x = np.loadtxt(shared / "reference" / content["inputs"]["X"], delimiter=",")
    return centre(x), content["inputs"]["d"], content["confirmed"], content["python_only"]


@pytest.mark.parametrize("noise", vem.NOISE_ESTIMATORS)
def test_noise_estimates_match_the_reference(case, noise):
    x, d, confirmed, _ = case
    estimate = vem.select_variables(x, d, noise=noise).noise_variance
    assert_allclose(estimate, confirmed["noise_variance"][noise], rtol=1e-8)


def test_first_iteration_matches_the_reference(case):
    x, d, confirmed, python_only = case
    state = start(x, d)
    assert_allclose(np.sqrt(state.precision), confirmed["alpha_start"], rtol=1e-8)
    state, expected = vem.iterate(x, state), confirmed["after_one_vem_iteration"]
    assert_allclose(state.u, expected["u"], rtol=1e-8)
    assert_allclose(np.sqrt(state.precision), expected["alpha"], rtol=1e-8)
    assert_allclose(state.noise_variance, expected["sigma2"], rtol=1e-8)
    assert_allclose(state.bound, python_only["elbo_after_one_iteration"], rtol=1e-10)


def test_later_iterations_match_the_reference(case):
    x, d, _, python_only = case
    state, expected = start(x, d), python_only["default_stop"]
    for _ in range(expected["iterations"]):
        state = vem.iterate(x, state)
    assert_allclose(state.u, expected["u"], atol=1e-8)
    assert_allclose(state.bound, expected["elbo"], rtol=1e-10)


def test_evidence_path_matches_the_reference(case):
    x, d, confirmed, _ = case
    expected = confirmed["evidence_path"]
    noise = confirmed["noise_variance"]["bias_corrected"]
    path = bessel.evidence_path(x[:, expected["ranking"]], d, noise)
    tried = np.isin(path.sizes, expected["q"])
    assert_allclose(path.log_evidence[tried], expected["log_evidence"], rtol=0, atol=1e-4)
    assert_allclose(path.alpha[tried], expected["alpha"], rtol=1e-6)


def test_selection_matches_the_reference(case):
    x, d, confirmed, _ = case
    selection = vem.select_variables(x, d)
    assert selection.converged
    assert_array_equal(np.flatnonzero(selection.selected), confirmed["selected"])


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_mean_f_score_is_within_two_points_of_the_authors_code(shared, noise):
    with np.load(shared / "reference" / "gsppca_fscore_n40.npz") as file:
        sets, supports, theirs = (file[f"{noise}_{key}"] for key in ("X", "support", "r_f_score"))
    selections = [vem.select_variables(centre(x.astype(float)), 10).selected for x in sets]
    assert abs(np.mean(list(map(f_score, selections, supports))) - theirs.mean()) < 0.02


def test_bessel_density_matches_the_reference(shared):
    rows = json.loads((shared / "reference" / "bessel_density.json").read_text())["confirmed"]
    found = [bessel.log_density(row["r"], row["q"], row["d"], row["alpha"]) for row in rows]
    assert_allclose(found, [row["log_density"] for row in rows], rtol=0, atol=1e-8)


@pytest.mark.parametrize("first_order", [0, 0.5])
@pytest.mark.parametrize("x", [1e-12, 1e-5, 0.3, 40, 75, 3000])
def test_log_bessel_k_matches_the_upward_recurrence(first_order, x):
    orders = first_order + np.arange(400)
    expected = [np.log(special.kve(first_order, x)) - x]
    ratio = special.kve(first_order + 1, x) / special.kve(first_order, x)
    for order in orders[1:]:
        expected.append(expected[-1] + np.log(ratio))
        ratio = 1 / ratio + 2 * order / x
    assert_allclose(bessel.log_bessel_k(orders, x), expected, rtol=0, atol=1e-9)
    assert_allclose(bessel.log_bessel_k(-orders, x), expected, rtol=0, atol=1e-9)


@given(seed=seeds, d=st.integers(1, 12), size=st.integers(1, 300), spread=st.floats(0, 2))
def test_path_matches_a_plain_maximisation(seed, d, size, spread):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(8, 300)) * rng.lognormal(sigma=spread, size=(8, 1))
    radii = np.linalg.norm(x[:, :size], axis=1)
    best = optimize.minimize_scalar(
        lambda log_alpha: -bessel.log_density(radii, size, d, np.exp(log_alpha)).sum(),
        bounds=(-12, 12),
        options={"xatol": 1e-8},
    )
    inactive = stats.norm.logpdf(x[:, size:], scale=np.sqrt(0.7)).sum()
    path = bessel.evidence_path(x, d, 0.7)
    assert_allclose(path.log_evidence[size - 1], inactive - best.fun, rtol=1e-10)
    assert_allclose(path.alpha[size - 1], np.exp(best.x), rtol=1e-4)


@given(seed=seeds)
def test_the_bound_never_falls(seed):
    x = sparse_data(seed)
    states = [start(x, 2)]
    for _ in range(30):
        states.append(vem.iterate(x, states[-1]))
    assert np.diff([state.bound for state in states]).min() > -1e-9


@given(seed=seeds, power=st.integers(-30, 30), noise=st.sampled_from(vem.NOISE_ESTIMATORS))
def test_results_do_not_depend_on_units_or_column_order(seed, power, noise):
    x, unit = sparse_data(seed), 10.0**power
    order = np.random.default_rng(seed).permutation(x.shape[1])
    plain = vem.select_variables(x, 2, noise=noise)
    changed = vem.select_variables(unit * x[:, order], 2, noise=noise)
    assert changed.iterations == plain.iterations
    assert_array_equal(changed.selected, plain.selected[order])
    assert_array_equal(order[changed.ranking], plain.ranking)
    assert_allclose(changed.alpha * unit, plain.alpha, rtol=1e-6)
    assert_allclose(changed.log_evidence + x.size * np.log(unit), plain.log_evidence, atol=1e-6)


def test_constant_columns_change_nothing_and_come_last():
    x = sparse_data(0)
    plain = vem.select_variables(x, 2)
    padded = vem.select_variables(centre(np.column_stack([np.full((30, 40), 0.1), x])), 2)
    assert_array_equal(padded.selected, np.r_[np.zeros(40, bool), plain.selected])
    assert_array_equal(padded.ranking, np.r_[plain.ranking + 40, np.arange(40)])
    assert_allclose(padded.log_evidence, plain.log_evidence)


@pytest.mark.parametrize("level", [0, 1e-9, 0.05])
def test_a_constant_sample_does_not_decide_the_selection(level):
    x = sparse_data(0)
    selection = vem.select_variables(centre(np.vstack([x, np.full(25, level)])), 2)
    assert np.isfinite(selection.log_evidence).all()
    assert_array_equal(selection.selected, vem.select_variables(x, 2).selected)


def test_all_variables_can_be_selected():
    x = np.random.default_rng(0).normal(size=(40, 2)) @ [[1, 1, 1, 1, 1, 1], [1, -1, 1, -1, 1, -1]]
    x += 0.1 * np.random.default_rng(1).normal(size=x.shape)
    assert vem.select_variables(centre(x), 2).selected.all()


@given(seed=seeds, n=st.integers(8, 60), p=st.integers(7, 60), d=st.integers(1, 6))
def test_pure_noise_gives_a_finite_path_and_a_correction_upwards(seed, n, p, d):
    x = centre(np.random.default_rng(seed).normal(size=(n, p)))
    selection = vem.select_variables(x, d)
    assert np.isfinite(selection.log_evidence).all()
    assert selection.noise_variance > np.linalg.eigvalsh(x.T @ x / n)[:-d].mean()


@pytest.mark.slow
def test_many_variables_do_not_overflow():
    selection = vem.select_variables(sparse_data(0, n=20, p=26_000, relevant=2000, d=3), 3)
    assert np.isfinite(selection.log_evidence).all()
    assert f_score(selection.selected, np.arange(26_000) < 2000) > 0.9


def test_running_out_of_iterations_is_reported(monkeypatch):
    monkeypatch.setattr(vem, "_MAX_ITERATIONS", 3)
    selection = vem.select_variables(sparse_data(0), 2)
    assert (selection.iterations, selection.converged) == (3, False)


def test_the_result_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        vem.select_variables(sparse_data(0), 2).selected[0] = False


@pytest.mark.parametrize(
    ("x", "d", "noise", "message"),
    [
        (sparse_data(0), 0, "median", "n_components must be a whole number"),
        (sparse_data(0), 2, "mean", "noise must be one of"),
        (sparse_data(0, n=5), 4, "median", "rank of the centred data, 4"),
        (np.zeros((5, 4)), 1, "median", "rank of the centred data, 0"),
        (np.full((5, 4), np.nan), 1, "median", "finite numbers"),
        (np.arange(5.0), 1, "median", "samples x features"),
    ],
)
def test_bad_input_is_refused(x, d, noise, message):
    with pytest.raises(InputError, match=message):
        vem.select_variables(x, d, noise=noise)
