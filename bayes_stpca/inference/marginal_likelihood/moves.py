"""Hamiltonian moves of particles, between a Gaussian proposal and the posterior.

At the temperature β they keep N(0, I)·exp(β·ratio) as it is, in the proposal's white coordinates.
They run in NumPy on the density that is already compiled. BlackJAX's would compile it anew, which
takes as long as the moves themselves.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.inference.marginal_likelihood.bridge import log_normal
from bayes_stpca.targets.base import Density
from bayes_stpca.targets.search.optimisation import evaluate_all

NO_DENSITY = -1e30  # Finite, so that a temperature of zero can multiply it.
_TRAVEL = 1.5  # A move goes about this many sds.
_MAX_LEAPS = 30
# Each particle scales the step at random. With one step for all, a particle where the density
# curves sharply never moves, and its copies take over the run.
_JITTER = (0.2, 1.5)


class Stage(NamedTuple):
    """A temperature, and the step size that suits it."""

    temperature: float
    step: float

    @property
    def leaps(self) -> int:
        """The steps of one move."""
        return min(math.ceil(_TRAVEL / self.step), _MAX_LEAPS)


class Particles(NamedTuple):
    """White points, with the log ratio of the posterior to the proposal, and its gradient."""

    y: np.ndarray
    ratios: np.ndarray
    slopes: np.ndarray

    @classmethod
    def at(cls, density: Density, proposal: Geometry, y: np.ndarray) -> "Particles":
        """At (S, D) white points. The ratio leaves out the proposal's `log_volume`."""
        x, log_slopes = proposal.forward(y)
        values, gradients = evaluate_all(density, x)
        ratios = np.fmax(values + log_slopes - log_normal(y), NO_DENSITY)
        return cls(y, ratios, proposal.pull_back(y, gradients) + y)

    def energies(self, temperature: float, momenta: np.ndarray) -> np.ndarray:
        """(S,) the Hamiltonian."""
        return -log_normal(self.y) - log_normal(momenta) - temperature * self.ratios

    def taken(self, indices: np.ndarray) -> "Particles":
        """Those at these positions."""
        return Particles(*(array[indices] for array in self))


Evaluate = Callable[[np.ndarray], Particles]


def moved(
    at: Evaluate,
    particles: Particles,
    stage: Stage,
    rng: np.random.Generator,
    jitter: tuple[float, float] = _JITTER,
) -> tuple[Particles, float]:
    """After one move at the stage's temperature; and the acceptance rate.

    The proposal's part of the motion is an exact rotation, so only the ratio limits the step.
    """
    count = len(particles.y)
    steps = stage.step * rng.uniform(*jitter, (count, 1))
    cos = np.cos(steps)
    sin = np.sin(steps)
    kick = stage.temperature * steps / 2
    end = particles
    momenta = rng.standard_normal(particles.y.shape)
    before = particles.energies(stage.temperature, momenta)
    with np.errstate(all="ignore"):  # A diverging particle is rejected.
        for _ in range(stage.leaps):
            momenta = momenta + kick * end.slopes
            position = cos * end.y + sin * momenta
            momenta = cos * momenta - sin * end.y
            end = at(position)
            momenta += kick * end.slopes
        gains = before - end.energies(stage.temperature, momenta)
        chances = np.nan_to_num(np.exp(gains.clip(max=0)))
    both = Particles(*map(np.concatenate, zip(particles, end, strict=True)))
    is_accepted = rng.random(count) < chances
    return both.taken(np.arange(count) + count * is_accepted), float(chances.mean())
