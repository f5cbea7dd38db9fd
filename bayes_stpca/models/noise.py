"""The noise of one draw or of a batch: white, and perhaps partly smooth."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayes_stpca.solvers.base import Solver


class Noise(NamedTuple):
    """The covariance white·I + smooth·R. The variances are scalars, or columns with one a row."""

    white: Any
    smooth: Any = 0.0
    solver: Solver | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any], solver: Solver | None) -> "Noise":
        """From hyper-parameters that are scalars or (B,)."""
        variances = values["noise_variance"], values.get("smooth_noise_variance", 0.0)
        white, smooth = (np.reshape(v, (-1, 1)) if np.ndim(v) else v for v in variances)
        return cls(white, smooth, solver)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Rows of noise."""
        if self.solver is None:
            return np.sqrt(self.white) * rng.standard_normal(shape)
        return self.solver.draw_sum(rng, self.smooth, self.white, shape)

    def precision(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """The rows times one draw's inverse covariance, and its log determinant."""
        logdet = rows.shape[1] * np.log(self.white)
        if self.solver is None:
            return rows / self.white, logdet
        shifted = self.solver.shifted(self.smooth / self.white)
        return shifted.solve(rows) / self.white, logdet + shifted.logdet
