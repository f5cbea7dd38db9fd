"""Each effect's shift of the scores, given the draws of the scores and of the effects' variances.

The scores are V = Σ ZB + σE, where σ² is the share that no effect has. Each effect's B is Lη, with
η standard normal and LLᵀ its share times I, or times a drift's correlation. So in each column,

    η | V ~ N(A⁻¹LᵀZᵀV / σ², A⁻¹),    A = I + LᵀZᵀZL / σ².
"""

import numpy as np
import xarray as xr

from bayes_stpca.data.design import as_text, sample_times
from bayes_stpca.data.terms import Roles, term_in_role
from bayes_stpca.models.effects import Effects, drift_correlation
from bayes_stpca.models.parts import Values
from bayes_stpca.scan.contrasts import level_contrasts

EFFECT_SHIFT = "effect_shift"
_LEVEL = "effect_level"
_NUMBERS_AT_ONCE = 2**21  # In the draws' matrices A.
_JITTER = 1e-10  # Without it, times that nearly coincide leave a drift no Cholesky factor.


def coefficients(
    effects: Effects,
    data: xr.DataArray,
    values: Values,
    scores: np.ndarray,
    rng: np.random.Generator | None = None,
) -> dict[str, np.ndarray]:
    """By effect, (B, columns, k) draws of B, or with no `rng` its conditional means.

    `values` are (B,) hyper-parameters, and `scores` are (B, N, k).
    """
    blocks = effects.columns(data)
    sizes = [block.shape[1] for block in blocks]
    columns = np.hstack(blocks)
    gram = columns.T @ columns
    ratios = np.repeat(np.transpose([values[effects.key(n)] for n in effects.names]), sizes, axis=1)
    total = 1 + np.sum([values[effects.key(name)] for name in effects.names], axis=0)

    shifts = np.empty((len(scores), len(gram), scores.shape[-1]))
    step = max(_NUMBERS_AT_ONCE // gram.size, 1)
    for part in (slice(start, start + step) for start in range(0, len(scores), step)):
        relative = np.sqrt(ratios[part])[..., None] * np.eye(len(gram))  # L / σ
        if effects.drift:
            times = np.unique(sample_times(data, effects.drift))
            at_draws = {name: value[part, None, None] for name, value in values.items()}
            correlation = drift_correlation(np.abs(times[:, None] - times), at_draws)
            root = np.linalg.cholesky(correlation + _JITTER * np.eye(len(times)))
            relative[..., -len(times) :] = relative[..., -len(times) :] @ root
        precision = np.eye(len(gram)) + relative.mT @ gram @ relative
        natural = relative.mT @ (columns.T @ scores[part])
        if rng is not None:
            noise = np.linalg.cholesky(precision) @ rng.standard_normal(natural.shape)
            natural += noise / np.sqrt(total[part, None, None])
        shifts[part] = relative @ np.linalg.solve(precision, natural)
    return dict(zip(effects.names, np.split(shifts, np.cumsum(sizes)[:-1], axis=1), strict=True))


def shift_variable(
    effects: Effects,
    data: xr.DataArray,
    values: Values,
    scores: np.ndarray,
    rng: np.random.Generator | None,
) -> xr.DataArray:
    """The posterior's `effect_shift`, from (chain, draw) values and (chain, draw, N, k) scores.

    As in the maps, it is each level less the levels' average, or a number's slope per unit.
    """
    shape = scores.shape[:2]
    flat = {name: np.ravel(value) for name, value in values.items()}
    by_effect = coefficients(effects, data, flat, scores.reshape(-1, *scores.shape[2:]), rng)
    roles = Roles(effects.effects, effects.drift)
    shifts = []
    labels = []
    for name, drawn in by_effect.items():
        term = term_in_role(data, roles, name)
        weights = np.array([contrast.weights for contrast in level_contrasts(term)])
        shifts.append(weights @ drawn[:, : weights.shape[1]])
        if term.levels is None:
            labels.append(name)
        else:
            labels += [f"{name} {level}" for level in as_text(term.levels)]
    stacked = np.concatenate(shifts, axis=1).reshape(*shape, len(labels), scores.shape[-1])
    return xr.DataArray(stacked, {_LEVEL: labels}, ("chain", "draw", _LEVEL, "component"))
