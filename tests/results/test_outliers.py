"""`fit.outliers`: its distances against plain refits, its limits, and outliers that try to hide."""

import numpy as np
import pytest
import scipy.stats

import bayes_stpca as bs
from bayes_stpca.results.outliers import Samples, outlier_table
from tests.cases import traces


def white(*shape, seed=100):
    return np.random.default_rng(seed).normal(size=shape)


def samples(values, k=2):
    return Samples(values, np.ones((len(values), 1)), values[:, :k])


def flagged(table):
    return list(table.index[table["flagged"]])


@pytest.mark.parametrize("d", [8, 30])
def test_a_training_sample_has_the_distances_of_a_plain_refit_without_it(d):
    values, variances = traces(d=d).values, np.linspace(1, 2, d)
    table = outlier_table(samples(values), None, lambda rows: rows / variances)
    as_new = outlier_table(samples(values[1:]), samples(values[:1]), lambda rows: rows / variances)

    others, own = values[1:] - values[1:].mean(0), values[0] - values[1:].mean(0)
    t_squared = own[:2] @ np.linalg.solve(np.cov(others[:, :2].T), own[:2]) / (1 + 1 / 11)
    _, sizes, axes = np.linalg.svd(others / np.sqrt(variances))
    along = axes @ (own / np.sqrt(variances))
    variance = np.mean(along[2:] ** 2) / (1 + 1 / 11 + np.sum((along[:2] / sizes[:2]) ** 2))
    limit = 20 / 9 * scipy.stats.f.isf(0.005, 2, 9)
    for found in (table, as_new):
        row = found.loc[0, ["score_distance", "residual_distance", "score_limit"]].astype(float)
        np.testing.assert_allclose(row, np.sqrt([t_squared, variance, limit]), rtol=1e-6)


def test_ordinary_samples_pass_and_noisy_or_far_ones_do_not(exact):
    assert flagged(exact.outliers()) == []
    assert exact.outliers(traces(seed=1, n=1000))["flagged"].sum() <= 20
    noisy = exact.outliers(traces(seed=2, n=20, noise=1.2))
    assert (noisy["residual_distance"] > noisy["residual_limit"]).sum() >= 16
    far = exact.outliers(traces(n=1, strengths=()) + 20 * np.sin(traces()["time"] / 2)).iloc[0]
    assert far["score_distance"] > far["score_limit"]
    assert far["residual_distance"] < far["residual_limit"]


def test_an_outlier_with_a_component_of_its_own_is_flagged_after_loading_too(tmp_path):
    data = traces()
    data[3] += 10 * white(30)
    fit = bs.laplace(bs.StPCA(2), data, draws=100, progress=False)
    assert abs(fit.denoise(data[3]) - data[3]).mean() < 2  # It did take one.
    fit.save(tmp_path / "fit.nc")
    table = bs.load(tmp_path / "fit.nc").outliers()
    assert flagged(table) == ["s3"]
    assert table["residual_distance"]["s3"] > 2 * table["residual_limit"]["s3"]


def test_replicates_of_an_odd_subject_do_not_vouch_for_each_other():
    values, groups = traces(n=36, strengths=(3,)).values, np.arange(36) // 3
    values[:3] += np.append([0, 0], 2 * white(28))
    found = (outlier_table(samples(values), None, np.asarray, g) for g in (None, groups))
    assert [table["flagged"][:3].sum() for table in found] == [0, 3]


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_the_limits_allow_for_samples_that_differ_in_their_noise(spread):
    def draw(count, seed):
        return samples(
            np.exp(spread / 2 * white(count, 1, seed=seed)) * white(count, 50, seed=seed + 50), 0
        )

    tables = [outlier_table(draw(40, seed), draw(500, seed + 20), np.asarray) for seed in range(20)]
    assert 0.002 < np.mean([table["flagged"] for table in tables]) < 0.015


def test_with_a_transformation_and_an_adjusted_batch():
    def batches(seed):
        batch = np.arange(12) // 6
        return np.exp(traces(seed, strengths=()) + 5 * white(2, 30)[batch]).assign_coords(
            batch=("sample", batch)
        )

    model = bs.StPCA(0, transformation="log", adjust=["batch"])
    fit, new = bs.laplace(model, batches(0), draws=20, progress=False), batches(1)
    new["batch"].values[0] = 1
    table = fit.outliers(new)
    assert table["flagged"]["s0"]
    assert table["residual_distance"]["s0"] > 10
    np.testing.assert_allclose(table["residual_distance"][1:], 1, atol=0.5)  # Its sd is 0.13.
