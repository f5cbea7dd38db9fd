"""The stepwise choice: the simplest candidate within a standard error of the best."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_stpca._runtime import Progress
from bayes_stpca.selection.choice.folds import Candidate, Scores

# Among many options one will pass its standard error by chance, but then by next to nothing.
_LEAST_GAIN = 0.01  # Nats a feature, for an option.
_LEAST_COMPONENT_GAIN = 0.1  # Nats a sample, for more components.
# On real data the density creeps up with k for ever, while NUTS gets slower with each component.
_FREE_COMPONENTS, _COMPONENT_PRICE = 5, 0.02  # Nats a feature, for each one more.
_LEAST_LABEL_GAIN = 0.01  # Of log loss.
_MOST_LABEL_LOSS = 0.03  # Few groups give wide errors, within which a poor predictor would pass.


class Rule(NamedTuple):
    """What judges a step, and the bounds on how far a simpler candidate may trail the best."""

    by_label: bool
    least: float
    most: float = math.inf
    price: float = 0.0


@dataclass(eq=False)
class Search:
    """Takes steps, and keeps a row for each candidate of each."""

    evaluate: Callable[..., list[Scores]]
    groups: np.ndarray  # (N,) integers.
    features: int
    progress: Progress
    _scores: dict[Candidate, Scores] = field(default_factory=dict)
    _rows: list[dict[str, object]] = field(default_factory=list)

    def start(self, candidate: Candidate) -> Candidate:
        """Score the published model."""
        return self._step("published", [candidate], Rule(False, 0.0))

    def options(
        self, current: Candidate, options: Mapping[str, Sequence], again: str = ""
    ) -> Candidate:
        """Decide each option in turn, given the others. Its first value is the simplest."""
        for name, values in options.items():
            rivals = [current._replace(**{name: value}) for value in values]
            current = self._step(name + again, rivals, Rule(False, _LEAST_GAIN), ordered=False)
        return current

    def components(self, current: Candidate, ks: Sequence[int], *, priced: bool) -> Candidate:
        """Decide k by density. If `priced`, many components must also earn their time."""
        rule = Rule(False, _LEAST_COMPONENT_GAIN / self.features, price=_COMPONENT_PRICE * priced)
        return self._step("components", [current._replace(n_components=k) for k in ks], rule)

    def by_labels(self, rivals: list[Candidate]) -> Candidate | None:
        """Decide by the first effect's log loss; None if no held-out sample can be predicted."""
        self.progress.stage("Predicting the first effect")
        self._scores |= zip(rivals, self.evaluate(rivals, labels=True), strict=True)
        if np.isnan(self._scores[rivals[0]].label).all():
            return None
        return self._step("prediction", rivals, Rule(True, _LEAST_LABEL_GAIN, _MOST_LABEL_LOSS))

    def table(self) -> pd.DataFrame:
        """The rows so far."""
        table = pd.DataFrame(self._rows, dtype=object)
        # An option that is off stays None, as in the model.
        typed = table.drop(columns=["by", "transformation", "scale"]).infer_objects()
        table = table.assign(**typed).set_index("step")
        return table.drop(columns="log_loss") if table["log_loss"].isna().all() else table

    def _step(
        self, name: str, rivals: list[Candidate], rule: Rule, *, ordered: bool = True
    ) -> Candidate:
        """The simplest rival comes first. Unless `ordered`, the others are equally simple."""
        if unknown := [rival for rival in rivals if rival not in self._scores]:
            self.progress.stage(f"Choosing a model: {name}")
            self._scores |= zip(unknown, self.evaluate(unknown), strict=True)
        scores = [self._scores[rival] for rival in rivals]
        values = np.array([s.label if rule.by_label else s.density for s in scores])
        is_known = ~np.isnan(values).any(0)
        values = values[:, is_known]
        groups = self.groups[is_known]
        extra = [[max(rival.n_components - _FREE_COMPONENTS, 0)] for rival in rivals]
        values = values - rule.price * np.array(extra)
        best = int(values.mean(1).argmax())
        behind, errors = np.transpose([mean_and_error(values[best] - v, groups) for v in values])
        chosen = int((behind <= errors.clip(rule.least, rule.most)).argmax())
        chosen = chosen if ordered or chosen == 0 else best
        for i, (rival, score) in enumerate(zip(rivals, scores, strict=True)):
            self._rows.append(
                {
                    "step": name,
                    **rival._asdict(),
                    "held_out": np.nanmean(score.density),
                    "median": np.nanmedian(score.density),
                    "worst": np.nanmin(score.density),
                    "log_loss": -values[i].mean() if rule.by_label else np.nan,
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
