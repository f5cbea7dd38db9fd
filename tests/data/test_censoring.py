import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import censored_sides, with_sides
from bayes_stpca.data.preparation import (
    apply_preparation,
    prepare,
    record_limits,
    record_resampling,
)
from bayes_stpca.data.read import read
from bayes_stpca.data.record import Record

RAW = xr.DataArray(
    [[2, 3, 0.1, 1, 4, 5, 9, 12], [3, 2, 4, 5, 6, 4, 5, 7], [2, 4, 3, np.nan, 5, 7, 8, 6]],
    {"sample": ["a", "b", "c"], "x": np.arange(8.0)},
)
LIMITS = (1, 9)


def test_a_cell_at_or_beyond_a_limit_holds_it_and_is_marked():
    data = prepare(RAW, limits=LIMITS)
    assert_array_equal(data, RAW.clip(*LIMITS))
    assert_array_equal(data["censored"], [[0, 0, -1, -1, 0, 0, 1, 1], [0] * 8, [0] * 8])
    assert data["censored"].dtype == np.int8
    assert Record.parse(data.attrs["preparation"]).steps() == [
        "censored at or below 1 and at or above 9"
    ]


def test_the_coordinate_is_there_only_if_a_cell_is_censored():
    assert "censored" not in prepare(RAW, limits=(0, None)).coords
    assert "censored" not in prepare(RAW, limits=LIMITS, crop={"x": (4, 5)}).coords


def test_a_cell_that_was_read_as_censored_keeps_its_own_limit():
    data = prepare(with_sides(RAW, -(RAW.values == 0.1).astype(int)), limits=LIMITS)
    assert_array_equal(data[0, 2:4], [0.1, 1])


def test_new_samples_get_the_limits_also_if_no_training_cell_met_them():
    record = prepare(prepare(RAW[1:], limits=LIMITS), crop={"x": (1, None)}).attrs["preparation"]
    for new in (RAW[:1], RAW[:1].transpose(), prepare(RAW[:1], limits=LIMITS)):
        assert_array_equal(apply_preparation(record, new)["censored"], [[0, -1, -1, 0, 0, 1, 1]])


def test_a_limit_that_the_file_marks_at_some_features_leaves_the_others_readings(tmp_path):
    path = tmp_path / "table.csv"
    rows = [f"s{i},{'<LOD' if i < 4 else 2 + i},0.{i + 1},0.{i + 2},0.{i + 3}" for i in range(8)]
    path.write_text("\n".join(["id,1,2,3,4", *rows]))
    data = read(path, limits=(1.3, None))
    assert data["censored"].sum("sample").values.tolist() == [-4, 0, 0, 0]
    assert_array_equal(
        apply_preparation(data.attrs["preparation"], data[4:].drop_attrs()), data[4:]
    )

    # A reading under the limit at the marked feature shows that the file marks only some.
    path.write_text("\n".join(["id,1,2,3,4", *rows, "s8,0.9,2,2,2"]))
    assert read(path, limits=(1.3, None))["censored"].sum("sample").values.tolist() == [
        -5,
        *[-8] * 3,
    ]


def test_limits_of_prepared_values_are_applied_after_the_steps():
    data = record_limits(prepare(RAW, bin=2), xr.DataArray(np.nan), xr.DataArray(7.0))
    assert_array_equal(data["censored"][:, -1], [1, 0, 1])
    xr.testing.assert_identical(apply_preparation(data.attrs["preparation"], RAW), data)


def test_a_limit_moves_with_the_baseline_and_a_wholly_censored_bin_stays_censored():
    data = prepare(RAW, limits=LIMITS, baseline={"x": (0, 1)}, bin=2)
    assert_array_equal(data[0], [0, -1.5, 2, 6.5])
    assert_array_equal(data["censored"], [[0, -1, 0, 1], [0] * 4, [0] * 4])


@settings(max_examples=8)
@given(seed=st.integers(0, 100), size=st.integers(2, 4))
def test_a_bin_that_is_censored_in_part_is_a_true_bound(seed, size):
    raw = xr.DataArray(np.random.default_rng(seed).normal(size=(6, 12, 12)), dims=("sample", *"xy"))
    data = prepare(raw, limits=(-2, 1.5), bin=size)
    sides = censored_sides(data)
    excess = prepare(raw, bin=size).values - data.values
    is_known = ~np.isnan(excess)
    assert_array_equal(np.sign(excess.round(12))[is_known], sides[is_known])
    blocks = raw.coarsen(x=size, y=size)
    assert_array_equal(~is_known, (blocks.min() <= -2) & (blocks.max() >= 1.5))


def test_a_feature_whose_spread_a_limit_hides_is_not_quiet():
    raw = RAW[:2, :3].copy(data=[[0, 0, 2], [1.01, 0.5, 5]])
    data = prepare(raw, limits=LIMITS, min_sd=0.1)
    assert_array_equal(data.isnull().all("sample"), [False, True, False])
    assert_array_equal(data["censored"], [[-1, 0, 0], [0, 0, 0]])


@given(method=st.sampled_from(["pqn", "msc"]), seed=st.integers(0, 100))
def test_normalising_finds_the_dilution_and_keeps_every_bound_true(method, seed):
    generator = np.random.default_rng(seed)
    shape = generator.permutation(np.geomspace(0.3, 30, 40))
    raw = xr.DataArray(generator.uniform(0.5, 2, (6, 1)) * shape, dims=("sample", "x"))
    data = prepare(raw, limits=(1, 20), normalise=method)
    sides = censored_sides(data)
    ratios = data.values / shape
    scale = ratios[sides == 0][0]
    assert_allclose(ratios[sides == 0], scale)
    assert (ratios[sides == -1] >= scale).all() and (ratios[sides == 1] <= scale).all()
    assert set(sides.flat) == {-1, 0, 1}


@pytest.mark.parametrize(
    ("step", "cause", "remedy"),
    [
        ({"baseline": {"x": (0, 2)}}, "x 2.0 is censored.*baseline", {"baseline": {"x": (0, 1)}}),
        ({"align": {"x": 1}}, "x 2.0 is censored.*--align.*--exclude", None),
        ({"derivative": {"x": 1}}, "x 2.0 is censored.*--derivative.*--exclude", None),
        ({"normalise": "area"}, "x 2.0 is censored.*'pqn'", {"normalise": "pqn"}),
        ({"normalise": "snv"}, "x 2.0 is censored.*'pqn'", {"normalise": "pqn"}),
    ],
)
def test_a_step_that_would_blur_a_limit_is_refused_with_a_remedy(step, cause, remedy):
    with pytest.raises(InputError, match=f"sample a, {cause}"):
        prepare(RAW[:2], limits=LIMITS, **step)
    record = prepare(RAW[1:2], limits=LIMITS, **step).attrs["preparation"]
    with pytest.raises(InputError, match=f"sample a, {cause}"):
        apply_preparation(record, RAW[:1])
    remedy = remedy or step | {"exclude": {"x": [(2, 3), (6, 7)]}}
    assert prepare(RAW[:2], limits=LIMITS, **remedy).notnull().all()


def test_censored_cells_are_not_resampled():
    with pytest.raises(InputError, match="interpolation would blur"):
        prepare(record_resampling(RAW), limits=LIMITS)
    record = prepare(record_resampling(RAW[1:]), limits=LIMITS).attrs["preparation"]
    with pytest.raises(InputError, match="interpolation would blur"):
        apply_preparation(record, RAW[:1].assign_coords(x=RAW["x"] + 0.3))


@pytest.mark.parametrize("limits", [0.45, (9, 1), (1, 1), ("a", "b"), (np.nan, 1), (1, 2, 3)])
def test_impossible_limits_are_refused(limits):
    with pytest.raises(InputError, match="the lowest and the highest value"):
        prepare(RAW, limits=limits)


def test_a_column_of_the_same_name_is_not_taken_for_the_marks():
    survival = RAW.assign_coords(censored=("sample", [1, 0, 1]))
    assert_array_equal(prepare(survival, bin=2)["censored"], [1, 0, 1])
    with pytest.raises(InputError, match="rename the column"):
        prepare(survival, limits=LIMITS)
