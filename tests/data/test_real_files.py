"""Instruments' own files, against check values that were computed without this package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused


@pytest.fixture
def raw(shared):
    return shared / "data" / "raw"


def sums(data):
    return data.sum(data.dims[1:])


def test_ionvision(raw):
    data = read(raw / "ionvision")
    assert data.dims == ("sample", "polarity", "separation_voltage", "compensation_voltage")
    assert data.shape == (2, 2, 60, 180)
    cell = data.sel(polarity="positive")[:, 30, 100]
    assert_array_equal(cell, [1.201, -0.422])
    assert_allclose([cell[dim] for dim in data.dims[2:]], [606.7797, 5.0559], rtol=0, atol=5e-5)
    assert_allclose(sums(data.sel(polarity="positive")), [97198.745, 115592.852], rtol=1e-12)
    assert_allclose(sums(data.sel(polarity="negative")), [-149223.006, -157920.569], rtol=1e-12)


def test_wine(raw):
    data = read(raw / "enose_wine", columns="3-8")
    assert data.sizes == {"sample": 4, "sensor": 6, "time": 3330}
    assert data["sample"].values[2] == "HQ_Wine05-B01_R01"
    assert_array_equal(data[:, 0, 0], [151.4486, 141.7848, 351.0853, 88.2133])
    assert_allclose(sums(data), [880089.7455, 861057.7194, 890230.2820, 442333.3319], rtol=1e-12)


def test_wine_in_bins(raw):
    data = read(raw / "enose_wine", columns="3-8", bin=10)
    assert data.shape == (4, 6, 333)
    first = np.loadtxt(raw / "enose_wine" / "AQ_Wine01-B01_R01.txt")[:, 2:]
    assert_allclose(data[0], first.reshape(333, 10, 6).mean(axis=1).T, rtol=1e-12)


def test_wine_needs_its_nan_columns_left_out(raw):
    fragments = "HQ_Wine05-B01_R01.txt", "NaN", "column 1, column 2:", "--columns"
    assert_refused(raw / "enose_wine", *fragments)


@pytest.mark.parametrize(
    ("name", "rows", "first", "total"),
    [
        ("allspice.31403b058a64.csv", 562, 216, 1146786),
        ("allspice.4dda19069069.csv", 547, 207, 1019797),
        ("apple.31a9872a75df.csv", 608, 40, 577796),
        ("apple.53398c87211d.csv", 618, 41, 618572),
    ],
)
def test_smellnet(raw, name, rows, first, total):
    data = read([raw / "smellnet" / name])
    assert data.shape == (1, 12, rows)
    assert data.sel(sensor="NO2")[0, 0] == first
    assert data[:, :6].sum() == total


def test_smellnet_stacks_once_cropped(raw):
    assert_refused(raw / "smellnet", "from 0 to 546", "from 0 to 561", "--crop")
    data = read(raw / "smellnet", crop={"time": (0, 511)})
    assert data.shape == (4, 12, 512)
    assert_array_equal(data.sel(sensor="NO2", time=0), [216, 207, 40, 41])


def test_gcims(raw):
    data = read(raw / "gcims_mea" / "small.mea")[0]
    assert data.sizes == {"retention_time": 530, "drift_time": 1670}
    assert_array_equal(data[0, :3], [216, 252, 280])
    assert data.sum() == 114706563
    assert data[146, 1162] == data.max() == 4826
    assert_allclose([data["retention_time"][1], data["drift_time"][1]], [0.39, 1 / 150])


def test_mccims(raw):
    data = read(raw / "mccims")
    assert data.sizes == {"sample": 2, "inverse_mobility": 2499, "retention_time": 300}
    assert_array_equal(sums(data), [-16837932, -17618721])
    assert_array_equal(data.min(data.dims[1:]), [-564, -575])
    assert_array_equal(data["inverse_mobility"][[0, -1]], [-0.00409, 1.43352])
    assert data["retention_time"][-1] == 148.653
    assert read(raw / "mccims" / "BD18_1408280834_ims.csv")["retention_time"][-1] == 148.605


@pytest.mark.parametrize(
    ("name", "sizes", "classes", "groups"),
    [
        ("enose_wine", {"sample": 235, "sensor": 6, "time": 333}, 3, 22),
        ("enose_smellnet", {"sample": 300, "sensor": 6, "time": 512}, 50, 300),
        (
            "dms_ionvision",
            {"sample": 7, "polarity": 2, "separation_voltage": 60, "compensation_voltage": 180},
            3,
            5,
        ),
        ("nmr_urine_diabetes", {"sample": 50, "ppm": 4250}, 2, 50),
    ],
)
def test_array_sets(shared, name, sizes, classes, groups):
    path = shared / "data" / f"{name}.npz"
    data = read(path)
    assert data.sizes == sizes
    assert (len(set(data["label"].values)), len(set(data["group"].values))) == (classes, groups)
    with np.load(path) as stored:
        assert_array_equal(data, stored["X"])
        assert_array_equal(data["label"], stored["labels"])
        for dim in data.dims[1:]:
            assert_array_equal(data[dim], stored[dim])
