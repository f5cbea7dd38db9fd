"""A kernel from the user's own function."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._errors import InputError
from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import compiled
from bayes_stpca.data.features import Sites
from bayes_stpca.models.kernels.base import Correlated, Kernel, or_default_length
from bayes_stpca.models.parts import Values
from bayes_stpca.models.priors import Prior, checked
from bayes_stpca.models.specification import Unsaved
from bayes_stpca.solvers.base import Correlation


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Custom(Correlated):
    """A correlation of your own.

    Parameters
    ----------
    function
        `function(t1, t2, **parameters)`, written in JAX, of two locations that each have the shape
        (q,).
    signal_variance, nugget
        As for `SquaredExponential`.
    **parameters
        A number or a prior for each of the function's keyword parameters. One that is left out
        keeps the function's own default; if it has none, it gets the default prior of a length.

    Raises
    ------
    InputError
        If the function lacks a parameter that is given, or a value is not valid.

    Examples
    --------
    >>> import jax.numpy as jnp, bayes_stpca as bs
    >>> def exponential(t1, t2, length):
    ...     return jnp.exp(-jnp.abs(t1 - t2).sum() / length)
    >>> model = bs.StPCA(2, bs.kernels.Custom(exponential, length=3.0))
    """

    _: KW_ONLY
    function: Callable[..., Array]
    parameters: Mapping[str, Prior]

    def __init__(
        self,
        function: Callable[..., Array],
        *,
        signal_variance: Prior = None,
        nugget: Prior = None,
        **parameters: Prior,
    ) -> None:
        super().__init__(
            signal_variance=signal_variance,
            nugget=nugget,
            _nugget_ratio=parameters.pop("_nugget_ratio", None),
        )
        if not callable(function):
            raise InputError(f"Custom needs a function of two locations, not {function!r}.")
        parameters = {k: checked(k, v, low=-math.inf) for k, v in parameters.items()}
        if not isinstance(function, Unsaved):
            parameters = dict.fromkeys(_required(function, parameters)) | parameters
        object.__setattr__(self, "function", function)
        object.__setattr__(self, "parameters", parameters)

    def __getattr__(self, name: str) -> Array:
        if name in vars(self).get("parameters", ()):
            return self.parameters[name]
        raise AttributeError(name)

    def settings(self) -> dict[str, Prior]:
        settings = super().settings()
        return {"function": settings.pop("function"), **settings.pop("parameters"), **settings}

    def resolve(self, sites: Sites, variance: float) -> Kernel:
        if not sites.names:
            raise InputError("A Custom kernel needs numeric locations, and these data have none.")
        defaults = {k: or_default_length(v, sites.points) for k, v in self.parameters.items()}
        return super().resolve(sites, variance)._replace(**defaults)

    def shape_parameters(self) -> dict[str, Prior]:
        return dict(self.parameters)

    def length_names(self) -> list[str]:
        return list(self.parameters)

    def correlation(
        self, values: Values, names: tuple[str, ...], xp: Namespace = np
    ) -> Correlation:
        require_jax()
        shape = {name: xp.asarray(values[name], dtype=float) for name in self.parameters}
        return Correlation(lambda a, b: xp.asarray(_pairwise(self.function)(a, b, shape)))


@lru_cache(maxsize=16)
def _pairwise(function: Callable[..., Array]) -> Callable[..., Array]:
    def pair(a: Array, b: Array, shape: Values) -> Array:
        return jnp.reshape(function(a, b, **shape), ())

    return compiled(jax.vmap(jax.vmap(pair, (None, 0, None)), (0, None, None)), nested=True)


def _required(function: Callable[..., Array], given: Values) -> list[str]:
    signature = inspect.signature(function)
    try:
        signature.bind_partial(None, None, **given)
    except TypeError as error:
        raise InputError(f"Custom cannot call function(t1, t2, **parameters): {error}.") from None
    return [
        name
        for name, parameter in list(signature.parameters.items())[2:]
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
    ]
