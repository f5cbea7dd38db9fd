"""Moves of the scores and of their prior's hyper-parameters.

The scores and the loadings pin each other down, so drawing them in turn never changes how they
share the signal between them. The moves that do so have the loadings integrated out.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayes_stpca.inference.gibbs.collapsed import Collapsed
from bayes_stpca.inference.gibbs.hyperparameters import OF_LOADINGS, Hyperparameters
from bayes_stpca.inference.gibbs.state import State
from bayes_stpca.inference.gibbs.steps import Relaxation, Slice, accepts, drift_share
from bayes_stpca.targets.stpca.likelihood import Problem

_RESHAPE_ACCEPTANCE = 0.65


class ScoreLaw:
    """The prior of the scores' n contrasts, which depends on them through Γ = VᵀΩ⁻¹V alone."""

    def __init__(self, problem: Problem, hyper: Hyperparameters) -> None:
        design = problem.observations.design
        prior = problem.model.score_prior
        self.n = design.size
        self.k = problem.k
        self.freedom = prior.tail_freedom(self.n)  # None for equal components.
        self.free = np.linalg.qr(design.columns)[0]
        names = [name for variable in prior.effects.variables() for name in variable.priors]
        self._values = hyper.reader(names)
        self.positions = hyper.parameters.index(names)  # Of those that are free.
        self._covariance = prior.effects.covariance(problem.observations.data, design.to_rows)
        self._basis = np.zeros((len(design.data), 0))
        if self._covariance is not None:
            self._basis = design.to_samples(self._covariance.basis)

    def split(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (r, k) part that effects may explain, and the Gram matrix of the rest."""
        inside = self._basis.T @ scores
        outside = scores - self.free @ (self.free.T @ scores) - self._basis @ inside
        return inside, outside.T @ outside

    def gram(
        self, x: np.ndarray, inside: np.ndarray, outside: np.ndarray
    ) -> tuple[np.ndarray, float, float]:
        """Γ, Ω's total, and the determinant's term −k/2·log|Ω|."""
        if self._covariance is None:
            return outside, 1.0, 0.0
        matrix, total = self._covariance.inner(self._values(x))
        root, solved, failed = lapack.dposv(matrix, inside)
        if failed:
            return outside, 1.0, -math.inf
        log_root = np.log(root.diagonal()).sum()
        normaliser = self.k * (self.n / 2 * math.log(total) - log_root)
        return total * (outside + inside.T @ solved), float(total), float(normaliser)

    def log_kernel(self, eigenvalues: np.ndarray) -> float:
        """The log density's other term, from Γ's eigenvalues."""
        if self.freedom is None:
            return -0.5 * float(eigenvalues.sum())
        return -self.freedom / 2 * float(np.log1p(eigenvalues).sum())

    def log_density(self, state: State) -> float:
        """Up to a constant."""
        gram, _, normaliser = self.gram(state.x, *self.split(state.scores))
        return normaliser + self.log_kernel(np.linalg.eigvalsh(gram))

    def log_volume(self, state: State, strengths: np.ndarray) -> float:
        """About that of the scores given the loadings, whose WᵀC⁻¹W is `strengths`."""
        gram, total, _ = self.gram(state.x, *self.split(state.scores))
        precision = total * np.eye(self.k)
        if self.freedom is not None:
            precision = total * self.freedom * np.linalg.inv(np.eye(self.k) + gram)
        each = np.linalg.slogdet(precision + state.weights[:, None, None] * strengths)[1]
        return -self.n * float(each.mean()) / 2

    def shifts(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """(N, r) Z and the total, such that Ω = (I + ZZᵀ) / total between the contrasts."""
        if self._covariance is None:
            return self._basis, 1.0
        matrix, total = self._covariance.inner(self._values(x))
        values, vectors = np.linalg.eigh(matrix)
        return self._basis @ (vectors * np.sqrt((values - 1).clip(0))), float(total)

    def draw_root(self, state: State, rng: np.random.Generator) -> np.ndarray:
        """A (k, k) root of Σ, which given the scores is inverse Wishart; I for equal components."""
        if self.freedom is None:
            return np.eye(self.k)
        scale = np.eye(self.k) + self.gram(state.x, *self.split(state.scores))[0]
        bartlett = np.tril(rng.standard_normal((self.k, self.k)), -1)
        bartlett += np.diag(np.sqrt(rng.chisquare(self.freedom - np.arange(self.k))))
        return np.linalg.solve(bartlett, np.linalg.cholesky(scale).T).T

    def draw_rows(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The (N, k) means and the (k, k) precision of the rows, which are then independent.

        It draws Σ and the intercepts, given the scores.
        """
        root = self.draw_root(state, rng)
        shifts, total = self.shifts(state.x)
        columns = np.hstack([self.free, shifts])
        has_prior = np.arange(columns.shape[1]) >= self.free.shape[1]
        matrix = columns.T @ columns + np.diag(1.0 * has_prior)
        noise = np.linalg.cholesky(matrix / total) @ rng.standard_normal((len(matrix), self.k))
        intercepts = np.linalg.solve(matrix, columns.T @ state.scores + noise @ root.T)
        return columns @ intercepts, total * np.linalg.inv(root @ root.T)


def redraw_scores(
    state: State,
    law: ScoreLaw,
    pulls: np.ndarray,
    gram: np.ndarray,
    relaxation: Relaxation,
    rng: np.random.Generator,
) -> None:
    """Draw V given the loadings.

    `pulls` is the (N, k) (X − AB)C⁻¹W, and `gram` is WᵀC⁻¹W. On the axes where that and Σ are both
    diagonal, each column of V is a regression with random intercepts: V = Zb + e. The design's
    columns join Z with a flat prior, since only the contrasts count.
    """
    root = law.draw_root(state, rng)
    strengths, turn = np.linalg.eigh(root.T @ gram @ root)
    strengths = strengths.clip(1e-12)
    axes = root @ turn
    shifts, total = law.shifts(state.x)
    columns = np.hstack([law.free, shifts])
    weights = state.weights
    pulled = (pulls @ axes).T * weights
    precisions = total + strengths[:, None] * weights  # (k, N), given b.

    shares = total / precisions
    matrices = (columns.T * (shares * strengths[:, None] * weights)[:, None]) @ columns
    at = np.arange(law.free.shape[1], columns.shape[1])
    matrices[:, at, at] += total
    white = rng.standard_normal((law.k, columns.shape[1], 1))
    right = (1 - relaxation.kept) * ((shares * pulled) @ columns)[..., None]
    right += relaxation.fresh * np.linalg.cholesky(matrices) @ white
    intercepts = np.linalg.solve(matrices, right)[..., 0]

    drawn = shares * (intercepts @ columns.T) + (1 - relaxation.kept) * pulled / precisions
    drawn += relaxation.fresh * rng.standard_normal(drawn.shape) / np.sqrt(precisions)
    state.scores = relaxation.kept * state.scores + drawn.T @ axes.T


class _Tangent(NamedTuple):
    """The log posterior of V·exp(ε/2) around ε = 0, for a symmetric ε on the axes E."""

    height: float
    drift: np.ndarray  # (k, k) the whitened Newton step.
    roots: np.ndarray  # (k, k) the square roots of each entry's information.

    @classmethod
    def at(
        cls, collapsed: Collapsed, spectra: tuple[np.ndarray, ...], gram: np.ndarray, law: ScoreLaw
    ) -> "_Tangent":
        prior, noise = spectra
        signal = collapsed.sizes[:, None] * prior
        total = noise + signal
        gains = signal / total
        standard = collapsed.along / np.sqrt(total)
        eigenvalues, vectors = np.linalg.eigh(gram)
        height = (
            law.log_kernel(eigenvalues) - (np.log(total).sum() + np.vdot(standard, standard)) / 2
        )

        vectors = collapsed.axes.T @ vectors
        if law.freedom is None:
            slopes = eigenvalues
            curvatures = (eigenvalues + law.n) / 2
        else:
            slopes = law.freedom * eigenvalues / (1 + eigenvalues)
            curvatures = slopes / (1 + eigenvalues) + 1
        loadings = np.sqrt(gains) * standard
        gradient = loadings @ loadings.T - (vectors * slopes) @ vectors.T
        gradient += np.diag(law.n - gains.sum(1))
        # Between a strong and a weak component, the mean keeps ε's square from upsetting the first.
        quarter_roots = (((gains**2).sum(1) + vectors**2 @ curvatures) / 2) ** 0.25
        roots = np.outer(quarter_roots, quarter_roots)
        drift = gradient / (2 * roots)
        drift *= drift_share(np.vdot(drift, drift), law.k * (law.k + 1) // 2)
        log_roots = (law.k + 1) * np.log(quarter_roots).sum()
        return cls(float(height + log_roots), drift, roots)


class ScoreMoves:
    """One chain's moves of the scores within their own span."""

    def __init__(self, law: ScoreLaw, hyper: Hyperparameters) -> None:
        self._law = law
        self._hyper = hyper
        self._reach = 0.5
        self._effects = [Slice(10.0) for _ in law.positions]
        self._trade = Slice()
        self._direction = hyper.direction(OF_LOADINGS)
        self._is_even = hyper.scales_evenly(OF_LOADINGS)

    def reshape(
        self, state: State, collapsed: Collapsed, rng: np.random.Generator, rate: float
    ) -> Collapsed:
        """Propose V·exp(ε/2), which has the Jacobian exp(n·tr ε / 2), by a noisy Newton step."""
        law = self._law
        spectra = collapsed.spectra(self._hyper.variances(state.x)[0])
        gram = law.gram(state.x, *law.split(state.scores))[0]
        here = _Tangent.at(collapsed, spectra, gram, law)
        reach = min(self._reach * rng.uniform(0.5, 1.5), 1.0)
        spread = math.sqrt(reach * (2 - reach))
        white = rng.standard_normal((law.k, law.k))
        white = (white + white.T) / 2
        step = (reach * here.drift + spread * white) / here.roots

        exponents, vectors = np.linalg.eigh(step)
        factor = (vectors * np.exp(exponents / 2)) @ vectors.T
        left, singular, right = np.linalg.svd(np.sqrt(collapsed.sizes)[:, None] * factor)
        proposal = collapsed._replace(
            sizes=singular**2, axes=collapsed.axes @ right.T, along=left.T @ collapsed.along
        )
        factor = collapsed.axes @ factor @ collapsed.axes.T
        there = _Tangent.at(proposal, spectra, factor @ gram @ factor, law)
        back = (there.roots * (right @ step @ right.T) + reach * there.drift) / spread
        log_ratio = there.height - here.height + law.n * exponents.sum() / 2
        is_taken = accepts(log_ratio + (np.vdot(white, white) - np.vdot(back, back)) / 2, rng)
        self._reach = min(self._reach * math.exp(rate * (is_taken - _RESHAPE_ACCEPTANCE)), 2.0)
        if not is_taken:
            return collapsed
        state.scores = state.scores @ factor
        return proposal

    def move_effects(
        self, state: State, collapsed: Collapsed, rng: np.random.Generator, adapts: bool
    ) -> Collapsed:
        """Slice each hyper-parameter of the effects, with their own shifts integrated out.

        Ω is divided by its total, so a larger effect leaves a sample less variance of its own. The
        scores shrink to match, and the loadings' variances grow, which keeps the likelihood.
        """
        law = self._law
        for position, line in zip(law.positions, self._effects, strict=True):
            tried: dict[float, tuple[np.ndarray, float, float]] = {}
            log_density = partial(
                self._with_effect, state.x, law.split(state.scores), position, tried
            )
            state.x, growth, _ = tried[line.step(log_density, rng, adapts)]
            collapsed = _grown(state, collapsed, growth)
        return collapsed

    def trade(
        self, state: State, collapsed: Collapsed, rng: np.random.Generator, adapts: bool
    ) -> Collapsed:
        """Slice the scores' common size against the loadings' variances in every level."""
        law = self._law
        hyper = self._hyper
        eigenvalues = np.linalg.eigvalsh(law.gram(state.x, *law.split(state.scores))[0])

        def log_density(growth: float) -> float:
            x = state.x - growth * self._direction
            factor = math.exp(growth)
            height = hyper.log_prior(x) + law.log_kernel(factor * eigenvalues)
            if not self._is_even:
                grown = collapsed._replace(sizes=factor * collapsed.sizes)
                height += grown.log_likelihoods(hyper.variances(x)[0]).sum()
            return height + law.n * law.k * growth / 2

        growth = self._trade.step(log_density, rng, adapts)
        state.x = state.x - growth * self._direction
        return _grown(state, collapsed, growth)

    def _with_effect(
        self,
        start: np.ndarray,
        parts: tuple[np.ndarray, np.ndarray],
        position: int,
        tried: dict[float, tuple[np.ndarray, float, float]],
        distance: float,
    ) -> float:
        """The log density there. `tried` gains the point, the scores' log growth and Ω's total."""
        law = self._law
        x = start.copy()
        x[position] += distance
        gram, total, normaliser = law.gram(x, *parts)
        growth = 0.0
        if self._is_even and distance:  # Else the likelihood would change with the scores' size.
            growth = math.log(tried[0.0][2] / total)
        x -= growth * self._direction
        tried[distance] = x, growth, total
        height = law.log_kernel(math.exp(growth) * lapack.dsyev(gram, compute_v=False)[0])
        return height + normaliser + self._hyper.log_prior(x) + law.n * law.k * growth / 2


def _grown(state: State, collapsed: Collapsed, growth: float) -> Collapsed:
    """Multiply the scores' variance by exp(growth)."""
    state.scores = state.scores * math.exp(growth / 2)
    return collapsed._replace(sizes=collapsed.sizes * math.exp(growth))
