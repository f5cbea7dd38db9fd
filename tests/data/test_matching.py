"""New samples go on the training data's axes and columns, or get advice that works."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import find_column
from bayes_stpca.data.features import labelled
from bayes_stpca.data.matching import match
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.read import read
from tests.data.helpers import write

AXIS = np.arange(400.0, 420, 2)
SLOPES = np.array([1, 2.5, 1.7, 3.1])


def table(path, axis=AXIS, spelling="{:g}", **columns):
    ids = pd.Index(list("abcd"), name="id")
    frame = pd.DataFrame(np.outer(SLOPES, axis), ids, map(spelling.format, axis))
    return write(path, frame.assign(**columns).to_csv())


def observe(data):
    return Observations.of(labelled(data), center=True, scale=None)


@pytest.mark.parametrize("steps", [{}, {"bin": 2}])
@pytest.mark.parametrize(
    ("axis", "remedy", "reached"),
    [
        (AXIS[:-2], {"missing": True}, 8),
        (np.arange(400.0, 430, 2), {"crop": {"feature": (400, 418)}}, 10),
        (np.arange(399.0, 421, 1.5), {"resample": True}, 10),
        (np.arange(399.0, 415, 1.5), {"resample": True, "missing": True}, 8),
    ],
)
def test_the_advice_on_another_axis_works(tmp_path, steps, axis, remedy, reached):
    training = observe(read(table(tmp_path / "training.csv"), **steps))
    path = table(tmp_path / "new.csv", axis)
    with pytest.raises(InputError) as caught:
        match(read(path), training)
    named = {name for name in ("missing", "crop", "resample") if f"--{name}" in str(caught.value)}
    assert named == set(remedy)
    expected = training.data.values.copy()
    expected[:, reached // steps.get("bin", 1) :] = np.nan
    assert_allclose(match(read(path, **remedy), training), expected)


def test_an_axis_may_have_any_name_but_not_another_unit(tmp_path):
    training = observe(read(table(tmp_path / "training.csv", spelling="{:g} cm-1"), bin=2))

    def spectrum(header):
        rows = "".join(f"{x},{x}\n" for x in AXIS)
        return read([write(tmp_path / "one.csv", f"{header},absorbance\n{rows}")])

    for header in ("x", "Raman shift (1/cm)"):
        assert_allclose(match(spectrum(header), training), training.data[:1])
    for header in ("wavelength (nm)", "nm"):
        with pytest.raises(InputError, match="in nm, but the training data in cm-1"):
            match(spectrum(header), training)


def test_columns_are_named_and_spelled_as_in_training(tmp_path):
    columns = {"Glucose": [52, 64.5, 54, 65], "batch": ["01", "01", "Late", "Late"]}
    training = observe(read(table(tmp_path / "training.csv", **columns), label="glucose"))
    path = table(tmp_path / "new.csv", GLUCOSE=[50, 50, 60, 60], batch=["1", "LATE", "x", "1.0"])
    new = match(read(path), training)
    assert_array_equal(new["label"], [50, 50, 60, 60])
    assert_array_equal(new["batch"], ["01", "Late", "x", "01"])


def test_numbers_do_not_pass_for_the_dates_of_training(tmp_path):
    training = observe(read(table(tmp_path / "training.csv", date="2026-01-05")))
    new = match(read(table(tmp_path / "new.csv", date=46027)), training)
    with pytest.raises(InputError, match="held dates in training"):
        find_column(new, "date")


def test_an_empty_label_among_named_features_is_no_feature(tmp_path):
    training = table(
        tmp_path / "training.csv", spelling="{:g}th", state=list("xxyy"), axis=AXIS[:3]
    )
    new = table(tmp_path / "new.csv", spelling="{:g}th", state="", axis=AXIS[:3])
    assert match(read(new), observe(read(training, label="state"))).shape == (4, 3)


@pytest.mark.parametrize(
    "headers",
    [["1...2", "2...3", "3...4", "4...5"], [f"{s}_{t}" for t in range(4) for s in ("CO", "NO")]],
)
def test_headers_that_training_kept_as_names_still_match(tmp_path, headers):
    values = np.random.default_rng(0).normal(size=(4, len(headers)))
    training = xr.DataArray(values, {"feature": headers}, ("sample", "feature"))
    frame = pd.DataFrame(values, columns=headers)
    new = read(write(tmp_path / "new.csv", frame.to_csv(index=False)))
    assert_allclose(match(new, observe(training)), values)
    assert_allclose(match(frame, observe(new)), new)


def test_dates_match_training_that_kept_them_as_text_or_digits(tmp_path):
    new = read(table(tmp_path / "new.csv", date="5 Jan 2026", day="2026-01-05"))
    training = observe(new.drop_vars(["date", "day"])).data
    training = training.assign_coords(
        date=("sample", ["2026-01-05"] * 4), day=("sample", [20260105.0] * 4)
    )
    new = match(new, Observations.of(training, center=True, scale=None))
    assert_array_equal(new["date"], training["date"])
    assert_array_equal(find_column(new, "day"), training["day"])


def test_one_sample_keeps_its_censored_cells(tmp_path):
    training = observe(read(table(tmp_path / "training.csv")))
    new = read(tmp_path / "training.csv", limits=(403, None))[0].drop_attrs()
    assert_array_equal(match(new, training)["censored"], [[-1, -1] + [0] * 8])
