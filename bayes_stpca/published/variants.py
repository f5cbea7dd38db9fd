"""Which Laplace approximations a model has."""

from collections.abc import Callable
from functools import partial

from bayes_stpca._runtime import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.spstpca.model import SpStPCA
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.models.target import Approximation
from bayes_stpca.published.block.laplace import block_laplace
from bayes_stpca.published.sparse.laplace import nonsmooth_laplace

Approximator = Callable[[Observations, int, Progress], Approximation]  # The int counts draws.


def variants(model: Model) -> dict[str, Approximator | None]:
    """By name, with the default first. None stands for the Gaussian at the exact target's mode."""
    if isinstance(model, SpStPCA) and model.n_components:
        return {"nonsmooth": partial(nonsmooth_laplace, model)}
    if isinstance(model, StPCA) and model.n_components and model.is_published:
        return {"collapsed": None, "block": partial(block_laplace, model)}
    return {"collapsed": None}
