"""How far an approximation is from the exact posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.marginal_likelihood.evidence import evidence as evidence_of
from bayes_stpca.results import layout
from bayes_stpca.results.alignment import alignments
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.statistics import INTERVAL

MAX_SHIFT = 0.3  # In exact posterior sds.
SD_RATIOS = (0.8, 1.25)
MIN_COVERAGE = 0.8  # Of a nominal 0.9.
_SIGNED = ("loadings", "scores", "signal")
_ENTRIES = 1500  # Of a large variable, that stand for all of it.


def check_approximation(
    exact: Fit, approximations: Mapping[Any, Fit] | Fit, *, evidence: Evidence | None = None
) -> pd.DataFrame:
    """Measure approximations against an exact fit of the same data.

    Parameters
    ----------
    exact
        A fit by `nuts` or `gibbs`.
    approximations
        Fits by name: from `laplace`, `variational`, `Posterior.to_fit` or `from_draws`.
    evidence
        The exact fit's, if it is at hand; else it is estimated.

    Returns
    -------
    A row for each approximation and quantity. Positive quantities are compared as logarithms.

    mean_shift
        In exact sds; for `loadings`, `scores` and the de-noised `signal`, the root mean square.
    sd_ratio
        The approximation's sd over the exact one; for those three, the median.
    coverage
        The exact posterior's mass in the approximation's 90% interval.
    adequate
        The shift is at most 0.3, the ratio between 0.8 and 1.25, and the coverage at least 0.8.
    principal_angle, evidence_error, seconds, exact_seconds
        Of the whole approximation: the largest angle between the mean loadings' spans in degrees,
        its log evidence less the exact one, and the two fits' times. Draws from outside have
        NaN for an evidence or a time that they did not bring.
    exact_reliable
        Whether the exact fit and its evidence can serve as the standard.

    Raises
    ------
    InputError
        If `exact` is an approximation, or a fit has other data or another number of components.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> model, data = bs.StPCA(0), np.random.default_rng(0).normal(size=(12, 30))
    >>> exact, quick = (f(model, data, progress=False) for f in (bs.nuts, bs.laplace))
    >>> bool(bs.check_approximation(exact, {"laplace": quick})["adequate"].all())
    True
    """
    if not require_fit(exact).is_exact:
        raise InputError(
            "check_approximation needs the fit by nuts or gibbs first, then approximations."
        )
    fits = (
        approximations
        if isinstance(approximations, Mapping)
        else {require_fit(approximations).method: approximations}
    )
    if not fits:
        raise InputError("check_approximation needs at least one approximation.")
    for name, fit in fits.items():
        if not require_fit(fit).observations.equals(exact.observations):
            raise InputError(f"{name!r} was fitted to other data, or with another mask or scaling.")
        if fit.model.n_components != exact.model.n_components:
            raise InputError(f"{name!r} has another number of components than the exact fit.")
    evidence = evidence or evidence_of(exact, progress=False)

    with numerics():
        reference = _mean_loadings(exact)
        truth = _quantities(exact, reference)
        tables = {}
        for name, fit in fits.items():
            approximate = _quantities(fit, reference)
            rows = {
                key: _compare(*on_one_scale(key, truth[key], approximate[key]))
                for key in truth
                if key in approximate
            }
            angles = scipy.linalg.subspace_angles(reference.T, _mean_loadings(fit).T)
            tables[name] = pd.DataFrame.from_dict(rows, orient="index").assign(
                principal_angle=np.degrees(angles.max(initial=0)),
                evidence_error=evidence_of(fit, progress=False).log_evidence
                - evidence.log_evidence,
                seconds=fit.idata.attrs.get("seconds", np.nan),
                exact_seconds=exact.idata.attrs["seconds"],
                exact_reliable=evidence.reliable,
            )
    return pd.concat(tables, names=["approximation", "quantity"])


def _mean_loadings(fit: Fit) -> np.ndarray:
    features = fit.observations.features
    if not fit.model.n_components:
        return np.zeros((0, len(features.sites)))
    mean = fit.idata["feature_summary"]["loadings_mean"]
    return features.flatten(mean.transpose("component", ...).values)


def _quantities(fit: Fit, reference: np.ndarray) -> dict[str, np.ndarray]:
    """(draws, entries) arrays, the aligned ones aligned anew to the exact fit."""
    posterior = fit.idata["posterior"].to_dataset()
    quantities = {
        name: values.reshape(-1, 1)
        for name, values in layout.invariants(fit.model, posterior).items()
    }
    kept = layout.with_loadings(fit.idata)
    features = fit.observations.features
    k, d = reference.shape
    count = len(fit.observations.data)
    rng = np.random.default_rng(0)  # Every fit must pick the same entries.
    rows = rng.integers(count, size=_ENTRIES)
    columns = rng.integers(d, size=_ENTRIES)
    signal = features.flatten(kept["mean"].values).reshape(-1, d)[:, columns]
    if k:
        loadings = layout.flat_loadings(kept, features).reshape(-1, k, d)
        scores = kept["scores"].values.reshape(-1, count, k)
        turns = alignments(loadings, reference, fit.model.loading_prior.rotates)
        some = rng.permutation(d)[: _ENTRIES // k]
        quantities["loadings"] = (turns @ loadings[..., some]).reshape(len(turns), -1)
        quantities["scores"] = (scores[:, : _ENTRIES // k] @ turns.mT).reshape(len(turns), -1)
        signal = signal + sum(scores[:, rows, i] * loadings[:, i, columns] for i in range(k))
    return quantities | {"signal": signal}


def on_one_scale(name: str, *draws: np.ndarray) -> list[np.ndarray]:
    """Logarithms for both fits or for neither."""
    is_positive = name not in _SIGNED and all((values > 0).all() for values in draws)
    return [np.log(values) if is_positive else values for values in draws]


def _compare(exact: np.ndarray, approximate: np.ndarray) -> dict[str, Any]:
    varies = exact.std(0) > 0
    exact = exact[:, varies]
    approximate = approximate[:, varies]
    if not varies.any():
        return {"mean_shift": np.nan, "sd_ratio": np.nan, "coverage": np.nan, "adequate": True}
    shifts = (approximate.mean(0) - exact.mean(0)) / exact.std(0)
    shift = shifts[0] if len(shifts) == 1 else np.sqrt(np.mean(shifts**2))
    ratio = np.median(approximate.std(0) / exact.std(0))
    low, high = np.quantile(approximate, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], axis=0)
    coverage = np.mean((exact >= low) & (exact <= high))
    adequate = (
        abs(shift) <= MAX_SHIFT
        and SD_RATIOS[0] <= ratio <= SD_RATIOS[1]
        and coverage >= MIN_COVERAGE
    )
    return {
        "mean_shift": shift,
        "sd_ratio": ratio,
        "coverage": coverage,
        "adequate": bool(adequate),
    }
