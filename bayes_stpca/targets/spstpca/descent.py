"""SpStPCA's MAP estimate.

EM crawls along the scale and rotation of W when d is large. So the M-step is kept, and EM's own
bound, with W minimised out, is descended by L-BFGS in the scores' moments and the noise variance.
It is smooth in these, and has the posterior's modes.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayes_stpca._runtime import checkpoint
from bayes_stpca.models import ppca
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.spstpca.lasso import DualAscent, Lasso

_TOLERANCE = 1e-6  # The distance left to the mode, roughly in posterior sds.
_ENOUGH = 1e-2  # The distance that counts as converged if the search can get no closer.
_MAX_EVALUATIONS = 2000
_MAX_STEPS = 30_000  # Within all the M-steps together.
_MAX_TRIALS = 25
_MEMORY = 80
_PATIENCE = 20
_MAX_TURN = 0.2  # Of a step, relative to the scores, so that it stays in the start's basin.
_NOISE_RANGE = 28.0  # Of log σ² about the log of the data's mean square.


class SparseProblem(NamedTuple):
    """The posterior of W and σ² at a fixed K and b."""

    rows: np.ndarray  # (n, d), with zero mean.
    covariance: Spectral  # K itself, which may be singular.
    l1_scale: float  # b, which may be infinite.
    noise_prior: Callable[[np.ndarray], np.ndarray] | None  # Log density of σ²; None fixes σ².


class SparseMode(NamedTuple):
    """A local maximum of the posterior."""

    loadings: np.ndarray  # (k, d), with exact zeros.
    noise_variance: float
    converged: bool


def find_map(
    problem: SparseProblem,
    loadings: np.ndarray,
    noise_variance: float,
    m_step: Callable[[Spectral, float, np.ndarray], Lasso] = DualAscent,
) -> SparseMode:
    """The mode that descent reaches from this start. A column that starts at zero stays there."""
    loadings = np.array(loadings, dtype=float)
    lasso = m_step(problem.covariance, 1 / problem.l1_scale, loadings)
    return descend(problem, lasso, loadings, noise_variance)


class _Evaluation(NamedTuple):
    """The bound at one place. Steps and gradients are flat: in `moments`, `turn`, then log σ²."""

    moments: np.ndarray  # (n + k, k): the scores' means, over a root of n times their covariance.
    turn: np.ndarray  # (k, k) rotation of the moments, apart so that steps follow its curve.
    log_noise: float
    loadings: np.ndarray
    value: float
    gradient: np.ndarray
    error: float  # Of the M-step.


class _Bound:
    """EM's bound on the negative log posterior, minimised over W."""

    def __init__(self, problem: SparseProblem, lasso: Lasso, noise_variance: float) -> None:
        self.problem = problem
        self.lasso = lasso
        self.evaluations = 0
        self.total = float(np.vdot(problem.rows, problem.rows))
        self.limits = (np.log(noise_variance),) * 2
        if problem.noise_prior is not None:
            self.limits = _support(problem.noise_prior, self.total / problem.rows.size)

    def at(
        self, moments: np.ndarray, turn: np.ndarray, log_noise: float, slack: float
    ) -> _Evaluation:
        """Evaluate, with the M-step solved to within `slack`."""
        checkpoint()
        self.evaluations += 1
        rows = self.problem.rows
        prior = self.problem.noise_prior
        n = len(self.problem.rows)
        log_noise = float(np.clip(log_noise, *self.limits))
        y = moments @ turn
        noise = np.exp(log_noise)
        a = y.T @ y
        w, value, error = self.lasso.solve(a / noise, (y[:n] / noise).T @ rows, slack)
        gram = w @ w.T / noise
        projected = rows @ w.T / noise
        value += 0.5 * (self.total / noise + rows.size * log_noise + np.trace(a))
        value -= n * np.linalg.slogdet(y[n:])[1]
        slope = y + y @ gram - np.vstack([projected, n * np.linalg.inv(y[n:]).T])
        noise_slope = 0.0
        if prior is not None:
            misfit = self.total / noise - 2 * np.vdot(y[:n], projected) + np.vdot(a, gram)
            near = np.clip(log_noise + np.array([-1e-4, 0, 1e-4]), *self.limits)
            low, centre, high = prior(np.exp(near))
            value -= centre
            noise_slope = 0.5 * (rows.size - misfit) - (high - low) / (near[2] - near[0])
            if log_noise == self.limits[int(noise_slope < 0)]:
                noise_slope = 0.0
        torque = y.T @ slope
        gradient = np.r_[(slope @ turn.T).ravel(), (torque - torque.T).ravel() / 2, noise_slope]
        return _Evaluation(moments, turn, log_noise, w, value, gradient, error)

    def after_e_step(self, w: np.ndarray, log_noise: float, slack: float) -> _Evaluation:
        """Evaluate at the scores' posterior given these loadings."""
        identity = np.eye(len(w))
        noise = np.exp(log_noise)
        lower = np.linalg.cholesky((identity + w @ w.T / noise) / len(self.problem.rows))
        means = ppca.scores(self.problem.rows, w, noise)
        return self.at(np.vstack([means, np.linalg.inv(lower)]), identity, log_noise, slack)

    def is_spent(self) -> bool:
        """Whether the search has had all the work that it may."""
        return self.evaluations > _MAX_EVALUATIONS or self.lasso.steps > _MAX_STEPS

    def moved(self, point: _Evaluation, step: np.ndarray, slack: float) -> _Evaluation:
        """Evaluate one step away."""
        shift, spin, noise = _parts(point, step)
        turn = point.turn @ scipy.linalg.expm((spin - spin.T) / 2)
        return self.at(point.moments + shift, turn, point.log_noise + noise, slack)

    def precondition(self, point: _Evaluation, gradient: np.ndarray) -> np.ndarray:
        """A guess at the inverse Hessian: EM's step, plus steps in the scale and rotation of W."""
        slope, torque, noise = _parts(point, gradient)
        w = point.loadings
        y = point.moments @ point.turn
        slope = slope @ point.turn
        precision = np.eye(len(w)) + w @ w.T / np.exp(point.log_noise)
        squares = np.sum(y**2, 0)
        penalty = np.abs(w).sum(1) / self.problem.l1_scale
        stretch = y.T @ slope
        shift = np.linalg.solve(precision, slope.T).T
        shift += y @ ((stretch + stretch.T) / (4 * np.add.outer(squares, squares)))
        stiffness = penalty + np.abs(stretch).sum(1) + 1e-3
        spin = 2 * torque / np.add.outer(stiffness, stiffness) * np.outer(w.any(1), w.any(1))
        return np.r_[
            (shift @ point.turn.T).ravel(), spin.ravel(), 2 * noise / self.problem.rows.size
        ]


def descend(
    problem: SparseProblem, lasso: Lasso, loadings: np.ndarray, noise_variance: float
) -> SparseMode:
    """`find_map` with a given method for the M-step."""
    bound = _Bound(problem, lasso, noise_variance)
    slack = 1e-2
    point = bound.after_e_step(loadings, np.log(noise_variance), slack)
    live = loadings.any(1)
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    values: deque[float] = deque(maxlen=_PATIENCE)
    while True:
        if np.any(live & ~point.loadings.any(1)):  # A column has died, and the past misleads.
            live &= point.loadings.any(1)
            point = bound.after_e_step(point.loadings, point.log_noise, slack)
            history.clear()
        distance = np.sqrt(point.gradient @ bound.precondition(point, point.gradient))
        left = max(distance, point.error)
        values.append(point.value)
        stalled = len(values) == _PATIENCE and values[0] - values[-1] < 1e-8 and left < _ENOUGH
        if left < _TOLERANCE or stalled or bound.is_spent():
            break
        slack = min(slack, 0.01 * max(distance, _TOLERANCE))
        step, trial = _search(bound, point, _direction(bound, point, history), slack)
        if trial is point:  # The gradient misled: solve the M-step more closely, and start afresh.
            slack = max(slack / 10, _TOLERANCE / 1e4)
            trial = bound.at(point.moments, point.turn, point.log_noise, slack)
            history.clear()
        elif (change := trial.gradient - point.gradient) @ step > -1e-3 * point.gradient @ step:
            history.append((step, change))
        point = trial
    if problem.noise_prior is not None:
        noise_variance = np.exp(point.log_noise)
    return SparseMode(point.loadings, float(noise_variance), bool(left < _ENOUGH))


def _direction(
    bound: _Bound, point: _Evaluation, history: deque[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """L-BFGS's step."""
    step = -point.gradient
    weights = []
    for move, change in reversed(history):
        weights.append(move @ step / (move @ change))
        step = step - weights[-1] * change
    step = bound.precondition(point, step)
    for (move, change), weight in zip(history, reversed(weights), strict=True):
        step = step + (weight - change @ step / (move @ change)) * move
    return step


def _search(
    bound: _Bound, point: _Evaluation, step: np.ndarray, slack: float
) -> tuple[np.ndarray, _Evaluation]:
    """A multiple of the step that meets the weak Wolfe conditions, and where it leads.

    Bracketing matters at large b, where the bound is nearly kinked along rotations.
    """
    shift, spin, noise = _parts(point, step)
    moved, size = (np.linalg.norm(y @ point.turn, axis=0) for y in (shift, point.moments))
    longest = _MAX_TURN / max((moved / size).max() / 2, np.abs(spin).max(), abs(noise) / 5, 1e-12)
    slope = point.gradient @ step
    rounding = 1e-14 * bound.total / np.exp(point.log_noise)
    low = 0.0
    high = np.inf
    length = min(1.0, longest)
    best = point
    for _ in range(_MAX_TRIALS):
        trial = bound.moved(point, length * step, slack)
        rise = trial.value - point.value
        after = trial.gradient @ step
        # Near the mode the values drown in rounding and in the M-step's error, but slopes do not.
        blur = rounding + 100 * (point.error**2 + trial.error**2)
        if rise <= 1e-4 * length * slope - blur or (rise <= blur and after <= -0.9 * slope):
            low = length
            best = trial
            if after >= 0.9 * slope or length == longest:
                break
        else:
            high = length
        if bound.is_spent():
            break
        length = min(4 * low, longest) if high == np.inf else low + (high - low) / (2 if low else 4)
    return low * step, best


def _parts(point: _Evaluation, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    size = point.moments.size
    shift = flat[:size].reshape(point.moments.shape)
    spin = flat[size:-1].reshape(point.turn.shape)
    return shift, spin, flat[-1]


def _support(prior: Callable[[np.ndarray], np.ndarray], variance: float) -> tuple[float, float]:
    """The limits of log σ² within which its prior is positive."""
    grid = np.log(variance) + np.linspace(-_NOISE_RANGE, _NOISE_RANGE, 20_001)
    with np.errstate(all="ignore"):
        inside = grid[np.isfinite(prior(np.exp(grid)))]
    return inside[0], inside[-1]
