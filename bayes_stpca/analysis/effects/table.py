"""`compare_effects`."""

import math

import numpy as np
import pandas as pd

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import Progress, generator, numerics
from bayes_stpca.analysis.effects.confounding import caveats
from bayes_stpca.analysis.effects.factors import DECISIVE, BayesFactors, Factor
from bayes_stpca.analysis.effects.remainder import Remainder, remainders
from bayes_stpca.models import priors
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.statistics import INTERVAL

SIGNIFICANT = 0.01  # For the residuals' test.
_MOSTLY_HELD = 0.9


def compare_effects(
    fit: Fit, *, candidates: int | None = None, seed: int = 0, progress: bool = True
) -> pd.DataFrame:
    """Each effect's share of the scores' variance, and the evidence that it exists.

    Parameters
    ----------
    fit
        Of a model with `effects` or a `drift`, by any method, fresh or loaded.
    candidates
        How many models competed in predicting the first effect, as `choose_model` reports. That
        effect's Bayes factor is divided by it. By default 1, or what `analyse` saved in the fit.
    seed, progress
        As for `nuts`. Where the fit's own draws cannot give a Bayes factor, the model is refitted
        without that effect.

    Returns
    -------
    A row for each effect, with a drift last.

    share, low, high
        The posterior mean and the 90% interval.
    log_bayes_factor, error
        Against the same model without the effect, and the Monte Carlo error, in nats. The error
        leaves out the bias of an approximate fit.
    held, residual_p
        The share of the raw difference that the components hold, and a permutation test of the
        residuals for the rest. A drift has neither.
    reliable, note
        Whether the computation and the study's design support the Bayes factor, and what to know.

    Raises
    ------
    InputError
        If the model has no effects, or an improper prior on one.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> scans = bs.datasets.simulated_scans(60)
    >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), scans, progress=False)
    >>> bool(bs.compare_effects(fit, progress=False).loc["label", "log_bayes_factor"] > 2.3)
    True
    """
    effects = require_fit(fit).model.score_prior.effects
    candidates = fit.idata.attrs.get("candidates", 1) if candidates is None else candidates
    candidates = require_count("candidates", candidates)
    rng = generator(seed, "compare_effects")
    if not effects.names:
        raise InputError(
            "The fit has no effects to compare: refit with a component and some, such as "
            "effects=['label']."
        )
    for variable in effects.variables():
        for name, prior in variable.priors.items():
            priors.require_proper(name, prior, "A Bayes factor is not defined")
    with numerics(), Progress(progress) as bar:
        design = caveats(effects, fit.observations)
        rests = remainders(fit, rng)
        factors = [*map(BayesFactors(fit, rng, bar).of, effects.names)]

    draws = fit.flat_draws(with_loadings=False).variables["effect_share"]
    ends = np.quantile(draws, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], axis=0)
    doubts = [f"The fit is not reliable. {problem}" for problem in fit.problems[:1]]
    rows = []
    for i, (name, factor) in enumerate(zip(effects.names, factors, strict=True)):
        rest = rests.get(name, Remainder(math.nan, math.nan))
        price = candidates if i == 0 and effects.effects else 1
        notes = [caveat.sentence for caveat in design[name]]
        notes += [*doubts, *factor.problems, *factor.notes, *_remainder(fit, name, rest, factor)]
        notes += _remarks(fit, price)
        is_spoilt = any(caveat.is_fatal for caveat in design[name])
        rows.append(
            {
                "share": draws[:, i].mean(),
                "low": ends[0, i],
                "high": ends[1, i],
                "log_bayes_factor": factor.value - math.log(price),
                "error": factor.error,
                "held": rest.held,
                "residual_p": rest.p_value,
                "reliable": not (is_spoilt or doubts or factor.problems),
                "note": " ".join(notes),
            }
        )
    return pd.DataFrame(rows, pd.Index(effects.names, name="effect"))


def _remainder(fit: Fit, name: str, rest: Remainder, factor: Factor) -> list[str]:
    """Of real data a little is always left, which matters only if the effect is in doubt."""
    is_settled = rest.held >= _MOSTLY_HELD and factor.value > DECISIVE
    if is_settled or name == "group" or not rest.p_value <= SIGNIFICANT:
        return []
    remedy = "more components" + ", or white noise" * (not fit.model.noise.is_white)
    return [
        f"The components hold {rest.held:.0%} of the raw difference, and the residuals still "
        f"differ by {name} (p = {rest.p_value:.3f}): try {remedy}."
    ]


def _remarks(fit: Fit, price: int) -> list[str]:
    model = fit.model
    found = []
    is_equal = model.has_option("unequal_components") and not model.unequal_components
    if model.n_components > 1 and is_equal:
        found.append("Equal components can hide an effect: set unequal_components=True.")
    if price > 1:
        found.append(f"The Bayes factor is divided by {price}, for the models that were tried.")
    if not fit.is_exact:
        found.append("The fit is an approximation, whose bias the error leaves out.")
    return found
