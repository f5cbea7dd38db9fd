"""`choose_model`: which options the data allow, and what is made of the steps."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import Progress, generator, numerics
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import MAX_SMALLER_SIDE, Model
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.results.spread import chance_spread
from bayes_stpca.selection import held_out
from bayes_stpca.selection.choice import folds as folding
from bayes_stpca.selection.choice.folds import Candidate, Evaluator
from bayes_stpca.selection.choice.labels import Labels
from bayes_stpca.selection.choice.steps import Search

_COMPONENTS = (1, 2, 3, 4, 5, 6, 8)  # More would make NUTS slow.
_MOST_SAMPLES = 500
_MOST_LEVELS = 32  # Each has hyper-parameters to sample, and a table.
_FEWEST_PER_LEVEL = 4  # Features.


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """The model that held-out samples favour, and the steps that led to it.

    Attributes
    ----------
    model
        A `StPCA` with its default priors. Printing the choice shows it as code.
    table
        A row for each candidate of each step: its options; the mean (`held_out`), `median` and
        `worst` log density per feature of the held-out samples, in the data's units; with effects
        the first one's `log_loss`; how far it is `behind` the step's best, the standard `error`
        of that, and whether it was `chosen`.
    candidates
        How many models competed in predicting the first effect, or 1 if none did. Divide that
        effect's Bayes factor by it.
    notes
        What a reader must know before relying on the choice.
    """

    model: StPCA
    table: pd.DataFrame
    candidates: int
    notes: list[str]

    @property
    def code(self) -> str:
        """The model as Python, after `import bayes_stpca as bs`."""
        plain = StPCA(self.model.n_components).settings()
        settings = self.model.settings()
        arguments = [
            f"{name}={list(value) if isinstance(value, tuple) else value!r}"
            for name, value in settings.items()
            if value != plain.get(name)
        ]
        return f"bs.StPCA({', '.join([str(self.model.n_components), *arguments])})"

    @property
    def rivals(self) -> list[Candidate]:
        """For the package's own use: the models that competed in predicting the first effect."""
        rows = self.table.loc[self.table.index == "prediction", list(Candidate._fields)]
        return [Candidate(**row) for row in rows.to_dict("records")]  # type: ignore[misc]

    def __str__(self) -> str:
        path = self.table[self.table["chosen"]]
        models = path[list(Candidate._fields)].to_dict("records")
        changes = [
            ", ".join(f"{name}={new[name]!r}" for name in new if new[name] != old[name])
            for old, new in itertools.pairwise(models)
        ]
        first = f"StPCA({models[0]['n_components']})"
        path = path.set_axis([first, *changes]).loc[lambda rows: rows.index != ""]
        shown = path[["held_out", "median", "worst"]].to_string(float_format="{:.2f}".format)
        lines = ["Held-out log density per feature, as each step changed the model:"]
        lines += [*shown.splitlines(), *(f"Note: {note}" for note in self.notes)]
        return "\n".join([*(f"# {line}".rstrip() for line in lines), f"model = {self.code}"])

    __repr__ = __str__


def choose_model(
    data: Data,
    *,
    locations: Data = None,
    components: int | Iterable[int] | None = None,
    effects: Sequence[str] = (),
    drift: str | None = None,
    adjust: Sequence[str] = (),
    folds: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Choice:
    """Choose StPCA's options and its number of components by the density of held-out samples.

    It decides `robust`, `smooth_noise`, `by`, `transformation` and `scale="noise"` in turn, then
    k, and then each option again. At each step the simplest model within a standard error of the
    best is kept. The fits are quick plug-in estimates, so pass `.model` on to `nuts`.

    Parameters
    ----------
    data, locations
        As for `nuts`. Samples that share a `group` are held out together.
    components
        One k, or several to try. By default up to 8, as far as the samples allow, and each past
        the fifth must add 0.02 nat a feature, since it slows NUTS.
    effects, drift, adjust
        As for `StPCA`, and passed on to it. With effects, smooth noise and k are chosen by how
        well the first is predicted, since smooth noise can swallow a difference between groups.
    folds
        By default 5, or the number of groups if that is less.
    seed
        Decides the folds.
    progress
        Whether to show the steps on standard error.

    Returns
    -------
    A `Choice`, with the `model`, the `table` of steps, the number of `candidates` that saw the
    labels, and `notes`. It prints as code to paste.

    Raises
    ------
    InputError
        If the data cannot be fitted, or have too few samples for the folds or the components.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> wave = np.sin(np.linspace(0, 6, 40))
    >>> data = np.exp(rng.normal(size=(30, 1)) * wave + 0.1 * rng.normal(size=(30, 40)))
    >>> bs.choose_model(data, progress=False).code
    "bs.StPCA(1, transformation='log')"
    """
    base = StPCA(1, effects=effects, drift=drift, adjust=adjust)  # type: ignore[arg-type]
    rng = generator(seed, "choose_model")
    with numerics(), Progress(progress) as bar:
        observations = base.prepare(data, locations, fitting=False)[1]
        base.check_size(observations)
        evaluator, groups, notes = folded(observations.data, base, rng, folds)
        ks = _components(components, observations, evaluator.fewest_rows)
        options = _options(observations)
        search = Search(evaluator.scores, groups, len(observations.sites), bar)
        # With too few components the options would stand in for the missing ones.
        pick = search.options(search.start(Candidate(ks[-1])), options)
        pick = search.components(pick, ks, priced=components is None)
        pick = search.options(pick, options, ", again")

        noises = options.get("smooth_noise", [False])
        rivals = [pick._replace(smooth_noise=s, n_components=k) for s in noises for k in ks]
        by_labels = search.by_labels(rivals) if base.effects else None
        pick = by_labels or pick
        has_effects = bool(base.effects or base.drift) and pick.n_components > 0
        is_unequal = has_effects or _is_unequal(evaluator, pick)

    if base.effects and not by_labels:
        notes.append(
            f"No held-out sample has a level of {base.effects[0]} that the other folds have, so "
            "density decided every step: put the effect of interest first."
        )
    if by_labels and len(rivals) > 1:
        notes.append(
            f"{len(rivals)} models competed in predicting {base.effects[0]}: divide its Bayes "
            "factor by that, and quote accuracies only from samples that this choice never saw."
        )
    if len(ks) > 1 and pick.n_components == ks[-1]:
        notes.append(f"{ks[-1]} components are the most that were tried, and more may do better.")
    model = replace(base, **pick._asdict(), unequal_components=is_unequal)
    notes += anomalies(observations)
    return Choice(model, search.table(), len(rivals) if by_labels else 1, notes)


def folded(
    data: xr.DataArray,
    base: Model,
    rng: np.random.Generator,
    folds: int | None = None,
    *,
    most: int = folding.FOLDS,
) -> tuple[Evaluator, np.ndarray, list[str]]:
    """The folds of the samples, their groups as integers, and notes on them."""
    notes = []
    if base.observe(data).has_gaps:
        data = _roughly_filled(data)
        notes.append(
            "Missing cells were filled roughly for this choice, which makes the noise look a "
            "little smoother than it is. The fit itself uses only what was observed."
        )
    kept = np.sort(rng.permutation(len(data))[:_MOST_SAMPLES])
    if len(kept) < len(data):
        notes.append(f"The choice rests on a random {len(kept)} of the {len(data):,} samples.")
    groups = _groups(data)[kept]
    if not np.ptp(groups):
        groups = np.arange(len(kept))
        notes.append("All samples are of one group, so single samples were held out.")
    labels = None
    strata = np.zeros(len(kept))
    if base.effects:
        labels = Labels.of(data, kept, base.effects, base.drift)
        strata = labels.first[:, 0] if labels.is_number else labels.first.argmax(1)
    count = min(most, len(np.unique(groups))) if folds is None else folds
    splits = folding.split(groups, strata, count, rng)
    if not (base.effects or base.adjust):  # Their names are known not to mark repeats.
        notes += held_out.split_repeats(data[kept], splits)
    evaluator = Evaluator.of(data, splits, rng, base.adjust, kept)
    return replace(evaluator, labels=labels), groups, notes


def _groups(data: xr.DataArray) -> np.ndarray:
    if "group" in data.coords and data["group"].dims == ("sample",):
        return np.unique(data["group"].values, return_inverse=True)[1]
    return np.arange(len(data))


def _components(given: object, observations: Observations, rows: int) -> list[int]:
    """The ks to try, rising, for training sets with at least this many contrasts."""
    spectrum = observations.spectrum
    rank = min(rows, int((spectrum > 1e-12 * spectrum.sum()).sum()))
    if rank < 2:
        raise InputError(
            "One component explains the data exactly, so there is no noise to choose a model "
            "for: check that they are raw measurements, and drop duplicated samples."
        )
    if given is None:
        return [k for k in _COMPONENTS if k <= max(2 * rank // 3, 1)]
    asked = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    ks = sorted({require_count("components", k, minimum=0) for k in asked})
    if not ks or ks[0] >= rank:
        raise InputError(
            f"components must include a number below {rank}, which is all that these data allow "
            f"once a fold is held out, not {given!r}."
        )
    return [k for k in ks if k < rank]


def _roughly_filled(data: xr.DataArray) -> xr.DataArray:
    """Within each feature's observed range, so that whatever transformation suits it still does."""
    observations = Observations.of(data, center=True, scale=None, transformation="asinh")
    given = observations.features.flatten(data.values)
    filled = observations.to_data_units(observations.values)
    filled = filled.round() if folding.is_whole(given[~observations.is_missing]) else filled
    filled = np.where(observations.is_missing, filled, given)
    filled = filled.clip(np.nanmin(given, 0), np.nanmax(given, 0))
    return data.copy(data=observations.features.expand(filled, "sample").values)


def _options(observations: Observations) -> dict[str, list]:
    """The values that these data allow for each option, the published model's first."""
    features = observations.features
    values = features.flatten(observations.data.values)
    varies = np.nanmax(values, 0) > np.nanmin(values, 0)
    by = []
    least = np.nanmin(values)
    for dim in features.dims:
        level = folding.levels(features, dim)
        counts = np.bincount(level, varies)
        is_rich = 1 < len(counts) <= _MOST_LEVELS and counts.min() >= _FEWEST_PER_LEVEL
        by += [dim] * bool(is_rich and not features.location_names(dim))
    # A root's infinite slope would reward exact zeros, unless they are rounded counts.
    has_root = least > 0 or (least == 0 and folding.is_whole(np.nan_to_num(values)))
    # Robust comes first, since one odd sample drowns every other difference without it.
    options: dict[str, list] = {
        "robust": [False] + [True] * (len(values) <= MAX_SMALLER_SIDE),
        "smooth_noise": [False] + [True] * bool(np.ptp(features.sites.points, axis=0).any()),
        "by": [None, *by],
        "transformation": [
            None,
            *["log"] * bool(least > 0),
            *["sqrt"] * bool(has_root),
            "asinh",
        ],
        "scale": [None, "noise"],
    }
    return {name: allowed for name, allowed in options.items() if len(allowed) > 1}


def _is_unequal(evaluator: Evaluator, pick: Candidate) -> bool:
    """Whether equal components would leave the scores more unevenly spread than chance allows."""
    if pick.n_components < 2:
        return False
    fit = evaluator.fit(pick)
    sizes = fit.variances.equalised_sizes(fit.squares)
    return bool(sizes.max() / sizes.min() > chance_spread(fit.variances.rows, pick.n_components)[0])
