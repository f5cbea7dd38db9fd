"""The mark of a lost reading is refused, and a true reading is not."""

import numpy as np
import pytest

import bayes_stpca as bs
from tests.cases import INPUTS, traces


def with_cells(value, samples=(3,), features=(7,), gain=1.0):
    data = gain * traces()
    data.values[samples, features] = value
    return data


def test_the_refusal_names_the_cell_and_both_ways_on():
    path = INPUTS / "sentinel_cell.csv"
    with pytest.raises(bs.InputError, match="The value -9999 of sample s3 at feature 7 ") as caught:
        bs.nuts(bs.StPCA(2), bs.read(path))
    assert "missing=[-9999]" in str(caught.value)
    assert "drop the sample" in str(caught.value)
    assert bs.StPCA(2).observe(bs.read(path, missing=[-9999])).is_missing.sum() == 1
    assert not bs.StPCA(2).observe(bs.read(path).drop_sel(sample="s3")).has_gaps


@pytest.mark.parametrize("code", [-999, 9999, -32768, 65535, np.float32(-999.9), 9.9e37])
@pytest.mark.parametrize("options", [{}, {"transformation": "asinh"}, {"robust": True}])
def test_known_codes_are_refused_by_every_model(code, options):
    with pytest.raises(bs.InputError, match=r"sample s1 at time .*, in 3 cells in all"):
        bs.StPCA(2, **options).observe(with_cells(code, (1, 4, 7), (3, 3, 20)))


def test_a_code_is_refused_though_other_features_vary_far_more():
    data = with_cells(-999)
    data.values[:, 20:] = 1e5 + 1e4 * data.values[:, 20:]
    with pytest.raises(bs.InputError, match="The value -999 of sample s3"):
        bs.StPCA(2).observe(data)


def test_an_unknown_code_is_refused_unless_the_data_are_transformed():
    data = with_cells(-8888)
    with pytest.raises(bs.InputError, match=r"missing=\[-8888\].*transformation='asinh'"):
        bs.StPCA(2).observe(data)
    assert bs.StPCA(2, transformation="asinh").observe(data).observed[3, 7] < 0


@pytest.mark.parametrize(
    "data",
    [
        with_cells(999, gain=150.0),
        with_cells([200, 900, 1500, 800, 150], (3,) * 5, range(5, 10)),
        np.random.default_rng(0).random((12, 30)) < 0.02,
    ],
    ids=["a code among like readings", "a peak in one sample", "rare ones among zeros"],
)
def test_true_readings_pass(data):
    assert not bs.StPCA(0).observe(data).has_gaps
