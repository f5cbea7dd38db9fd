"""A chart's points by sample. A gap belongs to one sample, so contrasts cannot hide it."""

from typing import NamedTuple

import numpy as np

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.data.observations import Observations
from bayes_stpca.targets.charts.chart import Frame
from bayes_stpca.targets.charts.coordinates import Point


class SampleSpace(NamedTuple):
    """What turns a point into each sample's scores and noise scale."""

    lift: Array  # (N, n) from the chart's basis to centred scores.
    free: Array  # (N, p) an orthonormal basis of the mean and the adjusted columns.
    known_scales: Array  # (N,) D's diagonal, unless it is sampled.

    @classmethod
    def of(cls, observations: Observations, frame: Frame) -> "SampleSpace":
        """For a frame whose basis spans all the contrasts."""
        design = observations.design
        whitening = frame.whitening
        scales = whitening.scales if whitening else np.ones(len(design.data))
        return cls(design.to_samples(frame.to_rows), np.linalg.qr(design.columns)[0], scales)

    def scores(self, point: Point) -> Array:
        """(N, k)."""
        return self.lift @ point.scores

    def scales(self, point: Point, xp: Namespace) -> Array:
        """(N,) D's diagonal."""
        return self.known_scales if point.log_scales is None else xp.exp(point.log_scales)
