"""The components' Bayes factor of an effect, against the same model without it.

An effect changes only the scores' prior. With r the ratio of the two priors, the factor is the
harmonic mean of r over the fit's own draws. That is cheap, and right while the two posteriors are
alike, which its weights show. Where they are not, the model is refitted without the effect,
which repeats neither the search for modes nor the tables.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from bayes_stpca._progress import Progress
from bayes_stpca.assessment.effects.marginal import REPLICATES, ScoreMarginal
from bayes_stpca.inference.approximate import laplace
from bayes_stpca.inference.gibbs import sampler as gibbs
from bayes_stpca.inference.marginal_likelihood.bridge import bridge
from bayes_stpca.inference.marginal_likelihood.evidence import MAX_ERROR, estimate_evidence
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.results import statistics
from bayes_stpca.results.fit import Fit
from bayes_stpca.targets.base import MAX_COST
from bayes_stpca.targets.cells.paths import CellPath, path_for

DECISIVE = math.log(100)
_MOST_DRAWS = 1000
_FEWEST_DRAWS = 200
_DRAWS_BUDGET = 4e7  # Of draws x rank² x k.
_LEAST_EFFECTIVE = 0.1  # A share of the draws, as is the next.
_AMPLY_EFFECTIVE = 0.5
_MAX_REWEIGHTED_ERROR = 0.2  # Nats.
_REFIT_CHAINS = 2
_REFIT_WARMUP = 120  # Of chains that start at the fit's draws.
_REFIT_DRAWS = 400
_MAX_R_HAT = 1.05
_LEAST_SHARED = 10  # Draws in the region that the two posteriors share.
_CHEAP_EVIDENCE = 300  # Scores, up to which two whole evidences take seconds.
_NEGLIGIBLE = 1e-13  # An effect's variance.


class LogFactor(NamedTuple):
    """A log Bayes factor, with its Monte Carlo error."""

    value: float
    error: float
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


_NO_EVIDENCE = LogFactor(
    math.nan,
    math.nan,
    (
        "The components' Bayes factor needs the evidence here, which these missing or censored "
        "cells rule out: fit by nuts or gibbs with fewer components, or bin or crop the data.",
    ),
)


@dataclass(eq=False)
class BayesFactors:
    """Of the effects of one fit."""

    fit: Fit
    rng: np.random.Generator
    progress: Progress

    def of(self, name: str) -> LogFactor:
        """By the cheapest way that passes its checks."""
        self.progress.stage(f"Weighing the effect of {name}")
        ratios, error = self._log_ratios(name, self.fit, self._fit_density)
        if inverse := reweighted(-ratios):
            return LogFactor(-inverse.value, math.hypot(inverse.error, error))
        prefix = self.progress.prefix
        self.progress.prefix = f"Without {name}: "
        is_exact = self.fit.is_exact
        factor = self._by_sampling(name, ratios, error) if is_exact else self._by_laplace(name)
        self.progress.prefix = prefix
        return factor

    @cached_property
    def _fit_density(self) -> np.ndarray:
        return self._density(self.fit)

    @property
    def _lacks_evidence(self) -> bool:
        """Whether the missing or censored cells cannot be integrated out."""
        return path_for(self.fit.model, self.fit.observations, MAX_COST) is CellPath.IN_TURNS

    def _density(self, fit: Fit, without: str | None = None) -> np.ndarray:
        """(replicates, chain, draw) prior densities of some fit's scores."""
        prior = self.fit.model.score_prior
        rows = sampled_scores(fit)
        if without is not None:
            prior = replace(prior, effects=prior.effects.without(without))
        flat = rows.reshape(-1, *rows.shape[2:])
        density = ScoreMarginal(prior, fit.observations).log_density(flat, self.rng)
        return density.reshape(-1, *rows.shape[:2])

    def _log_ratios(self, name: str, fit: Fit, whole: np.ndarray) -> tuple[np.ndarray, float]:
        """(chain, draw) values of log r, and the error that they share."""
        reduced = self._density(fit, name)
        error = (whole - reduced).mean((1, 2)).std(ddof=1) / math.sqrt(REPLICATES)
        return scipy.special.logsumexp(whole, 0) - scipy.special.logsumexp(reduced, 0), error

    def _by_sampling(self, name: str, ratios: np.ndarray, error: float) -> LogFactor:
        posterior = self._without(name)
        seed = int(self.rng.integers(2**31))
        brief = Settings(_REFIT_CHAINS, _REFIT_WARMUP, _REFIT_DRAWS, seed=seed)
        refit = self._refit(posterior, brief)
        others, other_error = self._log_ratios(name, refit, self._density(refit))
        # Only the ratios need to have mixed, which a short run can show.
        is_sound = not set(refit.problems) - set(refit.verdict().slow_mixing)
        if is_sound and statistics.mixing(others[None])[0][0] <= _MAX_R_HAT:
            if factor := bridged(ratios, others):
                return LogFactor(factor.value, math.hypot(factor.error, max(error, other_error)))
            low = others.mean()  # Both are bounds, by Jensen's inequality.
            high = ratios.mean()
            size = len(refit.observations.data) * refit.model.n_components
            is_dear = low > 2 * DECISIVE and size > _CHEAP_EVIDENCE
            if is_dear or (low > DECISIVE and self._lacks_evidence):
                note = (
                    f"The components' log Bayes factor is known only to lie between {low:.0f} and "
                    f"{high:.0f}."
                )
                return LogFactor((low + high) / 2, (high - low) / 4, notes=(note,))
        if self._lacks_evidence:
            return _NO_EVIDENCE
        # Only the two whole evidences are left, and they share one set of tables.
        Posterior.behind(self.fit).modes(self.progress)
        return self._difference(self.fit, self._refit(self._without(name), Settings(seed=seed)))

    def _refit(self, posterior: Posterior, settings: Settings) -> Fit:
        """By the fit's own sampler: from the fit's draws, or with its pilots and tables."""
        if self.fit.method == "gibbs":
            return gibbs.sample(posterior, settings, self.progress, start=self.fit)
        return nuts.sample(
            posterior, settings._replace(warmup=None), self.progress, with_estimate=False
        )

    def _by_laplace(self, name: str) -> LogFactor:
        def approximate(posterior: Posterior) -> Fit:
            variant = laplace.resolve_variant(posterior.model, None)
            return laplace.approximate(posterior, variant, 1, 0, self.progress)

        if self._lacks_evidence:
            return _NO_EVIDENCE
        # Both evidences must have the same bias, so any other approximation is replaced.
        variant = laplace.resolve_variant(self.fit.model, None)
        is_laplace = self.fit.method == f"laplace ({variant})"
        whole = self.fit if is_laplace else approximate(Posterior.behind(self.fit))
        return self._difference(whole, approximate(self._without(name)))

    def _difference(self, whole: Fit, reduced: Fit) -> LogFactor:
        a, b = (estimate_evidence(f, "auto", self.rng, self.progress) for f in (whole, reduced))
        value = a.log_evidence - b.log_evidence
        error = math.hypot(a.error, b.error)
        problems = []
        if self.fit.reliable:  # Else the fit's own problem is reported already.
            problems = [f"With the effect: {problem}" for problem in a.problems[:1]]
        problems += [f"Without the effect: {problem}" for problem in b.problems[:1]]
        if not problems and error > max(MAX_ERROR, abs(value) / 10):
            problems.append(f"The error is {error:.1f} nats: take more draws, or fewer components.")
        return LogFactor(value, error, tuple(problems))

    def _without(self, name: str) -> Posterior:
        """The effect is made negligible and not dropped, so that compiled code and tables serve."""
        model: Model = self.fit.model
        key = model.score_prior.effects.key(name)
        is_free = priors.is_free(model.hyperparameters()[key])
        prior = priors.or_log_normal(None, _NEGLIGIBLE, 1.0) if is_free else _NEGLIGIBLE
        return Posterior.behind(self.fit).under_priors_of(model.with_values({key: prior}))


def sampled_scores(fit: Fit) -> np.ndarray:
    """(chain, draw, n, k) contrasts of the scores as the sampler has them, thinned to a budget."""
    prior = fit.model.score_prior
    observations = fit.observations
    rank = sum(z.shape[1] for z in prior.effects.columns(observations.data))
    most = np.clip(_DRAWS_BUDGET / (max(rank, 1) ** 2 * prior.k), _FEWEST_DRAWS, _MOST_DRAWS)
    flat = fit.flat_draws(most, with_loadings=False)
    rows = observations.design.to_rows(flat.scores)
    empty = np.zeros((len(flat), prior.k, 0))
    rows = prior.sampled(Draws(flat.values, rows, empty, flat.variables)).scores
    return rows.reshape(*flat.shape, *rows.shape[1:])


def reweighted(log_weights: np.ndarray) -> LogFactor | None:
    """The log mean of (chain, draw) weights; None if too few of them carry it."""
    value = scipy.special.logsumexp(log_weights) - math.log(log_weights.size)
    weights = np.exp(log_weights - value)
    effective = 1 / np.mean(weights**2)
    error = weights.std() / math.sqrt(statistics.effective_size(weights))
    # Among weights that are nearly equal, the shape of the tail does not matter.
    has_light_tail = statistics.pareto_k(log_weights) <= statistics.MAX_PARETO_K
    least = _LEAST_EFFECTIVE if has_light_tail else _AMPLY_EFFECTIVE
    is_sound = (
        weights.size >= _LEAST_SHARED and effective >= least and error <= _MAX_REWEIGHTED_ERROR
    )
    return LogFactor(float(value), float(error)) if is_sound else None


def bridged(with_effect: np.ndarray, without: np.ndarray) -> LogFactor | None:
    """From (chain, draw) log r under each posterior; None if the two share too few draws."""
    value, error, overlap = bridge(with_effect, without)
    is_sound = overlap * with_effect.size / 2 >= _LEAST_SHARED
    return LogFactor(float(value), float(error)) if is_sound else None
