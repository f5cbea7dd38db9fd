import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_stpca import InputError
from bayes_stpca.data.folds import sample_groups, split


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 3)), min_size=5), st.integers(2, 5))
def test_groups_stay_whole_and_each_class_is_dealt_evenly(subjects, folds):
    sizes, classes = np.array(subjects).T
    groups = np.repeat(np.arange(len(sizes)), sizes)
    labels = classes[groups]
    splits = split(groups, folds, np.random.default_rng(0), strata=labels)

    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(groups)))
    for training, test in splits:
        assert len(training) + len(test) == len(groups)
        assert not set(groups[training]) & set(groups[test])
    counts = np.array([np.bincount(classes[np.unique(groups[t])], minlength=4) for _, t in splits])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(1)) <= 1


def test_a_rare_class_inside_mixed_groups_is_in_every_training_set():
    groups = np.repeat(np.arange(10), 3)
    labels = np.tile(["a", "b", "b"], 10)
    labels[[2, 17]] = "c"
    for seed in range(20):
        splits = split(groups, 3, np.random.default_rng(seed), strata=labels)
        assert all("c" in labels[training] for training, _ in splits)


def test_every_fold_gets_the_whole_range_of_a_number():
    numbers = np.random.default_rng(0).permutation(20).astype(float)
    for _, test in split(np.arange(20), 4, np.random.default_rng(1), strata=numbers):
        assert sorted(numbers[test] // 4) == [0, 1, 2, 3, 4]


def test_more_folds_than_groups_are_refused():
    with pytest.raises(InputError, match="3 folds are more than the 2 groups"):
        split(np.array(["a", "a", "b"]), 3, np.random.default_rng(0))


@pytest.mark.parametrize("names", [["b", "", "a", "b", " "], [7.0, np.nan, 2.0, 7.0, np.nan]])
def test_samples_without_a_group_are_not_repeats_of_each_other(names):
    data = xr.DataArray(np.zeros((5, 2)), dims=("sample", "x"))
    assert sample_groups(data).tolist() == [0, 1, 2, 3, 4]
    assert sample_groups(data.assign_coords(group=("sample", names))).tolist() == [1, 2, 0, 1, 3]
