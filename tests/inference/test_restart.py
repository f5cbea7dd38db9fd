"""A pilot that stopped far short of the mode is replaced by one from the mode."""

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.geometry import precondition
from bayes_stpca.targets.search.modes import Share
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.pilot import find_modes
from bayes_stpca.targets.stpca.target import _around
from tests.cases import traces


@pytest.mark.parametrize("robust", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_chart_ends_up_around_the_mode(robust):
    quiet, (cos, sin) = Progress(False), (np.cos(1.2), np.sin(1.2))
    with numerics():
        model, observations = bs.StPCA(2, robust=robust).prepare(traces())
        problem = Problem.of(model, observations)
        good = find_modes(problem, quiet).pilots[0]
        basis = good.frame.basis.copy()
        basis[:, 1:3] = basis[:, 1:3] @ [[cos, -sin], [sin, cos]]
        bad = good._replace(frame=good.frame._replace(basis=basis))
        target = precondition(_around(bad, Share.of([bad], 0), problem, quiet), 1.5, quiet).target
    cosines = np.linalg.svd(target.frame.span.T @ good.frame.span, compute_uv=False)
    assert cosines.min() > 0.99
