import numpy as np
import xarray as xr
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d

from bayes_stpca.data.features import Features, labelled
from bayes_stpca.prediction.filters import Filters, SomeWindows


def filters_of(data, locations=None):
    return Filters(Features.of(labelled(data, locations)).sites)


def test_a_slope_is_the_derivative_of_a_gaussian():
    x = np.random.default_rng(0).normal(size=(3, 40))
    plain = gaussian_filter1d(x, 2, order=1, truncate=3)
    assert_allclose(filters_of(x).slopes[2](x)[:, 6:-6], plain[:, 6:-6], rtol=0.02)


def test_a_plane_has_its_slopes_at_edges_and_masks_and_in_every_level():
    rows, columns = np.indices((7, 9))
    image = np.array([[2 * rows - columns, 2 * rows - columns + 100]], dtype=float)
    image[:, :, 3, 4] = np.nan
    data = xr.DataArray(image, {"side": ["a", "b"]}, ("sample", "side", "row", "column"))
    slopes = filters_of(data).slopes[2](image[~np.isnan(image)][None]).reshape(2, -1)
    assert_allclose(slopes[0], 2)
    assert_allclose(slopes[1], -1)


def test_scattered_points_lose_their_local_level():
    points = np.random.default_rng(0).uniform(size=(50, 2))
    x = np.full((1, 50), 7.0)
    slopes = filters_of(x, points).slopes[2]
    assert_allclose(slopes(x), 0, atol=1e-12)
    x[0, 20] += 1
    assert slopes(x).argmax() == 20


def test_some_windows_are_those_of_them_all():
    x = np.random.default_rng(0).normal(size=(3, 40))
    windows = filters_of(x).windows
    positions = np.array([0, 39, 40, 95, len(windows) - 1])
    assert_allclose(SomeWindows(windows, positions)(x), windows.means(x)[:, positions])
