"""What a fit will need, worked out before it starts."""

from bayes_stpca._errors import InputError
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.results.collection import FEATURE_BUDGET

MAX_BYTES = 12 * 2**30
_BASE_BYTES = 700 * 2**20  # The libraries, and what JAX compiles.
_SCALARS = 32  # The hyper-parameters and statistics of a draw, and their copies.
_WARMUP_KEPT = 3  # The longest window holds about one in this many of the warm-up's draws.
_TABLE_NODES = 1000  # With two lengths; the table briefly holds a few matrices for each.


def estimate_bytes(model: Model, observations: Observations, draws: int) -> int:
    """The peak memory of a fit with `draws` in all, to within a factor of about two."""
    count = len(observations.data)
    size = observations.features.active.size
    k = model.n_components
    d = len(observations.scale)
    side = min(count, d + k)
    numbers = (
        (10 * count + 40 * k) * size  # The data, their rotations, and batches of loadings.
        + draws * (2 * model.sampled_size(count, d) + count * k + _SCALARS)
        + 4 * (side * k) ** 2  # The Hessian.
        + _TABLE_NODES * side**2 // 2
    )
    return _BASE_BYTES + 2 * FEATURE_BUDGET + 8 * numbers


def fits_in_memory(model: Model, observations: Observations, draws: int) -> bool:
    """Whether a fit is within the limit."""
    return estimate_bytes(model, observations, draws) <= MAX_BYTES


def require_memory(model: Model, observations: Observations, draws: int) -> None:
    """Refuse a fit that is past the limit."""
    if not fits_in_memory(model, observations, draws):
        raise InputError(
            f"This fit would need about {estimate_bytes(model, observations, draws) // 2**30:,} "
            f"GB, and the limit is {MAX_BYTES // 2**30} GB: bin or crop the data, or use fewer "
            "samples, components, chains or draws."
        )


def require_warmup_memory(
    model: Model, observations: Observations, chains: int, warmup: int
) -> None:
    """Refuse a warm-up whose draws and gradients would pass the limit."""
    size = model.sampled_size(len(observations.data), len(observations.scale))
    if 8 * chains * (warmup // _WARMUP_KEPT) * (2 * size + _SCALARS) > MAX_BYTES:
        raise InputError(
            f"A warmup of {warmup:,} iterations a chain would need more than the limit of "
            f"{MAX_BYTES // 2**30} GB: use fewer, as a few hundred are usually enough."
        )
