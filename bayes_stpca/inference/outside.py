"""Checks on draws that another program made: their form, and their convergence."""

import json
import math
from collections.abc import Mapping
from numbers import Real

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.verdict import MIN_ESS_PER_CHAIN, judge_mixing

_LONE_R_HAT = 1.05  # The quarters of one good chain differ by more than 1.01 too often.


def numbers(name: str, values: object, expected: str, *, finite: bool = True) -> np.ndarray:
    """As float64, or refuse what is no array of numbers."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be an array of numbers with the shape {expected}, not "
            f"{type(values).__name__}."
        ) from None
    if finite and (is_bad := ~np.isfinite(array)).any():
        first = tuple(np.argwhere(is_bad)[0].tolist())
        raise InputError(
            f"{name} has {is_bad.sum():,} NaN or infinite values, the first at {first}, and all "
            "must be finite: mend the method that made them, or drop those draws."
        )
    return array


def chain_shape(name: str, array: np.ndarray, each: tuple[int, ...]) -> tuple[int, int]:
    """The chains and draws of an array that has the shape `each` for a draw."""
    leading = array.shape[: array.ndim - len(each)]
    if len(leading) not in (1, 2) or array.shape[len(leading) :] != each or not all(leading):
        raise InputError(
            f"{name} must have the shape {described(each)}, with at least one draw, not "
            f"{array.shape}."
        )
    return math.prod(leading[:-1]), leading[-1]


def described(each: tuple[int, ...]) -> str:
    """The shapes that `chain_shape` takes."""
    rest = "".join(f", {size}" for size in each)
    return f"(chain, draw{rest}) or (draw{rest or ','})"


def attributes(method: object, seconds: object, seed: int) -> dict[str, object]:
    """What a fit records of the program."""
    if not isinstance(method, str) or not method.strip():
        raise InputError(f"method must be a name for the draws, such as 'my VI', not {method!r}.")
    if seconds is not None and not (isinstance(seconds, Real) and 0 <= float(seconds) < math.inf):
        raise InputError(f"seconds must be the time that the draws took, not {seconds!r}.")
    timing = {"seconds": float(seconds)} if isinstance(seconds, Real) else {}
    return {"method": method, "function": "outside", "settings": {"seed": seed}, **timing}


def add_mixing_problems(fit: Fit, further: Mapping[str, np.ndarray]) -> None:
    """Hold the draws to the R-hat and ESS that `nuts` must reach. Divergences are not known."""
    posterior = fit.idata["posterior"].to_dataset()
    quantities = layout.invariants(fit.model, posterior) | dict(further)
    # An approximation may hold a quantity at a point, which check_approximation then shows.
    moving = {name: values for name, values in quantities.items() if np.ptp(values)}
    if not moving:
        problems = ["The draws are all the same: check that the method moved from its start."]
    else:
        figures, slow_mixing, faults, _ = judge_mixing(moving)
        is_fair = figures["r_hat"] <= _LONE_R_HAT and figures["ess_bulk"] >= MIN_ESS_PER_CHAIN
        problems = faults + ([] if posterior.sizes["chain"] == 1 and is_fair else slow_mixing)
    fit.idata.attrs["problems"] = json.dumps(json.loads(fit.idata.attrs["problems"]) + problems)
