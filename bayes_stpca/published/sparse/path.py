"""SpStPCA's MAP along a path over the L1 scale."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import numerics
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import ppca, priors
from bayes_stpca.models.spstpca.normaliser import normaliser_for
from bayes_stpca.published.sparse.coordinate_descent import lasso_for
from bayes_stpca.targets.spstpca import estimate, shape
from bayes_stpca.targets.spstpca.descent import SparseMode, SparseProblem, find_map
from bayes_stpca.targets.spstpca.piloted import SpStPCA


def sparsity_path(
    model: SpStPCA,
    data: object,
    *,
    locations: object = None,
    l1_scales: Sequence[float] | None = None,
) -> xr.Dataset:
    """SpStPCA's MAP for each of several L1 scales b, from the largest down.

    Each starts from the last. The signal variance is fixed, at StPCA's mode unless the kernel gives
    it: if it were free, it would grow as b shrinks and undo the sparsity.

    Parameters
    ----------
    model
        A `SpStPCA`. Its own `l1_scale` is not used.
    data, locations
        As for `nuts`.
    l1_scales
        The values of b. By default there are twelve, from nearly no zeros to nearly all.

    Returns
    -------
    By `l1_scale`: the `loadings`, `noise_variance`, the number of `zeros`, the `features_kept` in
    any component, the `effective_components` that are not all zero, and whether it `converged`.

    Raises
    ------
    InputError
        If the model is not a `SpStPCA`, or has effects.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> bs.sparsity_path(bs.SpStPCA(1), data).sizes["l1_scale"]
    12
    """
    if not isinstance(model, SpStPCA) or not model.n_components:
        raise InputError("sparsity_path needs a SpStPCA model with at least one component.")
    if not model.is_exchangeable:
        raise InputError("sparsity_path is the thesis's method, which has no effects or drift.")
    given = None if l1_scales is None else [priors.checked("l1_scales", b) for b in l1_scales]
    if given is not None and (not given or any(map(priors.is_free, given))):
        raise InputError("l1_scales must be one or more positive numbers.")
    with numerics():
        resolved, observations = model.prepare(data, locations)
        rows = observations.rows
        k = model.n_components
        signal = resolved.kernel.signal_variance
        if priors.is_free(signal):
            signal = shape.dense_mode(resolved.dense(), observations)["signal_variance"]
        parameters = priors.Parameters.of({"noise_variance": resolved.noise_variance})
        noise = first_noise(observations, parameters, k)
        size = math.sqrt(observations.spectrum[:k].mean() / rows.size)  # Of a typical loading.
        scales = np.unique(
            given or np.geomspace(3 * size, min(noise / len(rows) / size, size / 10), 12)
        )[::-1]
        column = normaliser_for(resolved.kernel, observations.sites).column
        values = {"signal_variance": signal, "l1_scale": scales[0]}
        modes = map_path(estimate.problem_at(rows, column, parameters, values), scales, k, noise)
    loadings = np.array([mode.loadings for mode in modes])
    labelled = observations.features.expand(loadings, "l1_scale", "component")
    variables = {
        "noise_variance": [mode.noise_variance for mode in modes],
        "zeros": (loadings == 0).sum((1, 2)),
        "features_kept": loadings.any(1).sum(1),
        "effective_components": loadings.any(2).sum(1),
        "converged": [mode.converged for mode in modes],
    }
    return xr.Dataset(
        {"loadings": labelled.transpose(..., "component")}
        | {k: ("l1_scale", v) for k, v in variables.items()},
        {"l1_scale": scales, "component": np.arange(k)},
        {"signal_variance": signal},
    )


def map_path(
    problem: SparseProblem, l1_scales: Iterable[float], k: int, noise_variance: float
) -> list[SparseMode]:
    """The modes for falling b, each started from the last, and the first from StPCA's MAP."""
    pca = ppca.principal_axes(problem.rows)
    # A component below the noise starts small, because one that starts at zero cannot grow.
    start = pca.loadings(k, noise_variance, least=0.01 * pca.variances[:k])
    mode = find_map(problem._replace(l1_scale=np.inf), start, noise_variance)
    loadings = np.linalg.eigh(mode.loadings @ mode.loadings.T)[1].T[::-1] @ mode.loadings
    mode = mode._replace(loadings=loadings * np.where(loadings[:, :1] < 0, -1, 1))
    path = []
    for scale in l1_scales:
        at_scale = problem._replace(l1_scale=scale)
        mode = find_map(at_scale, mode.loadings, mode.noise_variance, lasso_for)
        path.append(mode)
    return path


def first_noise(observations: Observations, parameters: priors.Parameters, k: int) -> float:
    """PPCA's noise variance, as far as its prior allows."""
    n, d = observations.rows.shape
    guess = max(observations.spectrum[k:].sum() / (n * (d - k)), 1e-13 * observations.variance)
    return float(parameters.values(parameters.near({"noise_variance": guess}))["noise_variance"])
