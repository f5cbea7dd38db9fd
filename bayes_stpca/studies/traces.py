"""Summaries of e-nose traces that know the sensors' physics (Skinner's thesis, section 2.3.6).

Time is the last axis of `traces`. A trace is measured from its first value, and may rise or fall.
"""

import numpy as np

_ITERATIONS = 40
# Of (amplitude, onset, log duration, log decay), in units of the peak and of the record's length.
# A trace unlike the model would otherwise send them to infinity.
_LOWER = np.array([0, 0, np.log(1e-3), np.log(1e-3)])
_UPPER = np.array([1e3, 1, 0, np.log(10)])


def peak_height(traces: np.ndarray) -> np.ndarray:
    """The largest departure of each trace from its first value, with its sign."""
    response = traces - traces[..., :1]
    peak = np.abs(response).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(response, peak, axis=-1)[..., 0]


def fit_lorentzian(traces: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Least-squares estimates of (β, t₀, T, τ), on a last axis, in the model of Carmel et al.:

        R(t) = βτ [arctan((t - t₀)₊ / τ) - arctan((t - t₀ - T)₊ / τ)].

    Real sensors do not return to their baseline, so, as in the thesis, the fit stops where a trace
    has fallen back to half its peak.
    """
    flat = traces.reshape(-1, len(time))
    height = peak_height(flat)
    response = (flat - flat[:, :1]) / np.where(height == 0, 1, height)[:, None]
    span = time[-1] - time[0]
    t = (time - time[0]) / span

    peak = t[response.argmax(axis=1)]
    fitted = np.cumsum((t > peak[:, None]) & (response < 0.5), axis=1) == 0
    onset = t[(response > 0.1).argmax(axis=1)]
    halfway = t[(response > 0.5).argmax(axis=1)]
    quick = np.maximum(halfway - onset, t[1])
    slow = np.maximum(t[fitted.sum(axis=1) - 1] - halfway, t[1])

    # A quick rise with a slow recovery has two minima: a long exposure with a short decay, and a
    # short exposure with a long decay. Start near each.
    fits = []
    for duration, decay in [(slow, quick), (2 * quick, slow)]:
        amplitude = 1 / np.arctan(duration / decay)
        start = np.column_stack([amplitude, onset - t[1], np.log(duration), np.log(decay)])
        fits.append(_least_squares(start, t, response, fitted))
    (first, first_cost), (second, second_cost) = fits
    amplitude, onset, log_duration, log_decay = np.where(
        first_cost <= second_cost, first.T, second.T
    )
    duration, decay = span * np.exp([log_duration, log_decay])
    estimates = [height * amplitude / decay, time[0] + span * onset, duration, decay]
    return np.column_stack(estimates).reshape(*traces.shape[:-1], 4)


def _curves(parameters: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The model's curves (traces x times) and their Jacobians (traces x 4 x times)."""
    amplitude, onset, log_duration, log_decay = parameters.T[:, :, None]
    duration = np.exp(log_duration)
    decay = np.exp(log_decay)
    rise = np.maximum(t - onset, 0) / decay
    fall = np.maximum(t - onset - duration, 0) / decay
    shape = np.arctan(rise) - np.arctan(fall)
    by_rise = np.where(rise > 0, amplitude / (1 + rise**2), 0)
    by_fall = np.where(fall > 0, amplitude / (1 + fall**2), 0)
    by_onset = (by_fall - by_rise) / decay
    jacobian = [shape, by_onset, by_fall * duration / decay, by_fall * fall - by_rise * rise]
    return amplitude * shape, np.stack(jacobian, axis=1)


def _least_squares(
    start: np.ndarray, t: np.ndarray, response: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates and their errors by Levenberg-Marquardt, for all traces at once, unlike SciPy."""

    def linearise(parameters: np.ndarray) -> list[np.ndarray]:
        curves, jacobian = _curves(parameters, t)
        residual = (response - curves) * fitted
        jacobian *= fitted[:, None]
        return [np.sum(residual**2, axis=1), jacobian @ residual[..., None], jacobian @ jacobian.mT]

    parameters = np.clip(start, _LOWER, _UPPER)
    cost, descent, curvature = linearise(parameters)
    damping = np.ones(len(start))
    for _ in range(_ITERATIONS):
        step = np.linalg.solve(curvature + damping[:, None, None] * np.eye(4), descent)[..., 0]
        trial = np.clip(parameters + step, _LOWER, _UPPER)
        proposal = [trial, *linearise(trial)]
        better = proposal[1] < cost
        for current, proposed in zip((parameters, cost, descent, curvature), proposal, strict=True):
            current[better] = proposed[better]
        damping = np.maximum(damping * np.where(better, 0.2, 5), 1e-8)
    return parameters, cost
