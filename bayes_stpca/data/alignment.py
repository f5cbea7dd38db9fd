"""Rigid alignment: each sample moves along an axis to where it best correlates with a reference."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy import fft

from bayes_stpca.data.axes import numeric_dims, usual_step
from bayes_stpca.data.interpolation import covered, interpolate, interpolate_stretch, unbroken

_ROUNDS = 2  # Of aligning the samples and averaging them to a sharper reference.
_MOST_CELLS = 8  # Of the even grid, for each point of the axis.
_LEAST_OVERLAP = 0.5  # Share of a profile that a shift must leave to be compared.


@dataclass(frozen=True)
class Profiles:
    """The samples as lines along one axis, on an even grid.

    Each category has its own line. Other numeric dimensions are reduced to a root mean square.
    """

    lines: np.ndarray  # (sample, line, cell); NaN in gaps and where masked.
    step: float

    @classmethod
    def of(cls, data: xr.DataArray, dim: str) -> Self:
        locations = data[dim].values.astype(float)
        if others := [other for other in numeric_dims(data) if other != dim]:
            data = (data**2).mean(others) ** 0.5
        lines = data.transpose("sample", ..., dim).values.reshape(len(data), -1, len(locations))
        cells = min(round(np.ptp(locations) / usual_step(locations)), _MOST_CELLS * len(locations))
        grid, step = np.linspace(locations.min(), locations.max(), cells + 1, retstep=True)
        order = np.argsort(locations)
        nearest = np.interp(grid, locations[order], np.arange(len(order))).round().astype(int)
        is_known = np.isfinite(lines[..., order[nearest]]) & covered(locations, grid)
        return cls(np.where(is_known, interpolate(lines, locations, grid), np.nan), float(step))

    def reference(self, largest: float) -> np.ndarray:
        """(line, cell) mean of the aligned samples, placed so that the median shift is zero."""
        centred = self._centred(self.lines)
        norms = np.sqrt(np.sum(centred**2, axis=(1, 2), keepdims=True))
        shapes = centred / np.where(norms > 0, norms, 1)
        # The mean of shifted peaks is blurred, so the most typical sample makes the start.
        reference = self.lines[np.tensordot(shapes, shapes.mean(axis=0)).argmax()]
        for _ in range(_ROUNDS):
            shifts = self.shifts(reference, 2 * largest)[0]
            centre = np.median(shifts)
            if np.abs(shifts - centre).max() > largest >= np.ptp(shifts) / 2:
                centre = (shifts.min() + shifts.max()) / 2
            reference = self._mean((shifts - centre) / self.step)
        return reference

    def shifts(self, reference: np.ndarray, largest: float) -> tuple[np.ndarray, np.ndarray]:
        """How far each sample lies above the reference, and its correlation once moved."""
        reach = min(int(np.ceil(largest / self.step)), self.lines.shape[-1] - 2)
        curves = self.correlations(reference, reach + 1)
        # Of equal peaks, as for a flat sample, the one nearest to no shift wins.
        best = (curves[:, 1:-1] - 1e-12 * np.abs(np.arange(-reach, reach + 1))).argmax(axis=1)
        below, peak, above = (curves[np.arange(len(curves)), best + i] for i in range(3))
        bend = below - 2 * peak + above
        vertex = np.divide(below - above, 2 * bend, out=np.zeros(len(bend)), where=bend < 0)
        shifts = (best - reach + vertex.clip(-1, 1)) * self.step
        return shifts.clip(-largest, largest), peak

    def correlations(self, reference: np.ndarray, reach: int) -> np.ndarray:
        """(sample, 2 reach + 1) Pearson correlations over the cells that overlap at each lag.

        With x a sample and y the reference, r = Sxy / √(Sxx Syy), where Sxy = Σxy − Σx Σy / n for
        each line, and is then summed over the lines. Each of n, Σx, Σy, Σx², Σy² and Σxy is a
        cross-correlation of the powers 0 to 2 of x and y, so the FFT gives it at every lag.
        """
        size = fft.next_fast_len(self.lines.shape[-1] + reach, real=True)
        lags = np.arange(-reach, reach + 1)

        def powers(lines: np.ndarray) -> np.ndarray:
            centred = self._centred(lines)
            return fft.rfft([np.isfinite(lines), centred, centred**2], size)

        curves = np.zeros((len(self.lines), len(lags)))
        fixed = powers(reference).conj()
        for curve, lines in zip(curves, self.lines, strict=True):
            pairs = powers(lines)[[0, 1, 0, 2, 0, 1]] * fixed[[0, 0, 1, 0, 2, 1]]
            n, x, y, xx, yy, xy = fft.irfft(pairs, size)[..., lags]
            overlap = n.sum(axis=0)
            n = n.clip(1)
            xx = np.sum(xx - x**2 / n, axis=0)
            yy = np.sum(yy - y**2 / n, axis=0)
            xy = np.sum(xy - x * y / n, axis=0)
            usable = (xx * yy > 1e-12 * (xx * yy).max()) & (xx > 0)
            usable &= overlap >= _LEAST_OVERLAP * overlap.max()
            curve[usable] = xy[usable] / np.sqrt(xx[usable] * yy[usable])
        return curves

    @cached_property
    def _cells(self) -> np.ndarray:
        return np.arange(float(self.lines.shape[-1]))

    def _mean(self, moves: np.ndarray) -> np.ndarray:
        total = sum(
            interpolate_stretch(lines, self._cells, self._cells + move)
            for lines, move in zip(self.lines, moves, strict=True)
        )
        return np.where(np.isfinite(self.lines).any(axis=0), total / len(moves), np.nan)

    @staticmethod
    def _centred(lines: np.ndarray) -> np.ndarray:
        """Lines less their means, with zero for NaN and for mere rounding errors."""
        count = np.isfinite(lines).sum(axis=-1, keepdims=True).clip(1)
        centred = lines - np.nansum(lines, axis=-1, keepdims=True) / count
        return np.where(np.abs(centred) > 1e-12 * np.abs(lines), centred, 0)


def shifted(data: xr.DataArray, dim: str, shifts: np.ndarray) -> xr.DataArray:
    """Each sample moved down the axis by its shift. Gaps and masked features stay in place."""
    locations = data[dim].values.astype(float)
    values = data.values.copy()
    lines = np.moveaxis(values, (data.get_axis_num("sample"), data.get_axis_num(dim)), (0, -1))
    for part in unbroken(locations):
        stretch = locations[part]
        for sample, shift in zip(lines, shifts, strict=True):
            sample[..., part] = interpolate_stretch(sample[..., part], stretch, stretch + shift)
    moved = data.copy(data=np.where(np.isnan(data.values), np.nan, values))
    units = {name: value for name, value in data[dim].attrs.items() if name == "units"}
    return moved.assign_coords({f"shift_{dim}": ("sample", shifts, units)})
