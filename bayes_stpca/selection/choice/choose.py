"""`choose_model`: which options the data allow, and what is made of the steps."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError, require_count
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.folds import sample_groups, split
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import MAX_SMALLER_SIDE
from bayes_stpca.models.kernels import Independent, Kernel
from bayes_stpca.models.specification import encode, source
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.results.spread import chance_spread
from bayes_stpca.selection import held_out
from bayes_stpca.selection.choice.held_out_density import Candidate, Evaluator, is_whole
from bayes_stpca.selection.choice.plug_in import feature_levels
from bayes_stpca.selection.choice.quick_priors import stand_in
from bayes_stpca.selection.choice.steps import Search

_MOST_CLIPPED_TO_SCALE = 0.02  # Of the cells.
_FOLDS = 5
_COMPONENTS = (1, 2, 3, 4, 5, 6, 8)  # More would make sampling slow.
_MOST_SAMPLES = 500
_MOST_LEVELS = 32  # Each has hyper-parameters to sample, and a table.
_FEWEST_PER_LEVEL = 4  # Features.
# To hold one of these arguments is to hold the option that it belongs to.
_IMPLIED = {
    "knee": ("transformation", "asinh"),
    "noise_spread": ("robust", True),
    "smooth_noise_variance": ("smooth_noise", True),
}


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """The model that held-out samples favour, and the steps that led to it.

    Attributes
    ----------
    model
        A `StPCA`, with default priors unless others were held. Printing the choice shows it as
        code.
    table
        A row for each candidate of each step: its options; the mean (`held_out`), `median` and
        `worst` log density per feature of the held-out samples, in the data's units; how far it is
        `behind` the step's best, the standard `error` of that, and whether it was `chosen`.
    notes
        What a reader must know before relying on the choice.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(30, 1)) * np.sin(np.linspace(0, 6, 40))
    >>> bs.choose_model(data + 0.1 * rng.normal(size=(30, 40)), progress=False).code
    'bs.StPCA(1)'
    """

    model: StPCA
    table: pd.DataFrame
    notes: list[str]

    @property
    def code(self) -> str:
        """The model as Python, after `import bayes_stpca as bs`."""
        plain = StPCA(self.model.n_components).settings()
        arguments = [str(self.model.n_components)]
        for name, value in self.model.settings().items():
            if encode(value) != encode(plain.get(name)):
                prefix = "bs.kernels." if isinstance(value, Kernel) else ""
                arguments.append(f"{name}={prefix}{source(encode(value))}")
        return f"bs.StPCA({', '.join(arguments)})"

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
    held: Mapping[str, Any] | None = None,
    folds: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Choice:
    """Choose StPCA's options and its number of components by the density of held-out samples.

    It decides `robust`, `smooth_noise`, `by`, `transformation` and `scale="noise"` in turn, then
    k, and then each option again. At each step the simplest model within a standard error of the
    best is kept. It never sees the labels, so the chosen model's Bayes factors need no correction.
    The fits are quick plug-in estimates, so pass `.model` on to `nuts`.

    Parameters
    ----------
    data, locations
        As for `nuts`. Samples that share a `group` are held out together.
    components
        One k, or several to try. By default up to 8, as far as the samples allow, and each past
        the fifth must add 0.02 nat a feature, since it slows the sampler.
    effects, drift, adjust
        As for `StPCA`, and passed on to it. With effects or a drift the components are unequal.
    held
        Any other arguments of `StPCA`, such as `{"robust": True}` or a `kernel`. They are held
        while the rest is chosen.
    folds
        By default 5, or the number of groups if that is less.
    seed
        Decides the folds.
    progress
        Whether to show the steps on standard error.

    Returns
    -------
    A `Choice`, with the `model`, the `table` of steps, and `notes`. It prints as code to paste.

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
    held = _completed(held or {})
    components = held.pop("n_components", components)
    design: dict[str, Any] = {"effects": effects, "drift": drift, "adjust": adjust}
    base = StPCA(1, **design | held)
    rng = generator(seed, "choose_model")
    with numerics(), Progress(progress) as bar:
        bar.prefix = "Choosing a model: "
        observations = base.prepare(data, locations, fitting=False)[1]
        base.check_size(observations)
        evaluator, groups, notes = _folded(base, observations, rng, folds)
        ks = _components(components, observations, evaluator.fewest_rows)
        options = {name: v for name, v in _options(observations, base).items() if name not in held}
        search = Search(evaluator.densities, groups, len(observations.sites), bar)
        # With too few components the options would stand in for the missing ones.
        start = Candidate(ks[-1], *(getattr(base, name) for name in Candidate._fields[1:]))
        pick = search.options(search.start(start), options)
        pick = search.components(pick, ks, priced=components is None)
        pick = search.options(pick, options, ", again")
        model = pick.applied_to(base)
        if "unequal_components" not in held:
            # Equal components shrink a small one's scores, and so hide its effect.
            has_effects = bool(model.score_prior.effects.names)
            model = replace(model, unequal_components=has_effects or _is_unequal(evaluator, pick))

    if left_out := stand_in(base)[1]:
        notes.append(
            f"The quick fits cannot represent {left_out}, so the options were chosen under the "
            "default kernel and priors: check them with compare_models."
        )
    if len(ks) > 1 and pick.n_components == ks[-1]:
        notes.append(f"{ks[-1]} components are the most that were tried, and more may do better.")
    return Choice(model, search.table(), notes + anomalies(observations))


def _completed(held: Mapping[str, Any]) -> dict[str, Any]:
    """The held arguments, with the options that they imply."""
    if unknown := [name for name in held if not StPCA.has_option(name)]:
        raise InputError(f"held names {unknown[0]!r}, which is no argument of StPCA: leave it out.")
    implied = [pair for name, pair in _IMPLIED.items() if held.get(name) is not None]
    return dict(implied) | dict(held)


def _folded(
    model: StPCA, observations: Observations, rng: np.random.Generator, folds: int | None
) -> tuple[Evaluator, np.ndarray, list[str]]:
    """The folds of the samples, their groups as integers, and notes on them."""
    data = observations.data
    notes = []
    if np.isnan(observations.features.flatten(data.values)).any():
        notes.append(
            "Missing cells were filled roughly for this choice, which makes the noise look a "
            "little smoother than it is. The fit itself uses only what was observed."
        )
    if observations.is_censored:
        notes.append(
            "Censored cells were drawn roughly within their bounds for this choice. The fit itself "
            "uses only the bounds."
        )
    kept = np.sort(rng.permutation(len(data))[:_MOST_SAMPLES])
    if len(kept) < len(data):
        notes.append(f"The choice rests on a random {len(kept)} of the {len(data):,} samples.")
    groups = sample_groups(data)[kept]
    if not np.ptp(groups):
        groups = np.arange(len(kept))
        notes.append("All samples are of one group, so single samples were held out.")
    splits = split(groups, min(_FOLDS, len(np.unique(groups))) if folds is None else folds, rng)
    if not (model.effects or model.adjust):  # Their names are known not to mark repeats.
        notes += held_out.split_repeats(data[kept], splits)
    return Evaluator.of(stand_in(model)[0], observations, splits, rng, kept), groups, notes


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


def _options(observations: Observations, model: StPCA) -> dict[str, list]:
    """The values that these data allow for each option, the published model's first."""
    features = observations.features
    values = features.flatten(observations.data.values)
    # Robust comes first, since one odd sample drowns every other difference without it.
    options: dict[str, list] = {}
    if len(values) <= MAX_SMALLER_SIDE:
        options["robust"] = [False, True]
    if np.ptp(features.sites.points, axis=0).any() and not isinstance(model.kernel, Independent):
        options["smooth_noise"] = [False, True]

    varies = np.nanmax(values, 0) > np.nanmin(values, 0)
    for dim in features.dims:
        counts = np.bincount(feature_levels(features, dim), varies)
        is_rich = 1 < len(counts) <= _MOST_LEVELS and counts.min() >= _FEWEST_PER_LEVEL
        if is_rich and not features.location_names(dim):
            options.setdefault("by", [None]).append(dim)

    least = np.nanmin(values)
    options["transformation"] = [None, "asinh"]
    if least > 0:
        options["transformation"] = [None, "log", "sqrt", "asinh"]
    elif least == 0 and is_whole(np.nan_to_num(values)):
        # A root's infinite slope would reward exact zeros, unless they are rounded counts.
        options["transformation"] = [None, "sqrt", "asinh"]
    # The divisors are fixed before the fit, so at a clipped peak they are guesses. A wrong one,
    # undone through a transformation, can put a filled cell ten times too far from zero.
    if np.mean(observations.sides * values > 0) > _MOST_CLIPPED_TO_SCALE:
        return options
    return options | {"scale": [None, "noise"]}


def _is_unequal(evaluator: Evaluator, pick: Candidate) -> bool:
    """Whether equal components would leave the scores more unevenly spread than chance allows."""
    if pick.n_components < 2:
        return False
    fit = evaluator.fit(pick)
    sizes = fit.variances.equalised_sizes(fit.squares)
    return bool(sizes.max() / sizes.min() > chance_spread(fit.variances.rows, pick.n_components)[0])
