"""Posterior predictive checks: whether the model fits the data."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

from bayes_stpca._runtime import checkpoint, generator, numerics, parallel_map
from bayes_stpca.diagnostics import misfit
from bayes_stpca.diagnostics.residuals import ResidualMeter, Statistic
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

    Parameters
    ----------
    fit
        By any method.
    seed
        Decides the draws and the replicated data.

    Returns
    -------
    A row for each statistic: its `observed` value, the predictive range from `low` to `high`,
    whether it `passed`, and if not, `advice` that names the cause and what to try. `expected` is
    the replicates' median, and `factor` is the misfit's size: by how much the model misstates a
    standard deviation. A failure `matters` if that is enough to change conclusions, and `option`
    is the model's argument that addresses it.

    Raises
    ------
    InputError
        If `fit` is not a fit.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> data[4] *= 3
    >>> checks = bs.check_model(bs.laplace(bs.StPCA(0), data, progress=False))
    >>> checks.loc["noisiest sample", "option"]
    'robust'
    """
    observations = require_fit(fit).observations
    k = fit.model.n_components
    rng = generator(seed, "check_model")
    samples = observations.values
    replicates = int(np.clip(_CELLS / samples.size, *_REPLICATES))
    residuals = ResidualMeter(observations.features)

    def at_draw(job: tuple[int, np.random.Generator]) -> tuple[list[Statistic], np.ndarray]:
        draw, stream = job
        noise = predictor.noise(draw)
        sds = np.sqrt(flat.noise_scales[draw])[:, None]

        def measure(rows: np.ndarray, scores: np.ndarray) -> list[Statistic]:
            free = np.broadcast_to(
                observations.design.columns, (len(rows), *observations.design.columns.shape)
            )
            return residuals.measure(rows, free / sds, scores / sds, noise)

        centred = flat.data_at(draw) - observations.offset
        observed = measure(centred[None] / sds, flat.scores[draw, None])
        replicated = []
        covariance = fit.model.score_prior.effects.covariance(observations.data)
        root = None if covariance is None else covariance.root(flat.values_at(draw))
        count = math.ceil(replicates / len(draws))
        step = max(_BATCH_CELLS // samples.size, 1)
        for start in range(0, count, step):
            checkpoint()
            shape = (min(step, count - start), len(samples))
            rows = noise.draw(stream, (math.prod(shape), samples.shape[1])).reshape(*shape, -1)
            white = stream.standard_normal((*shape, k))
            statistics = measure(rows, white if root is None else root @ white)
            replicated.append([s.link.forward(s.values) for s in statistics])
        return observed, np.hstack(replicated)

    with numerics():
        predictor = fit.predictor(most=100)
        flat = predictor.draws
        draws = rng.permutation(len(flat))[: np.clip(replicates // 8, *_DRAWS)]
        results = list(parallel_map(at_draw, zip(draws, rng.spawn(len(draws)), strict=True)))

    observed = [*map(_averaged, zip(*(statistics for statistics, _ in results), strict=True))]
    rows = {}
    by_statistic = np.hstack([replicated for _, replicated in results])
    for s, replicated in zip(observed, by_statistic, strict=True):
        value = s.values[0]
        low, high = _range(s, replicated, _FALSE_ALARMS / len(observed))
        expected = float(s.link.back(np.median(replicated)))
        rows[s.name] = _Check.of(s.kind, value, low, high, expected)
    failed = {s.kind for s in observed if not rows[s.name].passed}
    for s in (s for s in observed if not rows[s.name].passed):
        remedy = misfit.explain(s, s.values[0] > rows[s.name].high, failed, fit)
        rows[s.name] = rows[s.name]._replace(advice=remedy.words, option=remedy.option)
    if spread := score_spread(fit.model, fit.idata["posterior"].to_dataset()):
        row = _Check.of("spread", spread.ratio, 1.0, spread.limit, spread.typical)
        option = "" if row.passed or fit.model.unequal_components else "unequal_components"
        # The scores absorb this misfit, so it changes nothing that is said of the fitted samples.
        row = row._replace(advice=spread.advice, option=option, matters=False)
        rows["spread of the scores"] = row
    return pd.DataFrame(rows.values(), pd.Index(rows, name="statistic"))


class _Check(NamedTuple):
    observed: float
    low: float
    high: float
    passed: bool
    advice: str
    expected: float
    factor: float
    matters: bool
    option: str

    @classmethod
    def of(cls, kind: str, observed: float, low: float, high: float, expected: float) -> "_Check":
        passed = bool(low <= observed <= high)
        factor, is_large = misfit.size(kind, observed, expected)
        return cls(observed, low, high, passed, "", expected, factor, is_large and not passed, "")


def _averaged(by_draw: tuple[Statistic, ...]) -> Statistic:
    """One draw's statistic has the replicates' distribution, so their mean is less extreme."""
    first = by_draw[0]
    value = first.link.back(np.mean([s.link.forward(s.values) for s in by_draw], axis=0))
    parts = None if first.parts is None else np.mean(np.array([s.parts for s in by_draw]), axis=0)
    return first._replace(values=value, parts=parts)


def _range(statistic: Statistic, replicated: np.ndarray, rate: float) -> list[float]:
    """From a fitted tail, as replicates of large data are too dear to reach so far into it."""
    link = statistic.link
    count = len(replicated)
    centre = replicated.mean()
    sd = replicated.std(ddof=1) * math.sqrt(1 + 1 / count) + 1e-9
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
