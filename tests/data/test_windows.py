"""The windows against dense Gaussian weights, in every geometry."""

import numpy as np
import pytest
import scipy.special
import xarray as xr

from bayes_stpca.data.features import Features, labelled
from bayes_stpca.data.windows import REACH, Windows, surround_width

RNG = np.random.default_rng(0)


def masked_image(kept):
    values = np.where(RNG.random((2, 14, 9)) < kept, np.ones((3, 1, 1, 1)), np.nan)
    return xr.DataArray(values, {"side": ["+", "-"]}, ("sample", "side", "x", "y"))


GEOMETRIES = {
    "trace": labelled(np.ones((3, 50))),
    "falling with a gap": xr.DataArray(
        np.ones((3, 30)), {"ppm": np.r_[60:45:-1, 15:0:-1]}, ("sample", "ppm")
    ),
    "image": labelled(np.ones((3, 12, 7))),
    "masked": masked_image(0.7),
    "nearly all masked": masked_image(0.12),
    "scattered": labelled(np.ones((3, 60)), RNG.normal(size=(60, 2))),
}


def dense_means(windows, widths, values, is_round):
    offsets = np.abs(windows.steps - windows.steps[windows.centre][:, None])
    distances = offsets / widths[:, None].clip(1e-9)
    reach = np.linalg.norm(distances, axis=-1) if is_round else distances.max(-1)
    is_inside = (reach <= REACH) & (windows.category == windows.category[windows.centre, None])
    weights = np.exp(-np.sum(distances**2, axis=-1) / 2) * is_inside
    return values @ weights.T / weights.sum(1)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_windows_and_surrounds_are_gaussian_means_within_a_category(name):
    sites = Features.of(labelled(GEOMETRIES[name])).sites
    windows = Windows.of(sites)
    values = np.random.default_rng(1).normal(size=(4, len(sites)))
    is_round = name in ("scattered", "nearly all masked")

    means = windows.means(values)
    np.testing.assert_allclose(means, dense_means(windows, windows.width, values, is_round))
    np.testing.assert_allclose(means[:, : len(sites)], values)
    wider = dense_means(windows, surround_width(windows.width), values, is_round)
    np.testing.assert_allclose(np.hstack(list(windows.surrounds(values))), wider)
    assert scipy.special.logsumexp(windows.log_prior) == pytest.approx(0)


def test_a_trace_has_doubling_widths_with_centres_a_width_apart():
    windows = Windows.of(Features.of(labelled(np.ones((3, 96)))).sites)
    widths, counts = np.unique(windows.width, return_counts=True)
    assert widths.tolist() == [0, 1, 2, 4, 8, 16, 32]
    assert counts.tolist() == [96, 96, 48, 24, 12, 6, 3]


def test_a_narrow_window_does_not_bridge_a_gap_in_the_axis():
    windows = Windows.of(Features.of(labelled(GEOMETRIES["falling with a gap"])).sites)
    means = windows.means(1.0 * (np.arange(30) < 15)[None])[0]
    assert set(means[windows.width[:, 0] <= 2].round(12)) == {0, 1}


def test_named_features_get_windows_of_one_feature():
    data = xr.DataArray(np.ones((3, 4)), {"compound": list("abcd")}, ("sample", "compound"))
    values = np.arange(8.0).reshape(2, 4)
    np.testing.assert_array_equal(Windows.of(Features.of(data).sites).means(values), values)
