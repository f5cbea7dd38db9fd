import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import f1_score

from bayes_stpca._errors import InputError
from bayes_stpca.studies.recipes import f_score, sparse_recipe, thesis_recipe


@pytest.mark.parametrize(("noise", "excess_kurtosis"), [("gaussian", 0), ("laplace", 3)])
def test_irrelevant_variables_hold_only_the_stated_noise(noise, excess_kurtosis):
    x, support = sparse_recipe(1000, noise, seed=0)
    assert (x.shape, support.sum()) == ((1000, 200), 20)
    assert_allclose(x[:, ~support].var(), 1 / 3, rtol=0.02)
    assert_allclose(stats.kurtosis(x[:, ~support], axis=None), excess_kurtosis, atol=0.3)
    assert x[:, support].var(axis=0).min() > x[:, ~support].var(axis=0).max()


def test_the_seed_fixes_the_data():
    assert_array_equal(sparse_recipe(40, "laplace", 1)[0], sparse_recipe(40, "laplace", 1)[0])
    assert (sparse_recipe(40, "laplace", 1)[1] != sparse_recipe(40, "laplace", 2)[1]).any()


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_f_score_matches_scikit_learn(pairs):
    selected, support = np.array(pairs).T
    assert_allclose(f_score(selected, support), f1_score(support, selected, zero_division=1))


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="at least 12"):
        sparse_recipe(10, "gaussian", 0)
    with pytest.raises(InputError, match="noise must be one of"):
        sparse_recipe(40, "cauchy", 0)
    with pytest.raises(InputError, match="boolean masks"):
        f_score([0, 2], [True, False])


def test_the_thesis_recipe_has_the_stated_kernel_and_noise():
    sets = [thesis_recipe(15, seed, noise_variance=0.5) for seed in range(40)]
    assert sets[0]["X"].shape == (15, 441)
    assert_allclose(np.var([s["X"] - s["signal"] for s in sets]), 0.5, rtol=0.02)
    images = np.stack([s["loadings"].values.reshape(21, 21, 4) for s in sets])
    assert_allclose(np.mean(images**2), 2, rtol=0.1)
    one_length_apart = np.mean(images[:, 4:] * images[:, :-4]) / np.mean(images**2)
    assert_allclose(one_length_apart, np.exp(-0.5), atol=0.05)
