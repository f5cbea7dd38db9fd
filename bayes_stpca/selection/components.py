"""A quick choice of the number of components."""

import math
from collections.abc import Hashable
from contextlib import suppress

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.approximate.laplace import approximate
from bayes_stpca.inference.batch import FIT_ERRORS
from bayes_stpca.inference.marginal_likelihood.evidence import evidence
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.models.base import Model
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.comparison import Comparison, _table, no_evidence
from bayes_stpca.selection.sensitivity import prior_sensitivity
from bayes_stpca.targets.cells.paths import CellPath, path_for
from bayes_stpca.targets.stpca.pilot_evidence import pilot_evidence

CAP = 6
_DRAWS = 20  # The Laplace evidence needs none.
_CLOSE_CALL = 10.0  # Nats, which is well beyond a pilot's error.


def scan_components(
    model: Model, observations: Observations, seed: int, progress: Progress, cap: int = CAP
) -> Comparison:
    """Laplace evidence upward from no component, until it has twice fallen short of its best.

    The keys are the numbers of components, and the notes say how the best was chosen. Only the best
    and its close rivals are sure to have a fit.
    """
    notes = []
    if (stand_in := model.quick_stand_in()) is not model:
        quick = type(stand_in).__name__
        slow = type(model).__name__
        notes.append(f"{quick}'s scan stood in for {slow}'s, which is much slower.")
        model = stand_in
    scan = _ComponentScan(observations, seed, progress)
    ending = f"it reached its cap of {cap}"
    for k in range(cap + 1):
        candidate = model._replace(n_components=k)
        try:
            candidate.check_fits(observations)
        except InputError:
            if not k:
                raise
            ending = "the data allow no more"
            break
        scan.add(candidate.resolve(observations))
        if k - scan.best >= 2 and k - scan.settled() >= 2:
            ending = "the evidence had fallen twice"
            break
    best = scan.settled()
    progress.prefix = ""

    estimates = scan.estimates
    table = _table(dict[Hashable, Evidence](enumerate(estimates))).assign(note="")
    notes = [
        f"k = {best} has the highest Laplace evidence in a scan from 0 to {len(estimates) - 1}, "
        f"which stopped as {ending}. The exact evidence can favour more; compare gives it.",
        *notes,
        *scan.failures,
    ]
    if best == cap:
        notes.append(
            "The evidence was still rising at the cap: ask for more components, or see the model "
            "checks, as noise that is not white also asks for ever more."
        )
    if not estimates[best].reliable:
        notes.append(f"That evidence is not reliable. {' '.join(estimates[best].problems)}")
    return Comparison(table, best, scan.fits, prior_sensitivity(scan.fits, table, best), notes)


class _ComponentScan:
    """The evidences so far, by k. A pilot's serves for a k that is clearly beaten."""

    def __init__(self, observations: Observations, seed: int, progress: Progress) -> None:
        self._observations = observations
        self._seed = seed
        self._progress = progress
        self._unfitted: dict[int, Model] = {}
        self.estimates: list[Evidence] = []
        self.fits: dict[int, Fit] = {}
        self.failures: list[str] = []

    @property
    def best(self) -> int:
        """The k with the highest evidence."""
        values = [estimate.log_evidence for estimate in self.estimates]
        return int(np.nan_to_num(values, nan=-np.inf).argmax())

    def add(self, model: Model) -> None:
        """The resolved model with one more component."""
        k = model.n_components
        if path_for(model, self._observations) is CellPath.IN_TURNS:
            raise InputError(
                "Data this large have no evidence when cells are missing, so a scan cannot choose "
                "the components: give --components, or use analyse."
            )
        self._progress.prefix = f"Trying k = {k}: "
        rough = None
        with suppress(*FIT_ERRORS):  # The fit will then say what is wrong.
            rough = pilot_evidence(model, self._observations, self._progress)
        if rough is None or not math.isfinite(rough):
            self.estimates.append(self._fitted(model))
        else:
            self.estimates.append(Evidence(rough, 0.0, "pilot", approximate=True))
            self._unfitted[k] = model

    def settled(self) -> int:
        """The best k, once it and its close rivals have been fitted."""
        while self._unfitted:
            k = max(self._unfitted, key=lambda k: self.estimates[k].log_evidence)
            if (
                self.estimates[k].log_evidence
                < self.estimates[self.best].log_evidence - _CLOSE_CALL
            ):
                break
            self.estimates[k] = self._fitted(self._unfitted.pop(k))
        return self.best

    def _fitted(self, model: Model) -> Evidence:
        k = model.n_components
        self._progress.prefix = f"Trying k = {k}: "
        posterior = Posterior(model, self._observations)
        try:
            self.fits[k] = approximate(posterior, "collapsed", _DRAWS, self._seed, self._progress)
            return evidence(self.fits[k], progress=False)
        except FIT_ERRORS as error:
            self.failures.append(f"k = {k} has no evidence. It failed: {error}")
            return no_evidence(str(error))
