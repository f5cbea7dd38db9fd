"""The stepwise choice: the simplest candidate within a standard error of the best."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayes_stpca._progress import Progress
from bayes_stpca.selection.choice.held_out_density import Candidate

# Among many options one will pass its standard error by chance, but then by next to nothing.
_LEAST_GAIN = 0.01  # Nats a feature, for an option.
_LEAST_COMPONENT_GAIN = 0.1  # Nats a sample, for more components.
# On real data the density creeps up with k for ever, while sampling gets slower with each one.
_FREE_COMPONENTS = 5
_COMPONENT_PRICE = 0.02  # Nats a feature, for each one more.


@dataclass(eq=False)
class Search:
    """Takes steps, and keeps a row for each candidate of each."""

    evaluate: Callable[[list[Candidate]], np.ndarray]  # To (candidates, N) held-out densities.
    groups: np.ndarray  # (N,) integers.
    features: int
    progress: Progress
    _densities: dict[Candidate, np.ndarray] = field(default_factory=dict)
    _rows: list[dict[str, object]] = field(default_factory=list)

    def start(self, candidate: Candidate) -> Candidate:
        """Score the model with none of the options that are to be chosen."""
        return self._step("published", [candidate], 0.0)

    def options(
        self, current: Candidate, options: Mapping[str, Sequence], again: str = ""
    ) -> Candidate:
        """Decide each option in turn, given the others. Its first value is the simplest."""
        for name, values in options.items():
            rivals = [current._replace(**{name: value}) for value in values]
            current = self._step(name + again, rivals, _LEAST_GAIN, ordered=False)
        return current

    def components(self, current: Candidate, ks: Sequence[int], *, priced: bool) -> Candidate:
        """Decide k. If `priced`, many components must also earn their time."""
        rivals = [current._replace(n_components=k) for k in ks]
        price = _COMPONENT_PRICE if priced else 0.0
        return self._step("components", rivals, _LEAST_COMPONENT_GAIN / self.features, price=price)

    def table(self) -> pd.DataFrame:
        """The rows so far."""
        table = pd.DataFrame(self._rows, dtype=object)
        # An option that is off stays None, as in the model.
        typed = table.drop(columns=["by", "transformation", "scale"]).infer_objects()
        return table.assign(**typed).set_index("step")

    def _step(
        self,
        name: str,
        rivals: list[Candidate],
        least_gain: float,
        *,
        price: float = 0.0,
        ordered: bool = True,
    ) -> Candidate:
        """The simplest rival comes first. Unless `ordered`, the others are equally simple."""
        if unknown := [rival for rival in rivals if rival not in self._densities]:
            self.progress.stage(name)
            self._densities |= zip(unknown, self.evaluate(unknown), strict=True)
        densities = np.array([self._densities[rival] for rival in rivals])
        is_known = ~np.isnan(densities).any(0)
        groups = self.groups[is_known]
        extra = [[max(rival.n_components - _FREE_COMPONENTS, 0)] for rival in rivals]
        values = densities[:, is_known] - price * np.array(extra)
        best = int(values.mean(1).argmax())
        behind, errors = np.transpose([mean_and_error(values[best] - v, groups) for v in values])
        chosen = int((behind <= errors.clip(least_gain)).argmax())
        if chosen and not ordered:
            chosen = best
        for i, (rival, density) in enumerate(zip(rivals, densities, strict=True)):
            self._rows.append(
                {
                    "step": name,
                    **rival._asdict(),
                    "held_out": np.nanmean(density),
                    "median": np.nanmedian(density),
                    "worst": np.nanmin(density),
                    "behind": behind[i],
                    "error": errors[i],
                    "chosen": i == chosen,
                }
            )
        return rivals[chosen]


def mean_and_error(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The mean over samples, with a standard error that counts groups and not their replicates."""
    count = len(np.unique(groups))
    sums = np.bincount(groups, values - values.mean())
    return values.mean(), math.sqrt(sums @ sums * count / max(count - 1, 1)) / len(values)
