"""The climb to a mode stays where the density can be believed."""

from typing import NamedTuple

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca._runtime import numerics
from bayes_stpca.targets.base import MAX_EXCURSION
from bayes_stpca.targets.search.optimisation import optimise


class Bowl(NamedTuple):
    peak: np.ndarray

    def __call__(self, x):
        return -((x - self.peak) ** 2).sum() / 200


@pytest.mark.parametrize(("stop_at", "least"), [(np.inf, 1.0), (0.5, 0.5)])
def test_no_step_goes_beyond_the_greatest_excursion(stop_at, least):
    start = np.zeros(2)
    arguments = Bowl(np.array([100.0, 0.0])), start, np.arange(2), np.ones(2)
    with numerics():
        point, _ = optimise(*arguments, excursion=lambda x: abs(x[0]), stop_at=stop_at)
        assert optimise(*arguments)[0][0] == pytest.approx(100)
    assert least <= point[0] <= MAX_EXCURSION


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 1])
def test_samples_that_take_components_for_themselves_get_a_fit(shared, first):
    """Their noise scales fall to a millionth of the others', far from where the pilot puts them."""
    data = bs.read(shared / "data" / "breath_enose.npz")
    training = data[~np.isin(data["group"], np.unique(data["group"])[first::3])]
    model = bs.StPCA(
        8, unequal_components=True, by="sensor", robust=True, effects=["label", "group"]
    )
    fit = bs.laplace(model, training, progress=False)
    assert fit.diagnostics["table_error"] < 0.01
    assert not any("No mode" in problem for problem in fit.problems)
