"""A fit's draws as flat arrays, which prediction, checks, ranks, the evidence and figures share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.noise import Covariance
from bayes_stpca.models.parts import FEATURES
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.results import layout


@dataclass(frozen=True, eq=False)
class FlatDraws:
    """B draws, with the chains end to end."""

    model: Model
    observations: Observations
    group: xr.Dataset  # The same, labelled, over (chain, draw) or just draw.

    @classmethod
    def of(
        cls,
        model: Model,
        observations: Observations,
        tree: xr.DataTree,
        most: float = math.inf,
        *,
        with_loadings: bool = True,
    ) -> "FlatDraws":
        """Thinned to about `most`. Only some draws may have kept their loadings and mean."""
        group = layout.with_loadings(tree) if with_loadings else tree["posterior"].to_dataset()
        stride = max(math.ceil(group.sizes["chain"] * group.sizes["draw"] / most), 1)
        return cls(model, observations, group.isel(draw=slice(None, None, stride)))

    @property
    def shape(self) -> tuple[int, ...]:
        """(chains, draws)."""
        return tuple(self.group.sizes[dim] for dim in layout.SAMPLE_DIMS if dim in self.group.dims)

    def __len__(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """(B,) of every hyper-parameter, by its flat name."""
        values = layout.hyperparameter_values(self.model, self.group)
        return {name: value.ravel() for name, value in values.items()}

    @cached_property
    def variables(self) -> dict[str, np.ndarray]:
        """(B, ...) of the model's other variables that have no feature dimensions."""
        declared = (v for v in self.model.variables() if not v.priors and FEATURES not in v.dims)
        return {v.name: self._flat(v.name) for v in declared if v.name in self.group}

    @cached_property
    def scores(self) -> np.ndarray:
        """(B, N, k)."""
        if not self.model.n_components:
            return np.zeros((len(self), len(self.observations.data), 0))
        return self._flat("scores")

    @cached_property
    def loadings(self) -> np.ndarray:
        """(B, k, d)."""
        shape = len(self), self.model.n_components, len(self.observations.scale)
        return layout.flat_loadings(self.group, self.observations.features).reshape(shape)

    @cached_property
    def means(self) -> np.ndarray:
        """(B, d)."""
        return self.observations.features.flatten(self._flat("mean"))

    @cached_property
    def noise_scales(self) -> np.ndarray:
        """(B, N) D's diagonal."""
        ones = np.broadcast_to(1.0, (len(self), len(self.observations.data)))
        return self.variables.get(NOISE_SCALE.name, ones)

    @cached_property
    def cells(self) -> np.ndarray:
        """(B, M) the missing ones."""
        return self._flat(layout.MISSING)

    def data_at(self, draw: int) -> np.ndarray:
        """(N, d) training samples in the model's units, with one draw's missing cells."""
        if layout.MISSING not in self.group:
            return self.observations.values
        return self.observations.completed(self.cells[draw]).values

    def values_at(self, draw: int) -> dict[str, float]:
        """One draw's hyper-parameters."""
        return {name: float(value[draw]) for name, value in self.values.items()}

    def noise_at(self, draw: int) -> Covariance:
        """One draw's noise, for a sample whose scale is one."""
        return self.model.noise.covariance(self.values_at(draw), self.observations.features)

    def adjustment(self, draw: int) -> np.ndarray:
        """(p − 1, d) coefficients of the adjusted columns, at their mean given one draw."""
        weights = self.observations.design.regression(self.noise_scales[draw])[0][1:]
        return weights @ self.data_at(draw) - weights @ self.scores[draw] @ self.loadings[draw]

    def signal(self, draw: int) -> np.ndarray:
        """(N, d) training samples without their noise, in the model's units."""
        signal = self.means[draw] + self.scores[draw] @ self.loadings[draw]
        if self.observations.adjust:
            signal += self.observations.design.columns[:, 1:] @ self.adjustment(draw)
        return signal

    def _flat(self, name: str) -> np.ndarray:
        values = self.group[name].values
        return values.reshape(len(self), *values.shape[len(self.shape) :])
