"""A new sample's value of an effect, by Bayes' rule.

Its other effects are unknown, and are integrated out: its `label` as one of the training levels,
any other level as one that training never saw, and a number as normal with the training samples'
mean and sd.
"""

from typing import NamedTuple

import numpy as np
import scipy.special
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.design import Term
from bayes_stpca.results import layout
from bayes_stpca.results.effects import Coefficients
from bayes_stpca.results.prediction import Predictor
from bayes_stpca.results.projection import Projection
from bayes_stpca.results.statistics import INTERVAL

_LEAST_EFFECTIVE = 0.5  # Of the draws, once a new sample has weighted them.
_POWERS = (1.0, *0.6 ** np.arange(1, 20), 0.0)
_CASES_AT_ONCE = 4000  # Samples times levels.


class _Unknowns(NamedTuple):
    """What a new sample's scores hold besides a level to predict, given one draw."""

    centre: np.ndarray  # (k,)
    slopes: np.ndarray  # (r, k) of r standard normals. A number to predict is the first.
    variance: float  # Of the rest, in every direction.


def predict(
    predictor: Predictor, data: xr.DataArray, name: str, rng: np.random.Generator
) -> xr.Dataset:
    """`Fit.predict`."""
    coefficients = Coefficients(predictor.draws)
    term = coefficients.term(name)
    if name == predictor.model.drift:
        raise InputError(f"{name} is the drift, which is not predicted: name one of the effects.")
    unknowns = _unknowns(predictor, coefficients, name, rng)
    if term.levels is None:
        found = _number(predictor, data, term, unknowns)
    else:
        found = _level(predictor, data, term, coefficients, unknowns)
    coords = layout.sample_coordinates(data)
    return found.assign_coords({k: v for k, v in coords.items() if k not in found.variables})


def _unknowns(
    predictor: Predictor, coefficients: Coefficients, name: str, rng: np.random.Generator
) -> list[_Unknowns]:
    """For each draw. The mixture over another variable's labels is taken as one normal."""
    effects = predictor.model.effects
    k = predictor.model.n_components
    numbers = [other for other in effects if coefficients.term(other).levels is None]
    numbers.sort(key=lambda other: other != name)
    drawn = list(numbers)
    frequencies = np.zeros(0)
    if "label" in effects and name != "label":
        drawn.append("label")
        frequencies = coefficients.term("label").columns(predictor.observations.data).mean(0)
    found = []
    for i in range(len(predictor.draws)):
        rows = coefficients.given(i, drawn).draw(rng)[0] if drawn else np.zeros((0, k))
        slopes, levels = np.split(rows, [len(numbers)])
        centre = frequencies @ levels
        shares = coefficients.shares(i)
        spread = np.linalg.qr(np.sqrt(frequencies)[:, None] * (levels - centre), mode="r")
        variance = 1 - sum(shares[other] for other in {name, *drawn})
        found.append(_Unknowns(centre, np.vstack([slopes, spread]), variance))
    return found


def _level(
    predictor: Predictor,
    data: xr.DataArray,
    term: Term,
    coefficients: Coefficients,
    unknowns: list[_Unknowns],
) -> xr.Dataset:
    frequencies = term.columns(predictor.observations.data).mean(0)

    def log_densities(given: Projection) -> np.ndarray:
        """(m, levels)."""
        i = given.part.start
        m = given.distance.shape[1]
        normal = coefficients.given(i, [term.name])
        centre, slopes, variance = unknowns[i]
        variances = variance + np.diag(normal.covariance)
        means = np.pad(normal.mean + centre, ((0, 0), (0, len(slopes))))
        given = _with_numbers(given, slopes / np.sqrt(frequencies @ variances))
        samples, levels = np.indices((m, len(means))).reshape(2, -1)
        found = np.empty(len(samples))
        for start in range(0, len(found), _CASES_AT_ONCE):
            part = slice(start, start + _CASES_AT_ONCE)
            cases = given.of_samples(samples[part])
            at = levels[part]
            found[part] = cases.conditional(means[at], variances[at]).log_density[0]
        return found.reshape(m, -1)

    joint = np.array([*predictor.over_draws(data, log_densities, own_means=False)])
    joint += np.log(frequencies)
    weights = draw_weights(scipy.special.logsumexp(joint, -1))
    probability = (weights[..., None] * scipy.special.softmax(joint, -1)).sum(0)
    probability /= probability.sum(1, keepdims=True)  # So that rounding leaves none above one.
    return xr.Dataset({"probability": (("sample", "level"), probability)}, {"level": term.levels})


def _number(
    predictor: Predictor, data: xr.DataArray, term: Term, unknowns: list[_Unknowns]
) -> xr.Dataset:
    def mixture(given: Projection) -> tuple[np.ndarray, ...]:
        """The density, and the standardised number's normal at each node of the noise scale."""
        centre, slopes, variance = unknowns[given.part.start]
        sd = np.sqrt(variance)
        mean = np.pad(centre, (0, len(slopes)))
        found = _with_numbers(given, slopes / sd).conditional(mean, variance)
        axis = found.axes[0, :, None, len(centre)] / sd
        moments = (found.centres[0] * axis).sum(-1), np.sqrt((found.variances[0] * axis**2).sum(-1))
        return found.log_density[0], found.weights[0], *moments

    by_draw = predictor.over_draws(data, mixture, own_means=False)
    density, weights, means, sds = map(np.array, zip(*by_draw, strict=True))
    weights = weights * draw_weights(density)[..., None]
    means = term.centre + term.sd * means
    sds = term.sd * sds
    mean = (weights * means).sum((0, 2))
    sd = np.sqrt((weights * (sds**2 + (means - mean[:, None]) ** 2)).sum((0, 2)))
    found = {"mean": mean, "sd": sd}
    for end, mass in {"low": (1 - INTERVAL) / 2, "high": (1 + INTERVAL) / 2}.items():
        found[end] = mean.copy()
        for step in 2.5 / 2.0 ** np.arange(16):  # Cantelli's bound puts it within 5 sds.
            below = weights * scipy.special.ndtr((found[end][:, None] - means) / sds)
            found[end] += step * sd * np.sign(mass - below.sum((0, 2)))
    return xr.Dataset({key: ("sample", values) for key, values in found.items()})


def draw_weights(log_density: np.ndarray) -> np.ndarray:
    """(B, m) weights of the draws once each sample is seen, from its log density under each.

    Bayes' rule weights a draw by that density. With many features one draw would take all the
    weight, so the density is tempered until half of the draws still count.
    """
    weights = np.empty_like(log_density)
    is_open = np.ones(log_density.shape[1], dtype=bool)
    for power in _POWERS:
        weights[:, is_open] = scipy.special.softmax(power * log_density[:, is_open], axis=0)
        is_open &= (weights**2).sum(0) * _LEAST_EFFECTIVE * len(weights) > 1
    return weights


def _with_numbers(given: Projection, slopes: np.ndarray) -> Projection:
    """An unknown number is one more score, which moves the others by its (k,) slope."""
    mixing = np.vstack([np.eye(slopes.shape[1]), slopes])
    return given._replace(gram=mixing @ given.gram @ mixing.T, projected=given.projected @ mixing.T)
