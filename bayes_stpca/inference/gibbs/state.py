"""Where a chain stands."""

from dataclasses import dataclass

import numpy as np


@dataclass(eq=False)
class State:
    """What a sweep carries to the next, apart from the data. Moves replace the arrays whole."""

    x: np.ndarray  # (h,) the free hyper-parameters' coordinates.
    scores: np.ndarray  # (N, k). With unequal components they are VΣ^½.
    log_scales: np.ndarray  # (N,) of the noise; zeros unless the model is robust.

    @property
    def weights(self) -> np.ndarray:
        """The (N,) diagonal of D⁻¹."""
        return np.exp(-self.log_scales)
