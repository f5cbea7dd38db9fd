"""A model given its data: what NUTS, Laplace and the evidence all work on."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import Progress
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.geometry import Preconditioned, precondition
from bayes_stpca.inference.mode import centre_of
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.target import Draws, Job, Targets
from bayes_stpca.results import layout
from bayes_stpca.results.alignment import canonical
from bayes_stpca.results.collection import Collection
from bayes_stpca.results.fit import Fit, add_log_likelihood, assemble

# Kept beside the fits and not in them, so that a fit pickles and saves without its tables.
_OF_FITS: WeakKeyDictionary[Fit, "Posterior"] = WeakKeyDictionary()


@dataclass(eq=False)
class Posterior:
    """A resolved model and its data. Its modes and tables are found once, and depend on no seed."""

    model: Model
    observations: Observations
    _found: Targets | None = field(default=None, init=False, repr=False)
    _modes: list[Preconditioned] = field(default_factory=list, init=False, repr=False)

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
        return _OF_FITS.setdefault(fit, cls(fit.model, fit.observations))

    def targets(self, progress: Progress) -> Targets:
        """One for each mode."""
        if self._found is None:
            require_jax()
            self.model.refuse_jeffreys()
            self._found = self.model.targets(self.observations, progress)
        return self._found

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
        model, observations = self.model, self.observations
        whole = model.score_prior.completion(observations).unmix(centre, None)
        reference = canonical(whole.loadings[0], model.loading_prior.rotates)
        point = Collection.of_point(model, observations, reference, estimate)
        draws = Collection(model, observations, reference, shape).run(jobs, rng, progress)
        return layout.groups(model, observations, draws, point)

    def complete(
        self,
        jobs: list[Job],
        shape: tuple[int, int],
        rng: np.random.Generator,
        progress: Progress,
        *,
        began: float | None,
        problems: list[str],
        **attrs: object,
    ) -> Fit:
        """A fit from another method's (chain, draw) points, aligned as those of `nuts` are."""
        target, mode, _, _ = self.modes(progress)[0]
        centre, (_, names, unfound) = centre_of(target, mode.point), self.targets(progress)
        note = (
            f"The posterior has {len(names)} modes, and the draws may come from any of them: "
            f"{'; '.join(names)}. A mean blends them, so look at the draws."
        )
        fit = self.fit(
            self.collect(centre, target.estimate(centre), jobs, shape, rng, progress),
            problems=[*unfound, *problems],
            notes=[note] if len(names) > 1 else [],
            **attrs,
        )
        add_log_likelihood(fit)
        if began is not None:
            fit.idata.attrs["seconds"] = time.perf_counter() - began
        return fit

    def fit(self, groups: Mapping[str, xr.Dataset], **attrs: object) -> Fit:
        """A fit that keeps this posterior."""
        fit = assemble(self.model, self.observations, groups, **attrs)
        _OF_FITS[fit] = self
        return fit
