"""A fit from draws of the generative model that NumPyro, Stan or PyMC made."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayes_stpca._arrays import Array, Data
from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference import outside
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.parts import COMPONENT_PAIRS, FEATURES, Variable
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.results import layout
from bayes_stpca.results.alignment import alignments, canonical
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.projection import Projection
from bayes_stpca.targets.base import Job, batches, split

_CENTRE_DRAWS = 200
_CENTRE_ROUNDS = 5


def from_draws(
    model: Model,
    data: Data,
    draws: Mapping[str, Any] | xr.DataTree,
    *,
    method: str,
    locations: Data = None,
    seconds: float | None = None,
    seed: int = 0,
) -> Fit:
    """Turn another program's draws of the generative model into an aligned fit.

    Parameters
    ----------
    model, data, locations
        As for `nuts`.
    draws
        A mapping of arrays that start with (chain, draw) or (draw,), or a DataTree with a
        `posterior` group. They are in the units of the transformed and scaled data. It holds:

        - `loadings`, (d, k) for the unmasked features, or on the data's feature dimensions;
        - each free hyper-parameter, by its name in `numpyro_model` or in a fit's posterior;
        - `noise_scale` if the model is robust, and `component_covariance` if it has unequal
          components;
        - optionally `scores`, (n, k) for the contrasts or (N, k) for the samples. If they are left
          out, they are drawn exactly given the rest.

        Other names are ignored. The mean is always drawn given the rest.
    method
        The name that the fit shows.
    seconds
        The time that the draws took, for `check_approximation` and the report.
    seed
        For what is drawn.

    Returns
    -------
    A `Fit`, whose verdict goes by R-hat and the effective sample size. It has no evidence, and its
    `mode` is the centre of the draws.

    Raises
    ------
    InputError
        If a variable is missing, has the wrong shape, is not finite, or is outside its prior.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> draws = {"noise_variance": rng.lognormal(0, 0.1, 500)}
    >>> bs.from_draws(bs.StPCA(0), rng.normal(size=(12, 30)), draws, method="mine").method
    'mine'
    """
    attrs = outside.attributes(method, seconds, seed)
    rng = generator(seed, "from_draws")
    with numerics():
        posterior = Posterior.of(model, data, locations)
        posterior.observations.require_complete("from_draws", "use posterior and its to_fit")
        given = _Given(_by_name(draws), posterior.model, posterior.observations)
        flat = given.draws(rng)
        jobs = [Job(at, partial(_batches, flat, at)) for at in split(np.arange(len(flat.scores)))]
        centre = _centre(flat, posterior.model.loading_prior.rotates)
        groups = posterior.collect(centre, centre, jobs, given.shape, rng, Progress(False))
        fit = posterior.fit(groups, problems=[], table_error=0.0, **attrs)
    outside.add_mixing_problems(fit, {})
    return fit


def _by_name(draws: object) -> Mapping[Any, Any]:
    if isinstance(draws, xr.DataTree):
        has_group = "posterior" in draws.children
        draws = layout.with_loadings(draws) if has_group else draws.to_dataset()
    if not isinstance(draws, Mapping):
        raise InputError(
            "draws must be a mapping of arrays by name, such as mcmc.get_samples(), or a DataTree "
            f"with a posterior group, not {type(draws).__name__}."
        )
    return draws


class _Given:
    """Reads and checks the variables. The first that is read sets the chains and draws."""

    def __init__(self, arrays: Mapping[Any, Any], model: Model, observations: Observations) -> None:
        self._arrays = arrays
        self._model = model
        self._observations = observations
        self.shape = (0, 0)

    def draws(self, rng: np.random.Generator) -> Draws:
        """All of them, with the chains end to end."""
        model = self._model
        observations = self._observations
        (n, d) = observations.rows.shape
        count = len(observations.data)
        k = model.n_components
        given = self._loadings() if k else None
        values = {k: v for each in model.variables() for k, v in self._values(each).items()}
        if not (total := math.prod(self.shape)):
            raise InputError("This model has neither components nor free hyper-parameters to draw.")
        loadings = np.zeros((total, 0, d)) if given is None else given
        values = {name: np.broadcast_to(value, total) for name, value in values.items()}
        sizes = {"sample": count} | dict.fromkeys(COMPONENT_PAIRS, k)
        variables: dict[str, Array] = {}
        for variable in (v for v in model.variables() if not (v.priors or v.labels)):
            if FEATURES in variable.dims:  # Averaged, a feature's inclusion is its probability.
                variables[variable.name] = 1.0 * loadings.any(1)
            else:
                variables[variable.name] = self._positive(variable, sizes)
        draws = Draws(values, np.zeros((total, n, k)), loadings, variables)
        if not k:
            return draws
        if "scores" not in self._arrays:
            return draws._replace(scores=_draw_scores(model, observations, draws, rng))
        if self._array("scores", (n, k)).shape[-2:] == (count, k):
            rows = observations.design.to_rows(self._read("scores", (count, k)))
            return draws._replace(scores=rows)
        return draws._replace(scores=self._read("scores", (n, k)))

    def _loadings(self) -> np.ndarray:
        features = self._observations.features
        k = self._model.n_components
        each = len(features.sites), k
        array = self._array("loadings", each)
        if (
            array.shape[-2:] != each
            and array.shape[-1 - len(features.dims) : -1] == features.active.shape
        ):
            array = np.swapaxes(
                features.flatten(np.moveaxis(array, -1, -1 - len(features.dims))), -1, -2
            )
        return self._checked("loadings", array, each).mT

    def _values(self, variable: Variable) -> dict[str, Any]:
        """A hyper-parameter's entries, given apart or as one array."""
        free = [name for name, prior in variable.priors.items() if priors.is_free(prior)]
        values = dict(variable.priors)
        if free and variable.dims and variable.name in self._arrays:
            array = self._array(variable.name, ())
            if isinstance(labelled := self._arrays[variable.name], xr.DataArray):
                array = _in_order(labelled, variable).values
            each = tuple(len(variable.labels[dim]) for dim in variable.dims)
            entries = self._checked(variable.name, array, each).reshape(-1, len(values)).T
            values |= {name: v for name, v in zip(values, entries, strict=True) if name in free}
        else:
            values |= {name: self._read(name, ()) for name in free}
        for name in free:
            low, high = priors.support(variable.priors[name])
            if values[name].min() < low or values[name].max() > high or not values[name].all():
                raise InputError(
                    f"{name} has draws from {values[name].min():.3g} to {values[name].max():.3g}, "
                    f"and its prior allows only values between {low:g} and {high:g}: give it on "
                    "its own scale, not as a logarithm."
                )
        return values

    def _positive(self, variable: Variable, sizes: Mapping[str, int]) -> np.ndarray:
        """Scales, or covariance matrices."""
        array = self._read(variable.name, tuple(sizes[dim] for dim in variable.dims))
        if (np.linalg.eigvalsh(array) if variable.dims == COMPONENT_PAIRS else array).min() <= 0:
            raise InputError(f"{variable.name} must be positive in every draw, and is not.")
        return array

    def _read(self, name: str, each: tuple[int, ...]) -> np.ndarray:
        return self._checked(name, self._array(name, each), each)

    def _array(self, name: str, each: tuple[int, ...]) -> np.ndarray:
        if name not in self._arrays:
            names = ", ".join(map(str, self._arrays)) or "none"
            raise InputError(
                f"The draws lack {name}, which this model needs in the shape "
                f"{outside.described(each)}; they have {names}."
            )
        value = self._arrays[name]
        if isinstance(value, xr.DataArray):
            value = value.transpose(*layout.SAMPLE_DIMS, ..., missing_dims="ignore")
        return outside.numbers(name, value, outside.described(each), finite=False)

    def _checked(self, name: str, array: np.ndarray, each: tuple[int, ...]) -> np.ndarray:
        shape = outside.chain_shape(name, array, each)
        self.shape = self.shape if all(self.shape) else shape
        if shape != self.shape:
            raise InputError(
                f"{name} has the shape {array.shape}, and the draws before it make that "
                f"{(*self.shape, *each)}: give every variable the same chains and draws."
            )
        return outside.numbers(name, array, outside.described(each)).reshape(-1, *each)


def _in_order(array: xr.DataArray, variable: Variable) -> xr.DataArray:
    """By its labels where it has ours, as a fit's own posterior has, and else as it stands."""
    for dim, labels in variable.labels.items():
        if dim not in array.coords:
            continue
        given = array[dim].values.astype(str)
        if set(labels) <= set(given):
            array = array.assign_coords({dim: given}).sel({dim: list(labels)})
    return array.transpose(*layout.SAMPLE_DIMS, ..., *variable.dims, missing_dims="ignore")


def _draw_scores(
    model: Model, observations: Observations, draws: Draws, rng: np.random.Generator
) -> np.ndarray:
    """(B, n, k) given the rest. Along the axes of WᵀN⁻¹W, their columns are independent.

    With s an eigenvalue, a its axis, and Q and P the precisions of the noise and the scores between
    rows, a column has the precision P + sQ and the mean (P + sQ)⁻¹QXN⁻¹Wa.
    """
    design = observations.design
    scores = rng.standard_normal(draws.scores.shape)
    effects = model.score_prior.effects.covariance(observations.data, design.to_rows)
    for i, loadings in enumerate(draws.loadings):
        values = {name: float(value[i]) for name, value in draws.values.items()}
        solved = model.noise.covariance(values, observations.features).precision(loadings)[0]
        gram = loadings @ solved.T
        projected = observations.rows @ solved.T
        if model.is_exchangeable:
            scores[i] = _independent_scores(gram, projected, scores[i])
            continue
        sizes, axes = np.linalg.eigh(gram)
        pull = projected @ axes
        noise = np.eye(design.size)  # Both are precisions between rows.
        prior = np.eye(design.size)
        if NOISE_SCALE.name in draws.variables:
            scales = np.diag(draws.variables[NOISE_SCALE.name][i])
            noise = np.linalg.inv(design.to_rows(design.to_rows(scales).T))
        if effects is not None:
            prior = effects.solve(values, prior)
        roots = np.linalg.cholesky(prior + sizes[:, None, None] * noise)
        white = np.linalg.solve(roots, (noise @ pull).T[..., None]) + scores[i].T[..., None]
        scores[i] = np.linalg.solve(roots.mT, white)[..., 0].T @ axes.T
    return scores


def _independent_scores(gram: np.ndarray, projected: np.ndarray, white: np.ndarray) -> np.ndarray:
    """(n, k) draws as for new samples, from WᵀN⁻¹W, the rows' WᵀN⁻¹x and standard normals."""
    unused = np.zeros((1, len(projected)))  # They bear on the density alone.
    projection = Projection(
        slice(1), unused, gram[None, None], projected[None], unused, unused, unused.T, spread=0.0
    )
    return projection.conditional().draw(white[None], unused)[0]


def _taken(draws: Draws, at: np.ndarray) -> Draws:
    values = {name: value[at] for name, value in draws.values.items()}
    variables = {name: value[at] for name, value in draws.variables.items()}
    return Draws(values, draws.scores[at], draws.loadings[at], variables)


def _batches(draws: Draws, at: np.ndarray, rng: np.random.Generator) -> Iterator[Draws]:
    return (_taken(draws, at[part]) for part in batches(len(at), draws.loadings[0].size))


def _centre(draws: Draws, rotates: bool) -> Draws:
    """The mean of some draws, aligned to itself."""
    some = _taken(draws, np.unique(np.arange(_CENTRE_DRAWS) * len(draws.scores) // _CENTRE_DRAWS))
    loadings = some.loadings[-1]
    for _ in range(_CENTRE_ROUNDS):
        turns = alignments(some.loadings, canonical(loadings, rotates), rotates)
        loadings = (turns @ some.loadings).mean(0)
    # Between the components, a matrix turns with them.
    variables = {k: turns @ v @ turns.mT if v.ndim == 3 else v for k, v in some.variables.items()}
    return Draws(
        {name: np.median(value, keepdims=True) for name, value in draws.values.items()},
        (some.scores @ turns.mT).mean(0, keepdims=True),
        loadings[None],
        {name: value.mean(0, keepdims=True) for name, value in variables.items()},
    )
