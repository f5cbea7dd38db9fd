"""The prior density of the scores, with the effects' own hyper-parameters integrated out.

Those are few, so one adapted set of quasi-random nodes serves all the draws of the scores.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats

from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.effects import RowCovariance
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.scores import ScorePrior

REPLICATES = 4  # Independent sets of nodes, whose spread is the error.
_NODES = 64  # In each, for up to two hyper-parameters; twice as many for more.
_FREEDOM = 6  # Of the nodes' Student's t.
_PILOT_DRAWS = 24
_MOST_ROUNDS = 12
_LEAST_EFFECTIVE = 0.25  # Of the nodes, in a round of adaptation.


@dataclass(frozen=True, eq=False)
class ScoreMarginal:
    """For the contrasts of the scores as the sampler has them, up to a constant of n and k."""

    prior: ScorePrior
    observations: Observations

    def log_density(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(replicates, B) estimates for (B, n, k) scores."""
        if not len(self._parameters):
            return np.tile(self._given(rows, np.zeros((1, 0))), (REPLICATES, 1))
        centre, root = self._adapted(rows[:: -(-len(rows) // _PILOT_DRAWS)], rng)
        terms = [self._terms(rows, centre, root, rng)[1] for _ in range(REPLICATES)]
        return scipy.special.logsumexp(terms, axis=1) - math.log(len(terms[0]))

    @cached_property
    def _parameters(self) -> Parameters:
        variables = self.prior.effects.variables()
        return Parameters.of({name: p for v in variables for name, p in v.priors.items()})

    @cached_property
    def _covariance(self) -> RowCovariance | None:
        observations = self.observations
        return self.prior.effects.covariance(observations.data, observations.design.to_rows)

    def _adapted(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' centre and scale, moved from the prior's to the posterior's."""
        centre = self._parameters.centre
        root = np.diag(self._parameters.spread)
        settled = 0
        for _ in range(_MOST_ROUNDS):
            nodes, terms = self._terms(rows, centre, root, rng)
            for power in 0.6 ** np.arange(40):  # A few nodes alone would give no covariance.
                weights = scipy.special.softmax(power * terms, axis=0).mean(1)
                if weights @ weights * _LEAST_EFFECTIVE * len(nodes) < 1:
                    break
            centre = weights @ nodes
            root = np.linalg.cholesky(weights * (nodes - centre).T @ (nodes - centre))
            settled += power == 1
            if settled == 2:
                break
        return centre, root

    def _terms(
        self, rows: np.ndarray, centre: np.ndarray, root: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fresh (J, h) nodes, and their (J, B) log importance ratios."""
        parameters = self._parameters
        h = len(centre)
        uniform = scipy.stats.qmc.Sobol(h, seed=rng).random(2 * _NODES if h > 2 else _NODES)
        white = scipy.stats.t.ppf(uniform.clip(1e-6, 1 - 1e-6), _FREEDOM)
        nodes = centre + white @ root.T
        proposal = scipy.stats.t.logpdf(white, _FREEDOM).sum(1) - np.log(np.diag(root)).sum()
        if parameters.others:
            prior = np.asarray(jax.vmap(parameters.log_prior)(nodes))
        else:
            prior = scipy.stats.norm.logpdf(nodes, parameters.centre, parameters.spread).sum(1)
        prior = np.where(np.isfinite(prior), prior, -1e300)
        return nodes, self._given(rows, nodes) + (prior - proposal)[:, None]

    def _given(self, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """(J, B) log densities at (J, h) coordinates of the hyper-parameters."""
        count, n, k = rows.shape
        covariance = self._covariance
        if covariance is None:
            return self._of_gram(rows.mT @ rows)[None]
        inside = covariance.basis.T @ rows
        outside = rows - covariance.basis @ inside
        outside = outside.mT @ outside
        columns = np.hstack(list(inside))
        densities = np.empty((len(nodes), count))
        for j, node in enumerate(nodes.clip(-40, 25)):  # Beyond, M is singular in floating point.
            checkpoint()
            matrix, total = covariance.inner(self._parameters.values(node))
            root = np.linalg.cholesky(matrix)
            solved = scipy.linalg.solve_triangular(root, columns, lower=True, check_finite=False)
            solved = solved.T.reshape(count, k, -1)
            densities[j] = self._of_gram(total * (outside + solved @ solved.mT))
            densities[j] += k * (n / 2 * np.log(total) - np.log(np.diag(root)).sum())
        return densities

    def _of_gram(self, gram: np.ndarray) -> np.ndarray:
        """The part that depends on (B, k, k) VᵀΩ⁻¹V."""
        freedom = self.prior.tail_freedom(self.observations.design.size)
        if freedom is None:
            return -np.trace(gram, axis1=1, axis2=2) / 2
        return -freedom / 2 * np.linalg.slogdet(np.eye(self.prior.k) + gram)[1]
