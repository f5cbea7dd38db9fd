"""Which Laplace approximations a model has. Each published one says which models it serves."""

from bayes_stpca.models.base import Model
from bayes_stpca.published.block import laplace as block
from bayes_stpca.published.sparse import laplace as sparse
from bayes_stpca.targets.base import Approximator


def variants(model: Model) -> dict[str, Approximator | None]:
    """By name, with the default first. None stands for the Gaussian at the exact target's mode."""
    return {**sparse.variants(model)} or {"collapsed": None, **block.variants(model)}
