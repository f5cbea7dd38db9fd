"""The mode of a target and the curvature there."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayes_stpca._runtime import parallel_map
from bayes_stpca.models.draws import Draws
from bayes_stpca.targets.base import Density, Target
from bayes_stpca.targets.search.optimisation import evaluate, optimise

MANY = 600  # Coordinates, beyond which a whole Hessian costs as much as sampling.
_STILL = 1e-3  # Nats gained by a further optimisation.
_NEARLY_STILL = 0.05


class Mode(NamedTuple):
    """A Gaussian at the mode, over the coordinates that are not fixed."""

    point: np.ndarray  # (D,)
    log_density: float
    free: np.ndarray  # The positions of those coordinates.
    root: np.ndarray  # A square root of their covariance.
    converged: bool  # The gradient vanishes and the curvature is negative.

    @property
    def log_evidence(self) -> float:
        """Laplace's estimate, if no coordinate is fixed."""
        volume = len(self.free) / 2 * np.log(2 * np.pi) + np.linalg.slogdet(self.root)[1]
        return float(self.log_density + volume)

    def displaced(self, white: np.ndarray) -> np.ndarray:
        """(S, D) points from (S, len(free)) standardised offsets."""
        points = np.tile(self.point, (len(white), 1))
        points[:, self.free] += white @ self.root.T
        return points


def find_mode(target: Target, point: np.ndarray, *, exact: bool = False) -> Mode:
    """From a point near it, by L-BFGS in coordinates that the curvature whitens anew each time.

    With very many coordinates only the dense ones' curvature is measured, unless it must be
    `exact`.
    """
    density = target.surrogate
    free = np.flatnonzero(~target.is_fixed)
    measured = len(free) if exact or len(free) <= MANY else int(np.sum(free < target.dense_size))
    value = evaluate(density, point)[0]
    for _ in range(5):
        root, is_peak = _covariance_root(density, point, free, target.scale[free], measured)
        before = value
        point, value = optimise(density, point, free, root, excursion=target.excursion)
        if value - before < (_STILL if len(free) <= MANY else _NEARLY_STILL):
            break
    slope = np.linalg.norm(evaluate(density, point)[1][free] @ root)
    return Mode(point, value, free, root, bool(is_peak and slope < 0.1 and np.isfinite(value)))


def still_stands(target: Target, mode: Mode) -> bool:
    """Whether a mode is also that of a target with other tables."""
    slope = evaluate(target.surrogate, mode.point)[1][mode.free] @ mode.root
    return bool(slope @ slope / 2 < _STILL)


def centre_of(target: Target, mode: np.ndarray) -> Draws:
    """What draws are aligned to: the conditional means at the mode, all components anchored."""
    if not target.weak:
        return target.centre(mode)
    anchored = target.anchored()
    free = np.flatnonzero(~anchored.is_fixed)
    scale = anchored.scale[free]
    peak, _ = optimise(
        anchored.surrogate, anchored.start, free, scale, excursion=anchored.excursion
    )
    return anchored.centre(peak)


def _covariance_root(
    density: Density, point: np.ndarray, free: np.ndarray, scale: np.ndarray, measured: int
) -> tuple[np.ndarray, bool]:
    """From differences of the compiled gradient, which saves compiling a Hessian.

    Among the coordinates after the first `measured`, the curvature is taken from `scale`.
    """

    def columns(positions: np.ndarray) -> np.ndarray:
        slopes = np.empty((len(positions), len(free)))
        for row, i in enumerate(positions):
            step = np.zeros(len(point))
            step[free[i]] = 2e-3 * scale[i]
            up = evaluate(density, point + step)[1]
            down = evaluate(density, point - step)[1]
            slopes[row] = (down - up)[free] * scale / 4e-3
        return slopes

    parts = np.array_split(np.arange(measured), -(-measured // 100))
    precision = np.eye(len(free))
    precision[:measured] = np.vstack(list(parallel_map(columns, parts)))
    precision[measured:, :measured] = precision[:measured, measured:].T
    precision = (precision + precision.T) / 2
    try:
        lower = np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        curvatures, axes = np.linalg.eigh(precision)
        return scale[:, None] * axes / np.sqrt(np.abs(curvatures).clip(1e-2)), False
    return scale[:, None] * scipy.linalg.lapack.dtrtri(lower, lower=1)[0].T, True
