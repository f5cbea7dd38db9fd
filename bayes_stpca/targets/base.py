"""The seam between models and inference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import jax
import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.priors import Parameters

TABLE_TOLERANCE = 0.01  # Nats. A fit whose density is further from the direct formula is flagged.
# Of `Target.excursion`: where new coordinates are due, and where a density is not to be believed.
FAR_EXCURSION = 3.0
MAX_EXCURSION = 8.0
# Dense operations in a density with missing cells: what NUTS can afford, and what anything can.
QUICK_COST = 4e6
MAX_COST = 3e8
TOO_COSTLY = (
    "These data have too many features or missing cells for the cells to be integrated out, which "
    "the evidence and outside methods need: bin or crop the data, or compare models by "
    "compare_models(folds=)."
)
_BATCH_NUMBERS = 2**20


class Density(Protocol):
    """A pytree of arrays, so that one compilation serves all data of a shape."""

    def __call__(self, x: jax.Array) -> jax.Array:
        """The log joint density at a flat point. Its integral is the evidence."""


class Job(NamedTuple):
    """Draws that share their dear set-up, and come in batches that fit in memory."""

    indices: np.ndarray
    run: Callable[[np.random.Generator], Iterator[Draws]]
    # From which of its draws are wanted by feature, to quicker jobs that may project the others.
    abridge: Callable[[np.ndarray], list["Job"]] | None = None

    def placed(self, places: np.ndarray) -> "Job":
        """The same work, for draws that go to these places among a larger set."""
        return self._replace(indices=places[self.indices])


class Review(NamedTuple):
    """How well a target's tables serve some points."""

    error: float  # Nats against the direct formula; infinite if points are at a table's edge.
    better: "Target | None" = None  # The same coordinates with tables that should serve them.
    problems: tuple[str, ...] = ()


class Approximation(NamedTuple):
    """An approximate posterior."""

    mode: Draws
    jobs: list[Job]
    log_evidence: float
    problems: list[str]
    table_error: float = 0.0
    notes: tuple[str, ...] = ()


Approximator = Callable[[Observations, int, Progress], Approximation]  # The int counts draws.


class Target(ABC):
    """A posterior on a flat vector, which starts with the free hyper-parameters' coordinates."""

    density: Density
    parameters: Parameters
    start: np.ndarray  # Near the mode.
    scale: np.ndarray  # A guess at the posterior sds.
    is_fixed: np.ndarray  # True where there is no mode to find; these centre on zero.
    dense_size: int  # The leading coordinates, which get a dense metric.
    weak: int  # The components that are too weak, or too close to the next, to anchor.
    max_tree_depth: int = 10
    stride: int = 1  # Leapfrog steps from one leaf of NUTS's tree to the next.
    target_accept: float = 0.85  # Unless the user gives one.
    needs_loadings: bool = False  # Whether `locate` reads them.
    log_density_error: float = 0.0  # The Monte Carlo error of any constant in the density.

    @property
    def surrogate(self) -> Density:
        """The smooth density whose mode and curvature place the sampler."""
        return self.density

    def review(self, points: np.ndarray, progress: Progress) -> Review:
        """Check the density at (S, D) points against the direct formula."""
        return Review(0.0)

    def follow(self, point: np.ndarray, progress: Progress) -> "Target | None":
        """With wider tables around a point that an optimiser took to their edge, if it did."""
        return None

    def excursion(self, point: np.ndarray) -> float:
        """The log of the factor by which the errors of its tables grow at a point."""
        return 0.0

    def restarted(self, point: np.ndarray, progress: Progress) -> "Target | None":
        """In new coordinates, if an optimiser went so far from the pilot that these serve badly."""
        return None

    def narrowed(self, mode: np.ndarray, sd: np.ndarray, progress: Progress) -> "Target":
        """With no wider tables than hyper-parameters with these sds need."""
        return self

    def correction(self, points: np.ndarray, progress: Progress) -> tuple[float, float]:
        """What to add to the log of the density's integral, from (S, D) draws, and its error."""
        return 0.0, self.log_density_error

    def strict_density(self) -> Density:
        """For outside methods: it has true slopes, and is right or else minus infinity."""
        return self.density

    def audit(self, points: np.ndarray) -> Review:
        """Check `strict_density` at (S, D) points where it is finite. Nothing is rebuilt."""
        return Review(0.0)

    @abstractmethod
    def anchored(self) -> "Target":
        """The same posterior with every component anchored, so that it has one mode."""

    @abstractmethod
    def randomise(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`point`, with plausible random values in its fixed coordinates."""

    @abstractmethod
    def centre(self, mode: np.ndarray) -> Draws:
        """The conditional means at the anchored mode. Draws are aligned to their loadings."""

    def estimate(self, centre: Draws) -> Draws:
        """The point estimate that a fit reports."""
        return centre

    @abstractmethod
    def jobs(self, points: np.ndarray) -> list[Job]:
        """The work that completes (S, D) points by drawing what was integrated out."""

    @abstractmethod
    def locate(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        """Points that have the target's distribution if `draws` have the posterior's."""


class Augmented(Target):
    """The posterior given one completion of data with missing cells."""

    @property
    @abstractmethod
    def cells(self) -> np.ndarray:
        """(M,) what stands in the gaps."""

    @abstractmethod
    def given(self, cells: np.ndarray, *, tabulated: bool = True) -> "Augmented":
        """In the same coordinates, for another completion. Only its density needs the tables."""

    @abstractmethod
    def redraw(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """New cells, by a step that keeps their distribution given the point and what was seen."""


class Targets(NamedTuple):
    """A posterior as a sum of targets, one for each of its modes, the heaviest first."""

    targets: list[Target]
    names: list[str]
    problems: tuple[str, ...]  # Found by the search for modes; any makes a fit unreliable.


def batches(count: int, numbers_each: int) -> Iterator[slice]:
    """Slices of `count` draws, each small enough to stay near the processor."""
    size = max(1, min(_BATCH_NUMBERS // max(numbers_each, 1), 500))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def split(indices: np.ndarray, size: int = 500) -> list[np.ndarray]:
    """Indices in even parts of at most `size`, so that several cores can share them."""
    return np.array_split(indices, -(-len(indices) // size))
