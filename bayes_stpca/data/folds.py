"""Which samples are repeats of each other, and the folds that keep them together."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError, require_count

GROUP = "group"


class Split(NamedTuple):
    """The positions of one fold's training and test samples, each in rising order."""

    training: np.ndarray
    test: np.ndarray


def has_groups(data: xr.DataArray) -> bool:
    """Whether the samples have the coordinate `group`, which ties repeats together."""
    return GROUP in data.coords and data[GROUP].dims == ("sample",)


def sample_groups(data: xr.DataArray) -> np.ndarray:
    """Each sample's group, as (N,) integers from 0 that follow the sorted names.

    A sample whose group is blank is a group of its own, as is every sample if there are no groups.
    """
    if not has_groups(data):
        return np.arange(data.sizes["sample"])
    values = pd.Series(data[GROUP].values)
    is_blank = (values.isna() | (values.astype(str).str.strip() == "")).to_numpy()
    codes = np.empty(len(values), dtype=int)
    codes[~is_blank], names = pd.factorize(values[~is_blank], sort=True)
    codes[is_blank] = len(names) + np.arange(is_blank.sum())
    return codes


def split(
    groups: np.ndarray, folds: int, rng: np.random.Generator, *, strata: np.ndarray | None = None
) -> list[Split]:
    """Deal whole groups into folds, so that each sample is tested once and no fold is empty.

    Parameters
    ----------
    groups
        (N,) names or codes of the samples' groups, as from `sample_groups`.
    folds
        How many, from 2 up to the number of groups.
    rng
        Shuffles the groups.
    strata
        (N,) values to spread evenly over the folds. Floats are numbers, of which each fold gets
        the whole range. Anything else is classes: the groups that hold a class go to different
        folds, so that a class with two groups is in every training set.
    """
    group = np.unique(groups, return_inverse=True)[1]
    count = int(group.max()) + 1
    if require_count("folds", folds, minimum=2) > count:
        noun = "groups" if count < len(group) else "samples"
        raise InputError(f"{folds} folds are more than the {count} {noun} in the data: use fewer.")
    fold = _dealt(_strata_held(group, strata, folds), folds, rng)[group]
    return [Split(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(folds)]


def _strata_held(group: np.ndarray, strata: np.ndarray | None, folds: int) -> np.ndarray:
    """(groups, strata) whether each group has a sample of each stratum."""
    if strata is None:
        stratum = np.zeros(len(group), dtype=int)
    elif np.asarray(strata).dtype.kind == "f":
        means = np.bincount(group, strata) / np.bincount(group)
        ranks = np.argsort(np.argsort(means, kind="stable"))
        stratum = (ranks // folds)[group]
    else:
        stratum = np.unique(strata, return_inverse=True)[1]
    is_held = np.zeros((group.max() + 1, stratum.max() + 1), dtype=bool)
    is_held[group, stratum] = True
    return is_held


def _dealt(is_held: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """(groups,) each group's fold: the one that has least of its strata, and then fewest groups.

    scikit-learn's StratifiedGroupKFold balances samples and not groups, so it can leave a fold
    empty or put a rare class's only groups in one fold.
    """
    count = len(is_held)
    totals = is_held.sum(0)
    shares = is_held / totals
    # Rare strata are dealt first, while every fold still has room for them.
    rarest = shares.argmax(1)
    order = np.lexsort([rng.permutation(count), rarest, totals[rarest]])
    taken = np.zeros((folds, is_held.shape[1]))
    sizes = np.zeros(folds, dtype=int)
    fold = np.empty(count, dtype=int)
    for group in order:
        crowding = (taken @ shares[group]).round(12)
        fold[group] = np.lexsort([rng.random(folds), sizes, crowding])[0]
        taken[fold[group]] += shares[group]
        sizes[fold[group]] += 1
    return fold
