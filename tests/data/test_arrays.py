import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy.io import savemat

from bayes_stpca.data.read import read
from tests.data.arrays import ARRAYS, EXPECTED, LABELS, WRITERS, X
from tests.data.helpers import assert_refused


@pytest.mark.parametrize("name", ["x.npz", "x.mat", "x.nc"])
def test_labelled_arrays(tmp_path, name):
    WRITERS[name](tmp_path / name)
    xr.testing.assert_equal(read(tmp_path / name).transpose(*EXPECTED.dims), EXPECTED)


def test_a_bare_array_gets_index_coordinates(tmp_path):
    np.save(tmp_path / "x.npy", np.moveaxis(X, 0, -1))
    data = read(tmp_path / "x.npy", transpose=True, axes="sensor,time")
    assert_array_equal(data, X)
    assert_array_equal(data["time"], [0, 1, 2, 3])


def test_options_name_the_variables(tmp_path):
    path = tmp_path / "x.mat"
    savemat(path, {"raw": X[:, 0], "clean": X[:, 1], "ppm": [9, 7, 5, 3], "y": [1.0, 2.0]})
    assert_refused(path, "raw, clean", "--variable")
    assert_refused(path, "'ppm' has length 4 for 2 samples", variable="raw", label="ppm")
    data = read(path, variable="clean", axes="ppm", label="y")
    assert_array_equal(data, X[:, 1, ::-1])
    assert_array_equal(data["label"], ["1", "2"])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert_refused(path, name, "truncated")


def test_pickled_objects_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", X=X, labels=np.array(LABELS, dtype=object))
    assert_refused(tmp_path / "x.npz", "x.npz", "pickled")


def test_a_stray_nan_is_named(tmp_path):
    np.savez(tmp_path / "x.npz", **ARRAYS | {"X": np.where(X == 17, np.nan, X)})
    assert_refused(tmp_path / "x.npz", "x.npz, sample 1, sensor bb, time 0.5", "drop the sample")


@pytest.mark.parametrize("save", [lambda path, arrays: np.savez(path, **arrays), savemat])
def test_further_arrays_by_sample_ride_along(tmp_path, save):
    path = tmp_path / ("x.mat" if save is savemat else "x.npz")
    save(path, ARRAYS | {"age": [35.5, 41], "site": ["north", "east"], "gains": [1, 2, 3]})
    data = read(path)
    assert set(data.coords) == {*EXPECTED.coords, "age", "site"}
    assert_array_equal(data["age"], [35.5, 41])
    assert_array_equal(data["site"], ["north", "east"])
    assert "units" not in data["time"].attrs
