"""Data that would give a wrong answer without a word, or the wrong reason for a failure."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.data.preparation import prepare
from bayes_stpca.estimators import BayesianPCA
from tests.cases import INPUTS, traces

QUICK = {"draws": 100, "progress": False}
PPCA = bs.StPCA(2, bs.kernels.Independent())


def frame(order):
    data = traces()[:, order]
    return pd.DataFrame(data.values, columns=data["time"].values.round(4).astype(str))


FRAMES = {
    "falling": lambda: pd.read_csv(INPUTS / "falling_axis.csv"),
    "shuffled": lambda: frame(np.random.default_rng(0).permutation(30)),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_bare_row_has_the_order_of_the_frames_columns(name, tmp_path):
    table = FRAMES[name]()
    fit = bs.laplace(bs.StPCA(2), table, **QUICK)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bs.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(each.transform(table.values[:1]), fit.transform(table.iloc[:1]))

    data = fit.idata["observed_data"]["X"]  # It is sorted, so a fit to it takes sorted rows.
    again = bs.laplace(bs.StPCA(2), data, **QUICK)
    np.testing.assert_allclose(again.transform(data.values[:1]), fit.transform(table.iloc[:1]))


@pytest.mark.parametrize("name", FRAMES)
def test_locations_go_with_the_frames_columns(name):
    table = FRAMES[name]()
    options = {"locations": table.columns.astype(float), **QUICK}
    fit, bare = (bs.laplace(bs.StPCA(2), data, **options) for data in (table, table.values))
    xr.testing.assert_allclose(fit.mode, bare.mode)
    found = fit.transform(table, locations=options["locations"])
    np.testing.assert_allclose(found, bare.transform(table.values))


@pytest.mark.parametrize("file", ["gap_in_axis.csv", "falling_axis.csv"])
def test_the_transformer_takes_headers_as_locations(file):
    table = pd.read_csv(INPUTS / file)
    pca, fit = BayesianPCA(2, draws=100).fit(table), bs.laplace(bs.StPCA(2), table, **QUICK)
    assert pca.fit_.kernel.length == pytest.approx(fit.kernel.length, rel=1e-3)
    np.testing.assert_allclose(pca.mean_, table.mean())
    np.testing.assert_allclose(pca.transform(table), fit.transform(table), atol=0.1)


def test_the_transformer_keeps_positions_for_text_headers():
    table = pd.DataFrame(traces().values, columns=[f"{'abc'[i % 3]}_{i}x" for i in range(30)])
    fits = [BayesianPCA(2, draws=20).fit(data).fit_ for data in (table, table.values)]
    assert fits[0].kernel == fits[1].kernel


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("one_large_feature.csv", "The feature at feature 4 has"),
        ("overflow_cell.csv", r"The value 9\.9e\+37 of sample s3 at feature 7 "),
    ],
)
def test_what_drowns_the_data_is_named(file, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.nuts(bs.StPCA(2), bs.read(INPUTS / file))


def test_the_remedy_for_a_large_feature_works():
    model = bs.StPCA(2, bs.kernels.Independent(), scale="feature")
    assert "drowns" not in str(
        bs.laplace(model, bs.read(INPUTS / "one_large_feature.csv"), **QUICK)
    )


def test_cells_that_hold_most_of_the_variation_are_named_before_and_after_the_fit():
    data = traces()
    data.values[[1, 4, 4, 7], [3, 3, 20, 11]] = [-700, -800, -850, -900]
    with pytest.warns(UserWarning, match="-900 of sample .* the 4 cells like it"):
        assert "-900" in str(bs.laplace(bs.StPCA(0), data, **QUICK))


@pytest.mark.filterwarnings("error::UserWarning")
def test_tall_peaks_on_a_quiet_baseline_are_no_anomaly():
    rng, place = np.random.default_rng(0), np.arange(30)
    peaks = np.exp(-0.5 * (place - np.array([[8], [20]])) ** 2)
    values = 1e4 * rng.lognormal(size=(12, 2)) @ peaks + rng.normal(size=(12, 30))
    assert "Note: The" not in str(bs.laplace(bs.StPCA(0), values, **QUICK))


def test_repeats_that_the_folds_part_are_noted():
    path, options = INPUTS / "subject_repeats.csv", {"folds": 2, "method": "laplace", **QUICK}
    by_subject = bs.read(path)  # A column of that name is the group unasked.
    jars = ("sample", by_subject["subject"].values)
    by_jar = by_subject.drop_vars(["subject", "group"]).assign_coords(jar=jars)
    parted, whole = (
        str(bs.compare_models([bs.StPCA(0)], data, **options)) for data in (by_jar, by_subject)
    )
    assert "of the 10 values of jar" in parted
    assert 'group="jar"' in parted
    assert "group=" not in whole
    assert "group=" not in str(bs.compare_models([bs.StPCA(0)], traces(), **options))


@pytest.mark.parametrize("dim", ["time", "length", "1/K0"])
def test_prepared_fits_take_raw_samples_and_refuse_short_ones(dim):
    raw = traces()
    binned = prepare(raw.rename(time=dim), bin=2)
    fit = bs.laplace(PPCA, binned, **QUICK)
    for new in (raw.rename(time=dim), raw.values, binned[:, ::-1]):
        np.testing.assert_allclose(fit.transform(new), fit.transform(binned))
    with pytest.raises(bs.InputError, match=r"14 points.*15 points"):
        fit.transform(binned[0, :-1])
