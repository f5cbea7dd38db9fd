"""Posterior predictive checks: whether the model fits the data."""

import math

import numpy as np
import pandas as pd
import scipy.stats

from bayes_stpca._runtime import checkpoint, generator, numerics, parallel_map
from bayes_stpca.diagnostics.residuals import Residuals, Statistic
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.spread import score_spread

# Half of the promised 1%: the rest covers the scores' spread, fitted tails and Laplace's error.
_FALSE_ALARMS = 0.005
_CELLS = 2e7  # Simulated in all, as far as the limits on the replicates allow.
_REPLICATES = (32, 2000)
_DRAWS = (4, 16)
_BATCH_CELLS = 2**19


def check_model(fit: Fit, *, seed: int = 0) -> pd.DataFrame:
    """Compare the residuals and scores of a fit with those of data drawn from it.

    All the statistics together fail a correct model at most 1% of the time.

    Returns
    -------
    A row for each statistic: its `observed` value, the predictive range from `low` to `high`,
    whether it `passed`, and if not, `advice` that names the cause and what to try.
    """
    observations, k = require_fit(fit).observations, fit.model.n_components
    rng, samples = generator(seed, "check_model"), observations.values - observations.offset
    replicates = int(np.clip(_CELLS / samples.size, *_REPLICATES))
    residuals = Residuals(observations.features)

    def at_draw(job: tuple[int, np.random.Generator]) -> tuple[list[Statistic], np.ndarray]:
        draw, stream = job
        noise, sds = predictor.noise(draw), np.sqrt(flat.noise_scales[draw])[:, None]

        def measure(rows: np.ndarray, scores: np.ndarray) -> list[Statistic]:
            free = np.broadcast_to(
                observations.design.columns, (len(rows), *observations.design.columns.shape)
            )
            return residuals.measure(rows, free / sds, scores / sds, noise)

        observed, replicated = measure(samples[None] / sds, flat.scores[draw, None]), []
        covariance = fit.model.score_prior.effects.covariance(observations.data)
        root = None if covariance is None else covariance.root(flat.values_at(draw))
        count, step = math.ceil(replicates / len(draws)), max(_BATCH_CELLS // samples.size, 1)
        for start in range(0, count, step):
            checkpoint()
            shape = (min(step, count - start), len(samples))
            rows = noise.draw(stream, (math.prod(shape), samples.shape[1])).reshape(*shape, -1)
            white = stream.standard_normal((*shape, k))
            found = measure(rows, white if root is None else root @ white)
            replicated.append([s.link.forward(s.values) for s in found])
        return observed, np.hstack(replicated)

    with numerics():
        predictor = fit.predictor(most=100)
        flat = predictor.draws
        draws = rng.permutation(len(flat))[: np.clip(replicates // 8, *_DRAWS)]
        results = list(parallel_map(at_draw, zip(draws, rng.spawn(len(draws)), strict=True)))

    observed = [*map(_averaged, zip(*(found for found, _ in results), strict=True))]
    table = pd.DataFrame(
        [
            (s.values[0], *_range(s, replicated, _FALSE_ALARMS / len(observed)))
            for s, replicated in zip(observed, np.hstack([r for _, r in results]), strict=True)
        ],
        pd.Index([s.name for s in observed], name="statistic"),
        ["observed", "low", "high"],
    )
    passed = table["observed"].between(table["low"], table["high"])
    failed = {s.kind for s in observed if not passed[s.name]}
    advice = [
        "" if passed[s.name] else _advice(s, s.values[0] > table["high"][s.name], failed, fit)
        for s in observed
    ]
    table = table.assign(passed=passed, advice=advice)
    if spread := score_spread(fit.model, fit.idata["posterior"].to_dataset()):
        row = spread.ratio, 1.0, spread.limit, not spread.advice, spread.advice
        table.loc["spread of the scores"] = row
    return table


def _averaged(by_draw: tuple[Statistic, ...]) -> Statistic:
    """One draw's statistic has the replicates' distribution, so their mean is less extreme."""
    first = by_draw[0]
    value = first.link.back(np.mean([s.link.forward(s.values) for s in by_draw], axis=0))
    parts = None if first.parts is None else np.mean(np.array([s.parts for s in by_draw]), axis=0)
    return first._replace(values=value, parts=parts)


def _range(statistic: Statistic, replicated: np.ndarray, rate: float) -> list[float]:
    """From a fitted tail, as replicates of large data are too dear to reach so far into it."""
    link, count = statistic.link, len(replicated)
    centre, sd = replicated.mean(), replicated.std(ddof=1) * math.sqrt(1 + 1 / count) + 1e-9
    reach = scipy.stats.t.isf(rate / 2, count - 1)
    if link.bound is None:
        ends = (
            min(centre - reach * sd, replicated.min()),
            max(centre + reach * sd, replicated.max()),
        )
        return link.back(np.array(ends)).tolist()
    gumbel = scipy.stats.gumbel_r
    reach *= (gumbel.isf(rate) - gumbel.mean()) / gumbel.std() / scipy.stats.norm.isf(rate / 2)
    end = max(centre + reach * sd, np.quantile(replicated, 1 - rate))
    return sorted([link.bound, float(link.back(np.array(end)))])


def _advice(statistic: Statistic, is_high: bool, failed: set[str], fit: Fit) -> str:
    kind, value, dimension = statistic.kind, statistic.values[0], statistic.dimension
    observations = fit.observations
    name = observations.features.name
    if kind == "correlation along":
        if fit.model.noise.is_white and is_high:
            model = "" if hasattr(fit.model, "smooth_noise") else "StPCA with "
            remedy = f"try {model}smooth_noise=True (--smooth-noise), or bin the features"
        else:
            remedy = "try another kernel, or bin the features"
        if is_high and "largest residual eigenvalue" in failed:
            remedy += "; a missing smooth component looks the same"
        return (
            f"Neighbouring residuals along {dimension} have a correlation of {value:.2f}, "
            f"{'more' if is_high else 'less'} than the model's noise allows: {remedy}."
        )
    if kind == "largest residual eigenvalue":
        others = failed & {"correlation along", "variance ratio by", "noisiest sample"}
        return (
            f"One direction holds {value:.0%} of the residual variance, so there are too few "
            f"components: try more than {fit.model.n_components}"
            f"{', unless the other failed checks explain it' if others else ''}."
        )
    if statistic.parts is None:
        return (
            f"The residuals have heavy tails (kurtosis {value:.1f}, against 3): look for spikes, "
            "or take logarithms or square roots if the noise grows with the signal."
        )
    largest, smallest = np.nanargmax(statistic.parts), np.nanargmin(statistic.parts)
    if kind == "variance ratio by":
        levels = observations.data[dimension].values
        other = f", or try scale={dimension!r} (--scale {dimension})" * (not fit.model.scale)
        return (
            f"The noise of {dimension} {levels[largest]} has {value:.3g} times the variance of "
            f"{dimension} {levels[smallest]}: rescale or mask it{other}."
        )
    if kind == "noisiest feature":
        return (
            f"The noise at {name(largest)} has {value:.3g} times the average "
            "variance: mask that feature, or if many are uneven try scale='pareto' or 'feature'."
        )
    if kind == "quietest feature":
        return (
            f"The noise at {name(smallest)} has only {value:.2g} of the average "
            "variance: mask flat features (--min-sd), or try scale='pareto' or 'feature'."
        )
    sample = observations.data["sample"].values[largest]
    if kind == "noisiest sample":
        return (
            f"Sample {sample} is outlying, with {value:.3g} times the average residual variance: "
            "inspect it, and refit without it."
        )
    return (
        f"Sample {sample} is outlying, and has a component almost to itself (leverage "
        f"{value:.2f}): inspect it, and refit without it."
        + " Do that first, as it may be why the other checks fail."
        * (len(failed) > 1)
    )
