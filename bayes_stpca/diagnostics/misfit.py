"""What a failed check means: how large the misfit is, and which option addresses it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_stpca.diagnostics.residuals import Statistic
from bayes_stpca.results.fit import Fit

# A 90% interval that is too narrow by these factors covers 81% and 73%. The first is for a misfit
# that touches every interval, and the second for one of a single feature, sample or direction.
_GENERAL = 1.25
_LOCAL = 1.5
_TINY = 1e-12


def _odds(share: float) -> float:
    return share / max(1 - share, _TINY)


# By kind of statistic: the variance that it stands for, and the size from which it matters.
_SIZES: dict[str, tuple[Callable[[float], float], float]] = {
    "correlation along": (lambda r: _odds((1 + r) / 2), _GENERAL),  # Of a mean over neighbours.
    "variance ratio by": (float, _GENERAL),
    "largest residual eigenvalue": (_odds, _LOCAL),
    "largest leverage": (_odds, _LOCAL),
    "kurtosis": (lambda kurtosis: kurtosis - 1, _LOCAL),  # Of an estimated variance.
}


class Remedy(NamedTuple):
    """The model's argument that addresses a misfit, if any does, and what to do in words."""

    option: str
    words: str


def size(kind: str, observed: float, expected: float) -> tuple[float, bool]:
    """The factor, at least one, by which the model misstates an sd; and whether that is large.

    With v the variance that a statistic stands for, it is √(v(observed) / v(expected)), or the
    inverse of that.
    """
    variance, large = _SIZES.get(kind, (float, _LOCAL))
    ratio = max(variance(observed), _TINY) / max(variance(expected), _TINY)
    factor = math.sqrt(max(ratio, 1 / ratio))
    return factor, factor >= large


def explain(statistic: Statistic, is_high: bool, failed: set[str], fit: Fit) -> Remedy:
    """The cause of a failed check and its remedy. `failed` are the kinds of all that failed."""
    remedy = _remedy(statistic, is_high, failed, fit)
    return remedy._replace(words=f"{_cause(statistic, is_high, fit)}: {remedy.words}.")


def _cause(statistic: Statistic, is_high: bool, fit: Fit) -> str:
    kind = statistic.kind
    value = statistic.values[0]
    dimension = statistic.dimension
    data = fit.observations.data
    name = fit.observations.features.name
    if kind == "correlation along":
        return (
            f"Neighbouring residuals along {dimension} have a correlation of {value:.2f}, "
            f"{'more' if is_high else 'less'} than the model's noise allows"
        )
    if kind == "largest residual eigenvalue":
        return (
            f"One direction holds {value:.0%} of the residual variance, so there are too few "
            "components"
        )
    if statistic.parts is None:
        return f"The residuals have heavy tails (kurtosis {value:.1f}, against 3)"
    largest = np.nanargmax(statistic.parts)
    smallest = np.nanargmin(statistic.parts)
    if kind == "variance ratio by":
        levels = data[dimension].values
        return (
            f"The noise of {dimension} {levels[largest]} has {value:.3g} times the variance of "
            f"{dimension} {levels[smallest]}"
        )
    if kind == "noisiest feature":
        return f"The noise at {name(largest)} has {value:.3g} times the average variance"
    if kind == "quietest feature":
        return f"The noise at {name(smallest)} has only {value:.2g} of the average variance"
    sample = f"Sample {data['sample'].values[largest]} is outlying"
    if kind == "noisiest sample":
        return f"{sample}, with {value:.3g} times the average residual variance"
    return f"{sample}, and has a component almost to itself (leverage {value:.2f})"


def _remedy(statistic: Statistic, is_high: bool, failed: set[str], fit: Fit) -> Remedy:
    kind = statistic.kind
    model = fit.model

    def first_unused(otherwise: str, **options: object) -> Remedy:
        for name, value in options.items():
            used = getattr(model, name, None)
            if used != value and not (name == "transformation" and used):
                flag = f"--{name.replace('_', '-')}"
                if value is not True:
                    flag += f" {value}"
                other = "" if model.has_option(name) else "StPCA with "
                return Remedy(name, f"try {other}{name}={value!r} ({flag}), or {otherwise}")
        return Remedy("", otherwise)

    if kind == "correlation along":
        remedy = Remedy("kernel", "try another kernel, or bin the features")
        if is_high and model.noise.is_white:
            remedy = first_unused("bin the features", smooth_noise=True)
        if is_high and "largest residual eigenvalue" in failed:
            return _with(remedy, "; a missing smooth component looks the same")
        return remedy
    if kind == "largest residual eigenvalue":
        remedy = Remedy("n_components", f"try more than {model.n_components}")
        if failed & {"correlation along", "variance ratio by", "noisiest sample"}:
            return _with(remedy, ", unless the other failed checks explain it")
        return remedy
    if kind == "variance ratio by":
        by = {"by": statistic.dimension} if model.has_option("by") and not model.by else {}
        return first_unused("mask it", **by, scale="noise")
    if kind in ("noisiest feature", "quietest feature"):
        mask = "mask that feature" if kind == "noisiest feature" else "mask flat ones (--min-sd)"
        return first_unused(mask, scale="noise", transformation="asinh")
    if kind == "kurtosis":
        robust = {"robust": True} if "noisiest sample" in failed else {}
        return first_unused("look for spikes", **robust, transformation="asinh", scale="noise")
    remedy = first_unused("inspect it with fit.outliers() and refit without it", robust=True)
    if kind == "largest leverage" and len(failed) > 1:
        return _with(remedy, ". Do that first, as it may be why the other checks fail")
    return remedy


def _with(remedy: Remedy, more: str) -> Remedy:
    return remedy._replace(words=remedy.words + more)
