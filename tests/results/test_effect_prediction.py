"""`Fit.predict`."""

import numpy as np
import pytest
import xarray as xr

import bayes_stpca as bs
from tests.planted import fit_to, planted, study


def test_new_samples_are_predicted_without_their_labels(tmp_path):
    new = study(1)
    label = planted().predict(new, "label")
    assert (label["probability"].idxmax("level") == new["label"]).mean() > 0.9
    assert "scores" in label.attrs["views"]
    age = planted().predict(new, "age")
    assert ((age["low"] < new["age"]) & (new["age"] < age["high"])).mean() > 0.75
    assert (age["mean"] - new["age"]).std() < 0.75 * new["age"].std()

    planted().save(tmp_path / "fit.nc")
    bare = bs.load(tmp_path / "fit.nc").predict(new.values[0], "label")
    np.testing.assert_allclose(bare["probability"], label["probability"][:1])
    label.to_netcdf(tmp_path / "prediction.nc")
    assert xr.load_dataset(tmp_path / "prediction.nc").attrs["views"] == label.attrs["views"]


@pytest.mark.slow
def test_a_peak_that_no_component_holds_is_used():
    def with_spike(seed):
        data = study(seed, size=0)
        data[::3, 20] += 0.6
        return data

    new = with_spike(1)
    probability = fit_to(with_spike(0)).predict(new, "label")["probability"]
    assert (probability.idxmax("level") == new["label"]).mean() > 0.9


def test_rounding_leaves_no_probability_above_one():
    assert planted().predict(study(2, size=9.0), "label")["probability"].max() <= 1


def test_only_an_effect_is_predicted():
    with pytest.raises(bs.InputError, match="its effects are 'label', 'age'"):
        planted().predict(study(), "sex")


@pytest.mark.slow
def test_a_fit_that_adjusts_for_its_subjects_predicts_new_ones():
    data = study().assign_coords(group=("sample", np.arange(36) // 3))
    fit = fit_to(data, bs.StPCA(2, effects=["label"], adjust=["group"]))
    new = study(1)
    assert (fit.predict(new, "label")["probability"].idxmax("level") == new["label"]).mean() > 0.9
