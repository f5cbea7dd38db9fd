import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused

X = np.random.default_rng(0).normal(size=(4, 9))
NM = 400 + 2.0 * np.arange(9)
LOCATIONS = [*range(1100, 1110, 2), *range(1400, 1410, 2)]
CLASSES = 6 * ["control"] + 6 * ["case"]


@pytest.fixture
def saved(tmp_path):
    def save(**variables):
        savemat(tmp_path / "x.mat", variables, do_compression=True)
        return tmp_path / "x.mat"

    return save


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("struct.mat", {}),
        ("struct.mat", {"variable": "study"}),
        ("struct.mat", {"variable": "study.X", "label": "study.labels", "axes": "wavelength"}),
        ("dataset_object.mat", {}),
        ("dataset_object.mat", {"variable": "nir"}),
        ("axis_vector.mat", {"label": "classes"}),
    ],
)
def test_a_study_is_found_with_its_axis_and_classes(shared, name, options):
    data = read(shared / "failing/studies" / name, **options)
    assert data.shape == (12, 10)
    assert_allclose(data[0, 0], 4.7441, atol=1e-4)
    assert_array_equal(data["wavelength"], LOCATIONS)
    assert_array_equal(data["label"], CLASSES)
    if name == "dataset_object.mat":
        assert_array_equal(data["sample"], [f"s{number:02}" for number in range(1, 13)])


def test_what_a_dataset_object_excludes_is_left_out_and_noted(shared, saved):
    path = shared / "failing/studies/dataset_object.mat"
    nir = loadmat(path)["nir"]
    nir[0, 0]["include"][0, 0] = np.array([[2.0, 3, 12]])
    nir[0, 0]["include"][1, 0] = np.array([[1.0, 2, 3, 9]])
    data = read(saved(nir=nir))
    assert data.equals(read(path)[[1, 2, 11], [0, 1, 2, 8]])
    assert "includes (3, 4)" in data.attrs["left_out"]


def test_an_array_of_structs_has_a_sample_in_each(saved):
    fields = [("spectrum", "O"), ("nm", "O"), ("label", "O"), ("age", "O")]
    runs = [(row, NM, "ab"[number % 2], 30.5 + number) for number, row in enumerate(X)]
    data = read(saved(runs=np.array(runs, dtype=fields)))
    assert_array_equal(data, X)
    assert_array_equal(data["nm"], NM)
    assert_array_equal(data["label"], list("abab"))
    assert_array_equal(data["age"], [30.5, 31.5, 32.5, 33.5])


def test_a_struct_is_chosen_by_name_and_keeps_its_own_labels(saved):
    path = saved(old={"X": X, "labels": list("aabb")}, new={"X": -X, "labels": list("abab")})
    assert_refused(path, "old.X, new.X", "--variable")
    data = read(path, variable="new.X")
    assert_array_equal(data, -X)
    assert_array_equal(data["label"], list("abab"))


def test_axes_of_one_point_are_kept(shared, saved):
    assert read(shared / "failing/formats/one_sample.mat").shape == (1, 5, 3)
    data = read(shared / "failing/formats/singleton_axis.mat")
    assert dict(data.sizes) == {"sample": 4, "sensor": 1, "time": 3}
    assert_array_equal(read(saved(X=X[:1], nm=NM))["nm"], NM)
    assert_array_equal(read(saved(X=X[:, None], nm=NM), axes="nm"), X)


def test_an_object_that_scipy_cannot_read_costs_only_itself(shared):
    path = shared / "failing/formats/string_labels.mat"
    data = read(path)
    assert data.shape == (4, 3)
    assert "string 'labels'" in data.attrs["left_out"]
    assert_refused(path, "string 'labels'", "cellstr", label="labels")


def test_an_axis_in_doubt_is_refused_and_can_be_named(saved):
    path = saved(X=X, wavelength=NM, wavenumber=1e7 / NM)
    assert_refused(path, "wavelength, wavenumber", "--axes")
    assert_array_equal(read(path, axes="wavelength")["wavelength"], NM)
    path = saved(X=X.T, wavelength=NM)
    assert_refused(path, "--transpose")
    assert_array_equal(read(path, transpose=True)["wavelength"], NM)
    assert read(saved(X=X, mean_spectrum=X.mean(axis=0))).dims == ("sample", "feature")
