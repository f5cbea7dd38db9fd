"""SpStPCA and gsPPCA through the public functions."""

import json

import numpy as np
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.studies.recipes import f_score
from tests.cases import traces

FIXED = kernels.Matern(signal_variance=2.0, length=1.0, nugget=0.1)


def blocks(count, strength=2.0):
    """Equally strong components on disjoint blocks of six features."""
    data, rng = traces(strengths=()), np.random.default_rng(1)
    scores = np.linalg.qr((raw := rng.normal(size=(12, count))) - raw.mean(0))[0] * np.sqrt(11)
    loadings = strength * (np.arange(30) // 6 == 2 * np.arange(count)[:, None])
    return data + scores @ loadings, loadings


@pytest.mark.slow
def test_without_the_l1_term_spstpca_is_stpca():
    fits = [
        bs.nuts(m, traces(), progress=False)
        for m in (bs.SpStPCA(2, FIXED, l1_scale=1e9), bs.StPCA(2, FIXED))
    ]
    sparse, dense = (
        fit.summary().loc[["noise_variance", "component_variance[0]", "component_variance[1]"]]
        for fit in fits
    )
    assert (abs(sparse["mean"] - dense["mean"]) < 0.12 * dense["sd"]).all()
    np.testing.assert_allclose(sparse["sd"], dense["sd"], rtol=0.15)
    first, second = (bs.evidence(fit, progress=False).log_evidence for fit in fits)
    assert first == pytest.approx(second, abs=0.15)


@pytest.mark.slow
def test_equally_strong_sparse_components_do_not_cancel():
    data, loadings = blocks(2)
    fit = bs.nuts(bs.SpStPCA(2, FIXED, l1_scale=0.5), data, progress=False)
    assert fit.reliable, fit.problems
    summary = fit.idata["feature_summary"]
    mean = summary["loadings_mean"].values
    cosines = (
        loadings @ mean / np.outer(np.linalg.norm(loadings, axis=1), np.linalg.norm(mean, axis=0))
    )
    assert np.all(cosines.max(1) > 0.95)
    assert np.all(summary["sign_probability"].values.max(1)[loadings.any(0)] > 0.99)
    assert (fit.mode["loadings"] == 0).any()
    assert fit.idata["posterior"]["explained_variance"].sum("component").max() < 1


def test_spstpca_takes_its_shape_from_stpca():
    fit = bs.laplace(bs.SpStPCA(2), traces(), progress=False)
    dense = bs.laplace(bs.StPCA(2), traces(), progress=False)
    assert fit.model.kernel.length == pytest.approx(dense.kernel.length, rel=0.1)
    assert set(fit.idata["posterior"]) >= {"signal_variance", "l1_scale", "loadings"}
    assert "length" not in fit.idata["posterior"]


def test_the_map_and_its_path_match_the_reference(shared):
    stem = shared / "reference" / "spstpca_grid1d_se"
    case = json.loads(stem.with_suffix(".json").read_text())
    data, locations = (
        np.loadtxt(f"{stem}_{part}.csv", delimiter=",") for part in ("X", "locations")
    )
    given = case["inputs"]["hyperparameters"]
    kernel = kernels.SquaredExponential(
        signal_variance=given["signal_variance"],
        length=given["length_scale"],
        nugget=given["nugget"],
    )
    options = {"center": False, "noise_variance": "jeffreys"}
    centred, scales, zeros = data - data.mean(0), [1, 0.5, 0.15, 0.06], [10, 13, 32, 48]
    path = bs.sparsity_path(
        bs.SpStPCA(3, kernel, **options), centred, locations=locations, l1_scales=scales
    )
    assert list(path["zeros"]) == zeros
    for scale, count in zip(scales, zeros, strict=True):
        model = bs.SpStPCA(3, kernel, l1_scale=scale, **options)
        mode = bs.laplace(model, centred, locations=locations, draws=5, progress=False).mode
        assert (mode["loadings"] == 0).sum() == count


def test_the_default_path_runs_from_dense_to_sparse():
    path = bs.sparsity_path(bs.SpStPCA(2), traces())
    assert path["zeros"][0] < 6
    assert path["zeros"][-1] > 40
    assert path["features_kept"][0] == 30


def test_gsppca_selects_the_features_that_carry_signal():
    # Beside weaker blocks, a feature of noise can earn its place by chance.
    data, loadings = blocks(2, strength=50.0)
    data, support = data.where(data["time"] < 10), loadings.any(0)
    fit = bs.nuts(bs.GsPPCA(2), data, progress=False)
    assert fit.reliable, fit.problems
    for selected in (fit.selected(), fit.selected(fdr=0.01), bs.vem(bs.GsPPCA(2), data).selected):
        np.testing.assert_array_equal(selected, support)
    assert fit.selected(fdr=0.3).sum() == 17  # Twelve certain ones make room for five more.
    assert (fit.mode["loadings"].values[~support][:-1] == 0).all()


@pytest.mark.slow
def test_gsppca_draws_from_rival_modes():
    # One block in the first six samples, and its copy in the others: two modes, equally good.
    data, block = traces(strengths=()), blocks(1)[0].values[:6, :6]
    data[:, :12] = np.kron(np.eye(2), block - block.mean(0))
    data[6:, 12:] = data[:6, 12:].values
    fit = bs.nuts(bs.GsPPCA(1), data, progress=False)
    assert fit.reliable
    assert "2 modes" in str(fit)
    inclusion = fit.idata["feature_summary"]["inclusion_probability"].values
    np.testing.assert_allclose(inclusion[:6], inclusion[6:12], atol=0.05)
    assert inclusion[:12].max() == pytest.approx(0.5, abs=0.05)


def test_scaling_by_feature_is_warned_of():
    with pytest.warns(UserWarning, match="defeats"):
        bs.laplace(bs.GsPPCA(2, scale="feature"), traces(), draws=5, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "least"), [("gaussian", 0.92), ("laplace", 0.70)])
def test_nuts_beats_the_published_f_scores(shared, noise, least):
    sets = np.load(shared / "reference" / "gsppca_fscore_n40.npz")
    fits = (
        bs.nuts(bs.GsPPCA(10), x, chains=2, draws=500, progress=False) for x in sets[f"{noise}_X"]
    )
    scores = [
        f_score(fit.selected().values, truth)
        for fit, truth in zip(fits, sets[f"{noise}_support"], strict=True)
    ]
    print(f"mean F-score: {np.mean(scores):.3f}")
    assert np.mean(scores) >= least


@pytest.mark.slow
@pytest.mark.parametrize("source", ["dense", "sparse", "selecting"])
def test_the_true_model_wins(source):
    like = xr.zeros_like(traces())
    shape = {"length": 1.0, "nugget": 0.1}
    truth = {
        "dense": bs.StPCA(2, FIXED, noise_variance=0.1),
        "sparse": bs.SpStPCA(2, FIXED, l1_scale=0.7, noise_variance=0.1),
        "selecting": bs.GsPPCA(2, loading_variance=2.0, inclusion_rate=0.2, noise_variance=0.1),
    }[source]
    models = {
        "dense": bs.StPCA(2, kernels.Matern(**shape)),
        "sparse": bs.SpStPCA(2, kernels.Matern(**shape)),
        "selecting": bs.GsPPCA(2),
    }
    factors = [
        bs.compare_models(
            models, bs.simulate(truth, like=like, seed=seed), chains=2, progress=False
        ).table.loc[source, "log_bayes_factor"]
        for seed in range(10)
    ]
    print(f"log Bayes factors: {np.round(factors, 1)}")
    assert np.sum(np.array(factors) > -1) >= 8


def test_an_excluded_feature_has_no_sign():
    data = traces(strengths=(), noise=0.3)
    data[:, :10] += np.outer(np.random.default_rng(1).normal(size=12), np.resize([3, -3], 10))
    summary = bs.laplace(bs.GsPPCA(1), data, draws=200, progress=False).idata["feature_summary"]
    certainty = np.abs(summary["sign_probability"].values[:, 0] - 0.5)
    assert certainty[:10].min() > 0.49
    assert certainty[10:].max() < 0.2


def test_spstpca_refuses_the_collapsed_variant():
    model = bs.SpStPCA(2, FIXED, l1_scale=1.0)
    with pytest.raises(bs.InputError, match="variant must be"):
        bs.laplace(model, traces(), variant="collapsed", draws=4, progress=False)
