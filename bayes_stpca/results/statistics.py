"""Every call to ArviZ's statistics, whose defaults differ between its versions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import arviz_stats
import numpy as np
import pandas as pd
import scipy.special
import xarray as xr
from arviz_stats.base import array_stats

INTERVAL = 0.9  # The probability of every interval that we report.
MAX_PARETO_K = 0.7
MIN_DRAWS = 4  # A chain needs these for an R-hat or ESS.


@contextmanager
def _quiet() -> Iterator[None]:
    """A constant chain divides by zero; its NaN is reported by the verdict instead."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def mixing(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R-hat, bulk ESS and tail ESS of (quantity, chain, draw) values. One chain is halved."""
    if chains.shape[-1] < 2 * MIN_DRAWS:
        return (np.full(len(chains), np.nan),) * 3
    half = chains.shape[-1] // 2
    pairs = chains if chains.shape[1] > 1 else chains[..., : 2 * half].reshape(-1, 2, half)
    with np.errstate(all="ignore"):
        tail = array_stats.ess(chains, method="tail", prob=(0.05, 0.95))
        return array_stats.rhat(pairs), array_stats.ess(chains), tail


def effective_size(chains: np.ndarray) -> float:
    """The effective sample size for the mean of (chain, draw) values."""
    if chains.shape[-1] < MIN_DRAWS or not np.ptp(chains):
        return float(chains.size)
    return float(np.fmin(array_stats.ess(chains, method="mean"), chains.size))


def bfmi(energy: np.ndarray) -> np.ndarray:
    """Of each of (chain, draw) energies."""
    if energy.shape[-1] < MIN_DRAWS:
        return np.full(len(energy), np.nan)
    with np.errstate(all="ignore"):
        return np.atleast_1d(array_stats.bfmi(energy))


def pareto_k(log_weights: np.ndarray) -> float:
    """The tail index of importance weights; above `MAX_PARETO_K` their mean cannot be trusted."""
    return smoothed_weights(log_weights.ravel())[1]


def smoothed_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Pareto-smoothed importance weights with a sum of one, and the ratios' tail index."""
    with np.errstate(all="ignore"):
        plain = scipy.special.softmax(log_ratios)
        if np.ptp(log_ratios) < 1e-9:
            return plain, -np.inf
        try:
            log_weights, k = array_stats.psislw(-log_ratios)  # It wants the sign reversed.
        except (IndexError, ValueError):  # Too few distinct weights to fit a tail.
            return plain, np.inf
    return (np.exp(log_weights), float(k)) if np.isfinite(k) else (plain, np.inf)


def summary(draws: xr.Dataset, *, with_diagnostics: bool) -> pd.DataFrame:
    """Means, sds and equal-tailed intervals, not rounded."""
    kind = "all" if with_diagnostics and draws.sizes["draw"] >= MIN_DRAWS else "stats"
    with _quiet():
        table = arviz_stats.summary(
            draws, kind=kind, ci_prob=INTERVAL, ci_kind="eti", round_to="none"
        )
    by_variable = [v.values.reshape(*v.shape[:2], -1) for v in draws.data_vars.values()]
    chains = np.moveaxis(np.concatenate(by_variable, -1), -1, 0)
    # ArviZ divides by n in one version and by n − 1 in another.
    table = pd.DataFrame(table).astype(float).assign(sd=chains.std((1, 2)))
    if kind == "all":  # So that the table shows the figures that the verdict is based on.
        r_hat, bulk, tail = mixing(chains)
        table = table.assign(r_hat=r_hat, ess_bulk=bulk, ess_tail=tail)
    return table
