"""What a model is composed of. Each part declares its variables, and all else loops over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.priors import Prior

Values: TypeAlias = Mapping[str, Array]  # Hyper-parameters by their flat names.
FEATURES = "features"  # Stands in `Variable.dims` for the data's own dimensions.
COMPONENT_PAIRS = ("component", "other_component")  # A matrix that turns with the components.


@dataclass(frozen=True)
class Variable:
    """A variable of the posterior. Its dimensions come after (chain, draw), and say how it aligns.

    A hyper-parameter has `priors`: for each entry in row-major order, its flat name and its prior
    or fixed value. Any other variable comes with the draws, under its own name.
    """

    name: str
    dims: tuple[str, ...] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Along its own dimensions.
    priors: Mapping[str, Prior] = field(default_factory=dict)

    @classmethod
    def scalar(cls, name: str, prior: Prior) -> "Variable":
        """One hyper-parameter."""
        return cls(name, priors={name: prior})

    @classmethod
    def along(cls, dim: str, variables: Mapping[str, "Variable"]) -> "Variable":
        """Like hyper-parameters, one for each label of a new first dimension."""
        first = next(iter(variables.values()))
        priors = {
            flat_name(name, label): prior
            for label, variable in variables.items()
            for name, prior in variable.priors.items()
        }
        return cls(first.name, (dim, *first.dims), {dim: [*variables], **first.labels}, priors)

    @property
    def is_small(self) -> bool:
        """Whether it has few enough entries for a table: none by sample, feature or component."""
        return set(self.dims) <= set(self.labels)


def flat_name(name: str, label: str) -> str:
    """What one entry of a hyper-parameter is called."""
    return f"{name}[{label}]"


class Part:
    """The loadings' prior, the noise or the scores' prior, made of a model's own arguments."""

    def variables(self) -> list[Variable]:
        """What it adds to the posterior."""
        return []

    def defaults(self, observations: Observations) -> dict[str, object]:
        """The model's arguments that it owns, with each default prior filled in."""
        return {}

    def arguments(self, values: Mapping[str, Prior]) -> dict[str, object]:
        """The same arguments, with some hyper-parameters replaced by numbers or priors."""
        return {v.name: values[v.name] for v in self.variables() if v.name in values}


class LoadingPrior(Part, ABC):
    """A prior on the (d, k) loadings."""

    # Whether it is invariant to all rotations of the components, or only to signs and order.
    rotates: ClassVar[bool] = True

    @abstractmethod
    def statements(self, features: Features) -> Callable[[Values], Array]:
        """The NumPyro code that generates (d, k) loadings. It may tabulate, outside any trace."""

    @abstractmethod
    def draw(self, values: Values, features: Features, rng: np.random.Generator) -> np.ndarray:
        """(k, d) loadings from the same prior, at any size."""

    @abstractmethod
    def sites(
        self, values: Values, loadings: np.ndarray, features: Features, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """The values with which `statements` gives these (B, d, k) loadings, by site."""

    def truths(self, loadings: np.ndarray) -> dict[str, np.ndarray]:
        """What else a simulation reports by feature, given its (k, d) loadings."""
        return {}
