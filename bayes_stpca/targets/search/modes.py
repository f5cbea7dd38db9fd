"""Telling a posterior's modes apart, and dividing its mass among them.

Chains that start at one mode agree with each other, so R-hat cannot see another. Each mode that a
pilot finds therefore gets a target of its own: the posterior times that mode's share. The shares
are smooth and sum to one at every point, so the targets' integrals sum to the evidence wherever
the borders fall.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from bayes_stpca._arrays import Array
from bayes_stpca.models.priors import Parameters
from bayes_stpca.targets.charts.chart import Frame

MAX_MODES = 4
MIN_MASS = 0.01  # The share of the posterior that a fit may not leave out without saying so.
NEGLIGIBLE = 6.5  # Nats below the heaviest mode: `MIN_MASS`, and a margin for a pilot's error.
SEPARATION = 5.0  # In sds. Two peaks that are closer are one mode.
_OVERLAP_SD = 0.1  # Of the squared cosine between a direction and the span of the scores.
_MARGIN = 12.0  # The log odds with which a mode's own target holds its peak.


class Pilot(NamedTuple):
    """A first look at one mode."""

    x: np.ndarray  # The hyper-parameters' coordinates.
    sd: np.ndarray  # Their rough posterior sds.
    frame: Frame
    log_mass: float  # Rough, and up to a constant that all modes share.


class Modes(NamedTuple):
    """The distinct modes that matter, the heaviest first."""

    pilots: list[Pilot]
    names: list[str]
    problems: tuple[str, ...]

    @classmethod
    def among(
        cls, peaks: Iterable[Pilot], parameters: Parameters, problems: Iterable[str] = ()
    ) -> "Modes":
        """From the peaks that a search reached, many of which are the same."""
        pilots = distinct(peaks)
        names = _names(pilots, parameters)
        masses = [pilot.log_mass for pilot in pilots]
        problems = list(problems)
        if (left_out := scipy.special.softmax(masses)[MAX_MODES:].sum()) > MIN_MASS:
            problems.append(
                f"The posterior has at least {len(pilots)} modes, and only {MAX_MODES} can be "
                f"fitted, which leaves out about {left_out:.0%} of it. The heaviest is {names[0]}, "
                f"and the first left out is {names[MAX_MODES]}: use more components, or narrower "
                "priors."
            )
        return cls(pilots[:MAX_MODES], names[:MAX_MODES], tuple(problems))

    def shares(self) -> list[tuple[Pilot, "Share"]]:
        """Each mode with its share of the posterior."""
        return [(pilot, Share.of(self.pilots, i)) for i, pilot in enumerate(self.pilots)]


def distinct(peaks: Iterable[Pilot]) -> list[Pilot]:
    """One peak for each mode that is not negligible, the heaviest first."""
    kept: list[Pilot] = []
    for peak in sorted(peaks, key=lambda peak: -peak.log_mass):
        if kept and peak.log_mass < kept[0].log_mass - NEGLIGIBLE:
            break
        if all(separation(peak, other) > SEPARATION for other in kept):
            kept.append(peak)
    return kept


class Share(NamedTuple):
    """One mode's share of each point, which falls with the point's distance from that mode.

    A point is placed by its hyper-parameters, and by how much of each mode's anchored directions
    its scores span. The arrays are padded to `MAX_MODES`, so that all fits share a compilation.
    """

    is_this: Array  # (modes,) True for this target's mode.
    is_used: Array  # (modes,) False for the padding.
    anchors: Array  # (modes, r, k) directions in this target's basis, or zero columns.
    centres: Array  # (modes, h + modes)
    scales: Array
    steepness: Array

    @classmethod
    def of(cls, pilots: Sequence[Pilot], index: int) -> "Share":
        """For the mode at `index`."""
        count = len(pilots)
        basis = pilots[index].frame.to_rows
        centres, sds = _landmarks(pilots)
        # Between a narrow mode and a wide one, the border must stay clear of both.
        scales = np.sqrt(sds * np.exp(np.log(sds).mean(0)))
        distances = np.array([_distances(centre, centres, scales) for centre in centres])
        margins = (distances - np.diag(distances)[:, None])[~np.eye(count, dtype=bool)]
        anchors = np.array([basis.T @ _anchored(pilot.frame) for pilot in pilots])
        spare = (0, MAX_MODES - count)
        return cls(
            np.arange(MAX_MODES) == index,
            np.arange(MAX_MODES) < count,
            np.pad(anchors, (spare, (0, 0), (0, 0))),
            np.pad(centres, (spare, spare)),
            np.pad(scales, (spare, spare), constant_values=np.inf),
            np.float64(_MARGIN / max(margins.min(initial=np.inf), 1.0)),
        )

    def moved(self, old: Frame, new: Frame) -> "Share":
        """The same share of each point, for a target in another frame that spans as much."""
        change = new.to_rows.T @ np.linalg.pinv(old.to_rows.T)
        return self._replace(anchors=change @ self.anchors)

    def log_share(self, scalars: jax.Array, scores: jax.Array, gram: jax.Array) -> jax.Array:
        """At the hyper-parameters' coordinates, the (m, k) scores in the basis, and VᵀV."""

        @jax.value_and_grad
        def among_several(point: tuple[jax.Array, ...]) -> jax.Array:
            scalars, scores, gram = point
            along = self.anchors.mT @ scores[: self.anchors.shape[1]]
            overlaps = (along @ jnp.linalg.inv(gram) * along).sum((1, 2))
            place = jnp.concatenate([scalars, overlaps])
            logits = -self.steepness * _distances(place, self.centres, self.scales)
            logits = jnp.where(self.is_used, logits, -1e30)
            return logits @ self.is_this - jax.nn.logsumexp(logits)

        # The slope is taken inside the branch, so that a single mode pays for none of its terms.
        point = scalars, scores, gram
        at = jax.lax.stop_gradient(point)
        value, slopes = jax.lax.cond(
            self.is_used[1], among_several, lambda at: (0.0, jax.tree.map(jnp.zeros_like, at)), at
        )
        return value + sum(jnp.vdot(g, x - x0) for g, x, x0 in zip(slopes, point, at, strict=True))


def _distances(place: Array, centres: Array, scales: Array) -> Array:
    """Rounded cones, whose slopes are bounded, so that a border makes no chain diverge."""
    return (4 + (((place - centres) / scales) ** 2).sum(-1)) ** 0.5


def _anchored(frame: Frame) -> np.ndarray:
    return frame.span * (np.arange(len(frame.norms)) < frame.anchors)


def _landmarks(pilots: Sequence[Pilot]) -> tuple[np.ndarray, np.ndarray]:
    """Each mode's place, as `Share` measures it, and its sds."""
    spans = [pilot.frame.span for pilot in pilots]
    anchors = [_anchored(pilot.frame) for pilot in pilots]
    overlaps = np.array([[np.sum((span.T @ a) ** 2) for a in anchors] for span in spans])
    return (
        np.hstack([[pilot.x for pilot in pilots], overlaps]),
        np.hstack([[pilot.sd for pilot in pilots], np.full_like(overlaps, _OVERLAP_SD)]),
    )


def separation(first: Pilot, second: Pilot) -> float:
    """The largest difference between two peaks, in the narrower one's sds."""
    centres, sds = _landmarks([first, second])
    return float(np.abs((centres[0] - centres[1]) / sds.min(0)).max())


def _names(pilots: Sequence[Pilot], parameters: Parameters) -> list[str]:
    """Each mode by what sets it apart from the others."""
    centres, sds = _landmarks(pilots)
    h = len(parameters)
    differs = np.ptp(centres, axis=0) > SEPARATION / 2 * sds.min(0)
    names = []
    for i, pilot in enumerate(pilots):
        values = parameters.values(pilot.x)
        traits = [f"{n} {values[n]:.3g}" for j, n in enumerate(parameters.names) if differs[j]]
        if differs[h:].any() and pilot.frame.anchors:
            traits.append("components of its own")
        name = f"mode {i + 1}"
        names.append(f"{name} ({', '.join(traits)})" if traits else name)
    return names
