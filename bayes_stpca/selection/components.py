"""A quick choice of the number of components."""

import math
from collections.abc import Hashable

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.approximate.laplace import approximate
from bayes_stpca.inference.batch import FIT_ERRORS
from bayes_stpca.inference.marginal_likelihood.evidence import evidence
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.models.base import Model
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.selection.comparison import Comparison, _table, no_evidence
from bayes_stpca.selection.sensitivity import prior_sensitivity
from bayes_stpca.targets.cells.paths import CellPath, path_for

CAP = 6
_DRAWS = 20  # The Laplace evidence needs none.


def scan_components(
    model: Model, observations: Observations, seed: int, progress: Progress, cap: int = CAP
) -> Comparison:
    """Laplace evidence upward from no component, until it has twice fallen short of its best.

    The keys are the numbers of components, and the notes say how the best was chosen.
    """
    notes = []
    fits = {}
    estimates = dict[Hashable, Evidence]()
    if (stand_in := model.quick_stand_in()) is not model:
        quick = type(stand_in).__name__
        slow = type(model).__name__
        notes.append(f"{quick}'s scan stood in for {slow}'s, which is much slower.")
        model = stand_in
    best = 0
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
        candidate = candidate.resolve(observations)
        progress.prefix = f"Trying k = {k}: "
        if path_for(candidate, observations) is CellPath.IN_TURNS:
            raise InputError(
                "Data this large have no evidence when cells are missing, so a scan cannot choose "
                "the components: give --components, or use analyse."
            )
        try:
            fits[k] = approximate(
                Posterior(candidate, observations), "collapsed", _DRAWS, seed, progress
            )
            estimates[k] = evidence(fits[k], progress=False)
        except FIT_ERRORS as error:
            estimates[k] = no_evidence(str(error))
            notes.append(f"k = {k} has no evidence. It failed: {error}")
        log_evidence = estimates[k].log_evidence
        top = estimates[best].log_evidence
        if log_evidence > top or (math.isnan(top) and not math.isnan(log_evidence)):
            best = k
        if k - best == 2:
            ending = "the evidence had fallen twice"
            break
    progress.prefix = ""

    table = _table(estimates).assign(note="")
    last = len(estimates) - 1
    notes.insert(
        0,
        f"k = {best} has the highest Laplace evidence in a scan from 0 to {last}, which stopped "
        f"as {ending}. The exact evidence can favour more; compare gives it.",
    )
    if best == cap:
        notes.append(
            "The evidence was still rising at the cap: ask for more components, or see the model "
            "checks, as noise that is not white also asks for ever more."
        )
    if not estimates[best].reliable:
        notes.append(f"That evidence is not reliable. {' '.join(estimates[best].problems)}")
    return Comparison(table, best, fits, prior_sensitivity(fits, table, best), notes)
