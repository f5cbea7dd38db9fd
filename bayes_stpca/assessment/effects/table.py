"""`compare_effects`."""

import math

import numpy as np
import pandas as pd

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.assessment.effects.confounding import caveats
from bayes_stpca.assessment.effects.factors import DECISIVE, BayesFactors, LogFactor
from bayes_stpca.models import priors
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.statistics import INTERVAL
from bayes_stpca.scan.regression import Sandwich
from bayes_stpca.scan.spreads import excess_variance

_HELD_DRAWS = 100
_NOT_COMPUTED = (
    "The components' Bayes factor could not be computed, so the whole one is only a lower bound: "
    "fit with more draws, or fewer components."
)


def compare_effects(fit: Fit, *, seed: int = 0, progress: bool = True) -> pd.DataFrame:
    """Each effect's share of the scores' variance, and the evidence that it exists.

    Parameters
    ----------
    fit
        Of a model with `effects` or a `drift`, by any method, fresh or loaded.
    seed, progress
        As for `nuts`. Where the fit's own draws cannot give a Bayes factor, the model is refitted
        without that effect.

    Returns
    -------
    A row for each effect, with a drift last.

    share, low, high
        The posterior mean and the 90% interval.
    log_bayes_factor, error
        For a difference against none, and the Monte Carlo error, in nats. The Bayes factor is the
        mean of the next two, and NaN if the design leaves nothing to test the effect with. The
        error leaves out the bias of an approximate fit.
    components_log_bayes_factor
        For a shift of the scores, against the same model without the effect. Where the classes or
        the subjects vary more than the model supposes, it is cut to what allows for that.
    local_log_bayes_factor
        For a difference in some window of the features. An effect that only groups the samples,
        as a subject does, has none, and its whole Bayes factor is the components'.
    held
        The share of the raw difference that the components hold. A drift has none.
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
        factors = BayesFactors(fit, rng, bar)
        rows = [_row(fit, name, factors.of(name)) for name in effects.names]
    return pd.DataFrame(rows, pd.Index(effects.names, name="effect"))


def _row(fit: Fit, name: str, of_components: LogFactor) -> dict[str, object]:
    scanner = fit.scanner
    units = scanner.units(name)
    local = math.nan
    whole = of_components
    if not units.is_nuisance:
        local = scanner.log_bayes_factor(name)
        of_components = _guarded(fit, name, of_components)
        whole = whole_factor(of_components, local)

    design = caveats(units, scanner.roles, fit.observations)
    doubts = [f"The fit is not reliable. {problem}" for problem in fit.problems[:1]]
    doubts += whole.problems
    notes = [caveat.sentence for caveat in design]
    notes += [*doubts, *whole.notes, *_remarks(fit)]
    shares = fit.flat_draws(with_loadings=False).variables["effect_share"]
    shares = shares[:, fit.model.score_prior.effects.names.index(name)]
    low, high = np.quantile(shares, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2])
    return {
        "share": shares.mean(),
        "low": low,
        "high": high,
        "log_bayes_factor": whole.value,
        "error": whole.error,
        "components_log_bayes_factor": of_components.value,
        "local_log_bayes_factor": local,
        "held": math.nan if name == fit.model.drift else _held(fit, name),
        "reliable": not (doubts or any(caveat.is_fatal for caveat in design)),
        "note": " ".join(notes),
    }


def whole_factor(of_components: LogFactor, local: float) -> LogFactor:
    """The mean of the two Bayes factors; NaN if there is no local one, as the term is confounded.

    Half of the local one is a lower bound. If that is decisive, a doubt on the other is harmless.
    """
    if math.isnan(local):
        return of_components._replace(value=math.nan, error=math.nan)
    bound = local - math.log(2)
    if math.isfinite(of_components.value):
        value = float(np.logaddexp(of_components.value - math.log(2), bound))
        error = of_components.error * math.exp(of_components.value - value) / 2
        whole = of_components._replace(value=value, error=error)
    else:
        whole = LogFactor(bound, 0.0, of_components.problems or (_NOT_COMPUTED,))
    if not (whole.problems and bound > DECISIVE):
        return whole
    note = "The components' part is in doubt, but the local one is decisive alone."
    return whole._replace(problems=(), notes=(*whole.notes, note, *whole.problems))


def _guarded(fit: Fit, name: str, factor: LogFactor) -> LogFactor:
    """The components' factor, cut to the robust one if the model understates the variance."""
    if name == fit.model.drift:
        return factor
    draws = fit.flat_draws(with_loadings=False)
    medians = {key: float(np.median(values)) for key, values in draws.values.items()}
    others = fit.model.score_prior.effects.without(name).covariance(fit.observations.data)
    excess = excess_variance(fit.scanner, name, None if others is None else others.root(medians))
    if excess is None or not excess.log_bayes_factor < factor.value:
        return factor
    note = (
        f"The scores' difference by {name} has {excess.ratio:.2g} times the variance that the "
        "model supposes, as when one class has a larger spread or subjects differ in few ways, so "
        "the components' Bayes factor is that of tests which allow for it."
    )
    return LogFactor(excess.log_bayes_factor, 0.0, factor.problems, (note,))


def _held(fit: Fit, name: str) -> float:
    """The share of the raw differences' sum of squares that the components remove."""
    scanner = fit.scanner
    units = scanner.units(name)
    weights = Sandwich.of(units, scanner.contrasts(name)).weights
    weights = weights[~np.isnan(weights).any(1)]
    if not len(weights):
        return math.nan
    by_sample = weights @ units.average(np.eye(len(units.row)))
    draws = fit.flat_draws(_HELD_DRAWS)
    raw = by_sample @ scanner.observations.values
    held = np.tensordot(by_sample @ draws.scores, draws.loadings, ((0, 2), (0, 1))) / len(draws)
    return float(np.clip(1 - np.sum((raw - held) ** 2) / max(np.sum(raw**2), 1e-300), 0, 1))


def _remarks(fit: Fit) -> list[str]:
    model = fit.model
    remarks = []
    is_equal = model.has_option("unequal_components") and not model.unequal_components
    if model.n_components > 1 and is_equal:
        remarks.append("Equal components can hide an effect: set unequal_components=True.")
    if not fit.is_exact:
        remarks.append("The fit is an approximation, whose bias the error leaves out.")
    return remarks
