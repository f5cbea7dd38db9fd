"""A model given its data: what our own methods and a user's all work on."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import scipy.special
import xarray as xr

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca._fork import require_jax
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import compiled, generator, numerics
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference import outside
from bayes_stpca.inference.geometry import Preconditioned, precondition
from bayes_stpca.inference.memory import require_memory
from bayes_stpca.inference.mode import centre_of
from bayes_stpca.inference.whitening import WhiteDensity, log_density
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.priors import is_free
from bayes_stpca.results import layout
from bayes_stpca.results.alignment import canonical
from bayes_stpca.results.collection import Collection
from bayes_stpca.results.fit import Fit, assemble
from bayes_stpca.targets.base import Job, Targets
from bayes_stpca.targets.build import targets_of
from bayes_stpca.targets.cells.paths import CellPath, in_turns, path_for
from bayes_stpca.targets.other_priors import under_priors_of

_log_density = compiled(log_density, nested=True)


@dataclass(eq=False, repr=False)
class Posterior:
    """A model given its data, as a log density for any method. `posterior` makes one.

    `log_density`, `start` and `to_fit` are for users. The modes and tables behind them are found
    once, and depend on no seed.

    Attributes
    ----------
    model
        The model, with its default priors resolved.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> bs.posterior(bs.StPCA(0), data, progress=False)
    Posterior of StPCA with 0 components
    """

    model: Model
    observations: Observations
    _targets: Targets | None = field(default=None, init=False, repr=False)
    _modes: list[Preconditioned] = field(default_factory=list, init=False, repr=False)
    _strict: WhiteDensity | None = field(default=None, init=False, repr=False)
    _augmented: "Posterior | None" = field(default=None, init=False, repr=False)
    _source: "Posterior | None" = field(default=None, init=False, repr=False)  # If this is one.

    @property
    def start(self) -> np.ndarray:
        """A (D,) point in the bulk of the posterior, where the gradient is finite."""
        return self._whitening.start.copy()

    def log_density(self, x: Array) -> jax.Array:
        """The log joint density of the data and a point. Its integral over points is the evidence.

        It is a pure JAX function, for `jit`, `grad`, `vmap` and `hessian`. The coordinates are
        unconstrained and scaled so that the posterior is roughly a standard normal. They have no
        meaning of their own: `to_fit` turns them into the model's variables.

        Parameters
        ----------
        x
            One (D,) point, in float64.

        Returns
        -------
        A scalar. It is minus infinity where the density cannot be computed: where its numbers
        overflow, and on large data beyond the range that was tabulated.

        Raises
        ------
        InputError
            If JAX or `x` is in float32, or `x` has another shape.

        Examples
        --------
        >>> import jax, numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> target = bs.posterior(bs.StPCA(0), data, progress=False)
        >>> with jax.enable_x64(True):
        ...     jax.grad(target.log_density)(target.start).shape == target.start.shape
        True
        """
        x = jax.numpy.asarray(x)
        size = len(self._whitening.start)
        if x.dtype != np.float64:
            raise InputError(
                f"log_density needs float64, and its point is {x.dtype}: call "
                "jax.config.update('jax_enable_x64', True) when your program starts, or work "
                "within `with jax.enable_x64(True):`, and make your arrays after that."
            )
        if x.shape != (size,):
            raise InputError(
                f"log_density takes one point of the shape ({size},), not {x.shape}: use jax.vmap "
                "for several."
            )
        with jax.default_matmul_precision("highest"):
            return _log_density(self._whitening.terms, x)

    def to_fit(
        self,
        points: Array,
        *,
        method: str,
        log_proposal: Array | None = None,
        seconds: float | None = None,
        seed: int = 0,
    ) -> Fit:
        """Complete another method's points to aligned draws of all the model's variables.

        Parameters
        ----------
        points
            Points of `log_density`, as (chain, draw, D) or (draw, D).
        method
            The name that the fit shows.
        log_proposal
            The normalised log density from which each point was drawn, if there is one. It gives
            the fit its `pareto_k` and an importance estimate of the evidence. The points are not
            reweighted.
        seconds
            The time that the method took, for `check_approximation` and the report.
        seed
            For drawing the loadings.

        Returns
        -------
        A `Fit`. Its verdict goes by `pareto_k` if there is a `log_proposal`, and else by R-hat and
        the effective sample size.

        Raises
        ------
        InputError
            If an array has the wrong shape or is not finite, or a point is so far out that its
            variables overflow.

        Examples
        --------
        >>> import numpy as np, scipy.stats, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> target = bs.posterior(bs.StPCA(0), rng.normal(size=(12, 30)), progress=False)
        >>> guess = scipy.stats.multivariate_t(target.start, df=5, seed=rng)
        >>> points = guess.rvs(1000)
        >>> target.to_fit(points, method="t", log_proposal=guess.logpdf(points)).pareto_k < 0.7
        True
        """
        attrs = outside.attributes(method, seconds, seed)
        rng = generator(seed, "to_fit")
        each = self._whitening.start.shape
        given = outside.numbers("points", points, outside.described(each))
        shape = outside.chain_shape("points", given, each)
        y = given.reshape(-1, *each)
        if log_proposal is not None:
            log_proposal = outside.numbers("log_proposal", log_proposal, str(given.shape[:-1]))
            if log_proposal.shape not in (given.shape[:-1], (len(y),)):
                raise InputError(
                    f"log_proposal must have one value for each point, in the shape "
                    f"{given.shape[:-1]}, not {log_proposal.shape}."
                )
        require_memory(self.model, self.observations, len(y))
        with numerics():
            log_terms = self._whitening.log_terms(y)
            log_densities = scipy.special.logsumexp(log_terms, axis=0)
            table_error, problems = self._whitening.audit(y, np.isfinite(log_densities))
            if log_proposal is not None:
                importance = self._whitening.importance(log_densities - log_proposal.ravel())
                attrs |= importance.attributes(with_evidence=True)
                problems += importance.problems(corrected=False)
            attrs |= {"problems": problems, "table_error": table_error}
            fit = self.complete(
                self._whitening.jobs(y, log_terms, rng), shape, rng, Progress(False), attrs
            )
        if log_proposal is None:
            outside.add_mixing_problems(
                fit, {"the log density": log_densities.clip(-1e300).reshape(shape)}
            )
        return fit

    def __repr__(self) -> str:
        return f"Posterior of {type(self.model).__name__} with {self.model.n_components} components"

    @classmethod
    def of(cls, model: Model, data: Any, locations: Any = None) -> "Posterior":
        """From a user's arguments, which are checked."""
        posterior = cls(*require_model(model).prepare(data, locations))
        for caution in anomalies(posterior.observations) + posterior.model.cautions():
            warnings.warn(caution, stacklevel=3)
        return posterior

    @classmethod
    def behind(cls, fit: Fit) -> "Posterior":
        """The one that a fit came from. That of a loaded fit is made on first use."""
        return fit.workspace.setdefault(Posterior, cls(fit.model, fit.observations))

    def targets(self, progress: Progress) -> Targets:
        """One for each mode."""
        self.observations.require_uncensored("A method that needs the posterior's density")
        if self._targets is None:
            require_jax()
            self.model.refuse_jeffreys()
            self._targets = targets_of(self.model, self.observations, progress)
        return self._targets

    def under_priors_of(self, model: Model) -> "Posterior":
        """That of a model which differs only in its effects' priors, with the same tables."""
        other = Posterior(model, self.observations)
        if self._targets is not None:
            starts = [(each.target, each.mode.point) for each in self._modes]
            starts = starts or [(target, target.start) for target in self._targets.targets]
            moved = [under_priors_of(model, self.observations, *start) for start in starts]
            if targets := [target for target in moved if target is not None]:
                other._targets = self._targets._replace(targets=targets)
        return other

    def within(self, cost: float, progress: Progress) -> "Posterior":
        """This one; or, if missing cells make a density cost more, one that draws them in turn."""
        if path_for(self.model, self.observations, cost) is not CellPath.IN_TURNS:
            return self
        if self._augmented is None:
            require_jax()
            self.model.refuse_jeffreys()
            model, completed, targets = in_turns(self.model, self.observations, progress)
            augmented = Posterior(model, completed)
            augmented._targets = targets
            augmented._source = self
            self._augmented = augmented
        return self._augmented

    def modes(self, progress: Progress) -> list[Preconditioned]:
        """The same, each with its mode and the geometry that a sampler starts from."""
        if not self._modes:
            self._modes = [precondition(t, 1.5, progress) for t in self.targets(progress).targets]
        return self._modes

    def collect(
        self,
        centre: Draws,
        estimate: Draws,
        jobs: list[Job],
        shape: tuple[int, int],
        rng: np.random.Generator,
        progress: Progress,
    ) -> dict[str, xr.Dataset]:
        """The groups of a fit, with its (chain, draw) draws aligned to the centre's loadings."""
        return self.groups(self.collection(centre, shape).run(jobs, rng, progress), estimate)

    def collection(self, centre: Draws, shape: tuple[int, int]) -> Collection:
        """Room for such draws."""
        model = self.model
        whole = model.score_prior.completion(self.observations).unmix(centre, None)
        reference = canonical(whole.loadings[0], model.loading_prior.rotates)
        return Collection(model, self.observations, reference, shape)

    def groups(self, draws: Collection, estimate: Draws) -> dict[str, xr.Dataset]:
        """The groups of a fit, from a full collection and a point estimate."""
        point = Collection.of_point(self.model, self.observations, draws.reference, estimate)
        return layout.groups(self.model, self.observations, draws, point)

    def complete(
        self,
        jobs: list[Job],
        shape: tuple[int, int],
        rng: np.random.Generator,
        progress: Progress,
        attrs: Mapping[str, Any],
    ) -> Fit:
        """A fit from another method's (chain, draw) points, aligned as those of `nuts` are."""
        target, mode, _, _ = self.modes(progress)[0]
        centre = centre_of(target, mode.point)
        _, names, unfound = self.targets(progress)
        notes = []
        if len(names) > 1:
            notes.append(
                f"The posterior has {len(names)} modes, and the draws may come from any of them: "
                f"{'; '.join(names)}. A mean blends them, so look at the draws."
            )
        groups = self.collect(centre, target.estimate(centre), jobs, shape, rng, progress)
        verdict = {"problems": [*unfound, *attrs["problems"]], "notes": notes}
        return self.fit(groups, **{**attrs, **verdict})

    def fit(self, groups: Mapping[str, xr.Dataset], **attrs: Any) -> Fit:
        """A fit that keeps this posterior."""
        behind = self
        if self._source:
            attrs["notes"] = [*attrs["notes"], *_held(self._source.model, self.model)]
            behind = Posterior(self.model, self.observations)
            behind._augmented = self
        fit = assemble(self.model, self.observations, groups, **attrs)
        fit.workspace[Posterior] = behind
        return fit

    def whitened(self, progress: Progress) -> WhiteDensity:
        """The coordinates of `log_density`, with its arrays ready outside any trace."""
        if self._strict is None:
            self._strict = WhiteDensity(self.modes(progress), is_strict=True)
            _ = self._strict.terms, self._strict.start
        return self._strict

    @property
    def _whitening(self) -> WhiteDensity:
        if self._strict is not None:
            return self._strict
        with numerics():
            return self.whitened(Progress(False))


def _held(model: Model, held: Model) -> list[str]:
    """A note on the hyper-parameters that augmentation had to fix."""
    free = [name for name, prior in model.hyperparameters().items() if is_free(prior)]
    names = [name for name in free if not is_free(held.hyperparameters()[name])]
    if not names:
        return []
    note = (
        "With so many features and missing cells, the kernel's shape is held at a pilot's "
        f"estimate ({', '.join(names)}), so the intervals leave its uncertainty out."
    )
    return [note]


def posterior(
    model: Model, data: Any, *, locations: Any = None, progress: bool = True
) -> Posterior:
    """The posterior with the loadings integrated out, for a sampler or approximation of your own.

    Parameters
    ----------
    model, data, locations, progress
        As for `nuts`.

    Returns
    -------
    A `Posterior`. Its `log_density` needs float64: call `jax.config.update("jax_enable_x64", True)`
    when your program starts, or work within `with jax.enable_x64(True):`.

    Raises
    ------
    InputError
        If the data do not suit the model.

    Examples
    --------
    >>> import jax, numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> target = bs.posterior(bs.StPCA(0), data, progress=False)
    >>> with jax.enable_x64(True):
    ...     bool(np.isfinite(target.log_density(target.start)))
    True
    """
    with numerics(), Progress(progress) as bar:
        conditioned = Posterior.of(model, data, locations)
        require_memory(conditioned.model, conditioned.observations, 1)
        conditioned.whitened(bar)
    return conditioned
