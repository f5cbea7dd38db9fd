"""A fit whose loadings were mostly projected, against one that drew them all."""

import numpy as np
import pytest
import scipy.ndimage
import xarray as xr

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.mode import centre_of
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Run, Settings
from bayes_stpca.results import collection
from bayes_stpca.solvers.subspace import SubspaceDraws

pytestmark = pytest.mark.slow


def two_components(shape, masked=False):
    rng = np.random.default_rng(0)
    fields = scipy.ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, *[3] * len(shape)))
    values = np.tensordot(rng.normal(size=(14, 2)) * [2.0, 0.4], fields / fields.std(), 1)
    values += rng.normal(size=values.shape)
    if masked:
        values[:, rng.random(shape) < 0.3] = np.nan
    dims = ["x", "y"][: len(shape)]
    coords = {dim: np.arange(side) for dim, side in zip(dims, shape, strict=True)}
    return xr.DataArray(values, coords, ["sample", *dims])


def fixed(k, dims, **options):
    """One shape, and so one group of draws."""
    return bs.StPCA(k, bs.kernels.Matern(length=dict.fromkeys(dims, 6.0)), **options)


def pooled(collections, name):
    return np.vstack([groups["posterior"][name].values.reshape(4000, -1) for groups in collections])


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (fixed(2, "x"), two_components((1500,))),
        (fixed(4, "xy"), two_components((40, 30))),
        (fixed(3, "xy", robust=True, unequal_components=True), two_components((150, 8), True)),
    ],
    ids=["spectrum", "two weak components", "masked, with options"],
)
def test_its_summaries_are_those_of_4000_real_draws(model, data, monkeypatch):
    quiet = Progress(False)
    rng = np.random.default_rng(0)
    projected = []
    sums = SubspaceDraws.sums
    monkeypatch.setattr(SubspaceDraws, "sums", lambda p, c: projected.append(len(c)) or sums(p, c))
    with numerics():
        posterior = Posterior.of(model, data)
        mode = posterior.modes(quiet)[0]
        run = Run(mode, Settings(), rng, quiet)
        run.start(1000)
        centre = centre_of(mode.target, mode.mode.point)

        def collected(budget):
            monkeypatch.setattr(collection, "FEATURE_BUDGET", budget)
            jobs = run.chains.jobs(run.flat_points)
            return posterior.collect(centre, centre, jobs, (4, 1000), rng, quiet)

        real = collected(2**30)
        assert not projected
        ours = collected(2**21)
        assert sum(projected) > 3800
        # With unequal components the eigenvalues have a heavy tail, and one collection's sd of
        # them is uncertain by 3%. Pooling brings that well under the bound.
        all_real = [real, *(collected(2**30) for _ in range(5))]
        all_ours = [ours, *(collected(2**21) for _ in range(5))]

    maps, right = ours["feature_summary"], real["feature_summary"]
    assert abs((maps["loadings_mean"] - right["loadings_mean"]) / right["loadings_sd"]).max() < 0.1
    assert abs(maps["loadings_sd"] / right["loadings_sd"] - 1).max() < 0.07
    assert abs(maps["sign_probability"] - right["sign_probability"]).max() < 0.05
    for name in ("component_variance", "loading_eigenvalue", "explained_variance", "scores"):
        found, wanted = pooled(all_ours, name), pooled(all_real, name)
        assert np.abs((found.mean(0) - wanted.mean(0)) / wanted.std(0)).max() < 0.1, name
        assert np.abs(found.std(0) / wanted.std(0) - 1).max() < 0.07, name
