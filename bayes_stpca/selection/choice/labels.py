"""How well plug-in scores predict the first effect of samples that they were not fitted to."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special
import xarray as xr

from bayes_stpca.data.design import Term, sample_times
from bayes_stpca.selection.choice.basis import matern

_LOG_MEDIAN, _LOG_SPREAD = -1.5, 1.5  # The default prior of `effect_variance`.
_DRIFT_LENGTH = 0.25  # Of the range of the times.
_NUMBERS = np.linspace(-6, 6, 601)  # Where a standardised number's posterior is normalised.


@dataclass(frozen=True, eq=False)
class Labels:
    """The effects of N samples."""

    first: np.ndarray  # (N, columns) of the effect to predict.
    is_number: bool
    kernels: np.ndarray  # (effects, N, N) ZZᵀ of each.

    @classmethod
    def of(
        cls, data: xr.DataArray, kept: np.ndarray, effects: tuple[str, ...], drift: str | None
    ) -> "Labels":
        """For the samples at the positions `kept`."""
        terms = [Term.of(data, name) for name in effects]
        columns = [term.columns(data)[kept] for term in terms]
        kernels = [z @ z.T for z in columns]
        if drift:
            times = sample_times(data, drift)
            steps = times[kept] / (_DRIFT_LENGTH * np.ptp(times))
            kernels.append(matern(math.sqrt(3) * np.abs(steps[:, None] - steps)))
        return cls(columns[0], terms[0].levels is None, np.array(kernels))

    def predict(
        self,
        training: np.ndarray,
        test: np.ndarray,
        fixed: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each test sample's log probability of its own value, and its likeliest level or its mean.

        The first is NaN for a level that training lacks.

        `scores` are the training samples' and then the test samples', less the fit of the `fixed`
        columns, which for a test sample is `weights` times the training samples. Its other
        effects are integrated out, as those of an unseen subject or batch would be.
        """
        contrasts = scipy.linalg.null_space(fixed.T).T
        kernels = self.kernels[:, training[:, None], training]
        rows = contrasts @ scores[: len(training)]
        new = scores[len(training) :]
        variances = effect_variances(contrasts @ kernels @ contrasts.T, rows)
        omega = np.eye(len(training)) + np.tensordot(variances, kernels, 1)
        inverse = contrasts.T @ np.linalg.solve(contrasts @ omega @ contrasts.T, contrasts)
        (n, k) = rows.shape
        solved = inverse @ scores[: len(training)]
        whitener = np.linalg.inv(np.linalg.cholesky(_scatter(scores[: len(training)], solved)))

        z = self.first[training]
        values = _NUMBERS[:, None] if self.is_number else np.eye(z.shape[1])
        # Covariances with the training samples: of each possible value, and of the fixed part.
        of_value = variances[0] * values @ z.T
        of_fixed = weights @ omega
        own = 1 + variances[0] * (values**2).sum(1) + variances[1:].sum()
        variance = own - ((of_value @ inverse) * of_value).sum(1)
        variance = variance + 2 * (of_fixed @ inverse - weights) @ of_value.T
        variance += ((weights - of_fixed @ inverse) * of_fixed).sum(1)[:, None]
        errors = ((new + of_fixed @ solved)[:, None] - of_value @ solved) @ whitener.T
        # Student's t, as the scores' covariance is integrated out.
        logs = -k / 2 * np.log(variance) - (n + 3) / 2 * np.log1p((errors**2).sum(-1) / variance)

        if self.is_number:
            logs -= _NUMBERS**2 / 2
            logs -= scipy.special.logsumexp(logs, 1, keepdims=True) + np.log(np.diff(_NUMBERS)[0])
            pairs = zip(self.first[test, 0], logs, strict=True)
            means = scipy.special.softmax(logs, 1) @ _NUMBERS
            return np.array([np.interp(x, _NUMBERS, p) for x, p in pairs]), means
        counts = z.sum(0)
        level = self.first[test].argmax(1)
        total = scipy.special.logsumexp(logs, 1, b=counts)
        logs = np.where(counts > 0, logs + np.log(counts.clip(1)) - total[:, None], np.nan)
        return logs[np.arange(len(test)), level], np.nanargmax(logs, 1)


def effect_variances(kernels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mode of each effect's λ, given (n, k) contrasts of scores with any covariance."""
    n, k = rows.shape

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        omega = np.eye(n) + np.tensordot(np.exp(logs), kernels, 1)
        inverse = np.linalg.inv(omega)
        solved = inverse @ rows
        scatter = _scatter(rows, solved)
        z = (logs - _LOG_MEDIAN) / _LOG_SPREAD
        value = k * np.linalg.slogdet(omega)[1] + n * np.linalg.slogdet(scatter)[1] + z @ z
        slope = k * inverse - n * solved @ np.linalg.solve(scatter, solved.T)
        return value / n, (np.exp(logs) * np.tensordot(kernels, slope) + 2 * z / _LOG_SPREAD) / n

    start = np.zeros(len(kernels))
    bounds = [(-9, 9)] * len(kernels)
    return np.exp(scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-4).x)


def _scatter(scores: np.ndarray, solved: np.ndarray) -> np.ndarray:
    scatter = scores.T @ solved
    return scatter + (1e-9 * scatter.trace() + 1e-200) * np.eye(len(scatter))
