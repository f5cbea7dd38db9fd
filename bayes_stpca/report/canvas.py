"""Drawing one number per feature as the instrument's users do: as traces, images or points."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import scipy.ndimage
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import Normalize

from bayes_stpca.data.features import Features
from bayes_stpca.report import sheet
from bayes_stpca.report.sheet import COLOURS, Sheet

MAX_IMAGES = 4  # Of one array's levels or slices.
_LONG_TRACE = 1000  # Points, from which a trace takes a whole row.
_SHORT_TRACE = 60  # Points, up to which each is marked.
_GAP = 5  # Times the steps around it.
_MASKED = "#BDBDBD"
_AXIS_NAMES = {"feature": "position along the axis"}  # A table's headers name no axis.


class Canvas:
    """Where each feature goes.

    Attributes
    ----------
    kind
        "trace", "bars" (categories only), "image" or "points" (scattered in 2-D or more).
    levels
        The names of the traces that share a panel, or of the images that each get one.
    note
        A sentence on what is left out, if anything is.
    axis_names, is_reversed
        The coordinates along the numeric axes, and whether each runs downward. That of x is last,
        but for scattered points, whose `axis_names` begin with x and y.
    tick_names
        Those of a categorical axis: x for "bars", and y for an image of many traces.
    """

    def __init__(self, features: Features, most_images: float = MAX_IMAGES) -> None:
        self._active = active = features.active
        self.tick_names: list[str] = []  # Of the ticks on a categorical axis.
        self.note = self.y_label = ""
        places = {dim: features.location_names(dim) for dim in features.dims}
        numeric = [dim for dim in features.dims if places[dim] and active.sizes[dim] > 1]
        shown = [dim for dim in numeric if len(places[dim]) > 1][:1]
        self.kind = "points" if shown else ("bars", "trace", "image")[min(len(numeric), 2)]
        longest = sorted(numeric, key=lambda dim: active.sizes[dim])[-2:]
        shown = shown or [dim for dim in numeric if dim in longest]
        others = [dim for dim in features.dims if dim not in shown]
        self.levels = [", ".join(c) for c in itertools.product(*map(self._levels, others))]
        self._level_values = {dim: active[dim].values for dim in others}
        # Each cell's position among the unmasked features; -1 where there is none.
        positions = np.where(active.values, active.values.cumsum().reshape(active.shape) - 1, -1)
        index = active.copy(data=positions).transpose(*others, *shown).values
        self._index = index.reshape(len(self.levels), *index.shape[len(others) :])
        names = [name for dim in shown for name in places[dim]]
        self.axis_names = names
        labels = [sheet.with_units(_AXIS_NAMES.get(name, name), active[name]) for name in names]
        self.is_reversed = [
            "ppm" in (name.lower(), str(active[name].attrs.get("units")).lower()) for name in names
        ]

        if self.kind == "bars":
            self.tick_names = self.levels
            self.levels = [""]
            self._index = self._index[None]
            self.x = np.arange(len(self.tick_names))
            self.x_label = ", ".join(others)
        elif self.kind == "points":
            self.x, self.y = (active[name].values for name in names[:2])
            self.x_label, self.y_label = labels[:2]
            self.is_reversed = self.is_reversed[1::-1]
            if len(names) > 2:
                self.note = f"The points are projected onto {names[0]} and {names[1]}. "
        else:
            self.x = self._along(names[-1], -1)
            self.x_label = labels[-1]
            if self.kind == "image":
                self.y = self._along(names[0], 1)
                self.y_label = labels[0]
            elif len(self.levels) > len(COLOURS):  # Too many traces to tell apart.
                self.kind = "image"
                self.tick_names = self.levels
                self.levels = [""]
                self.y = np.arange(len(self.tick_names))
                self.y_label = ", ".join(others)
                self._index = self._index[None]
        if not self.is_line and len(self.levels) > most_images:
            self.note += f"{MAX_IMAGES} of {len(self.levels)} slices are shown."
            kept = ((np.arange(MAX_IMAGES) + 0.5) * len(self.levels) / MAX_IMAGES).astype(int)
            self.levels = [self.levels[i] for i in kept]
            self._index = self._index[kept]

    @property
    def is_line(self) -> bool:
        """Whether values are drawn as heights, and not as colours."""
        return self.kind in ("trace", "bars")

    @property
    def is_wide(self) -> bool:
        """Whether a panel needs a whole row."""
        return self.kind == "trace" and len(self.x) >= _LONG_TRACE

    @property
    def images(self) -> range:
        """A number for each panel that one array takes."""
        return range(1 if self.is_line else len(self.levels))

    def sheet(self, arrays: int, columns: int = sheet.COLUMNS) -> Sheet:
        """A sheet with room to `show` so many arrays, and for `key`."""
        if not self.is_line:
            return Sheet(arrays * len(self.levels), columns=columns)
        extra = sheet.key_cells(self.levels) if len(self.levels) > 1 else 0
        return Sheet(arrays + extra, wide=self.is_wide, columns=columns)

    def key(self, page: Sheet) -> None:
        """Name the traces that share the panels."""
        if self.is_line and len(self.levels) > 1:
            entries = {name: sheet.swatch(COLOURS[i]) for i, name in enumerate(self.levels)}
            page.key(page.figure.axes, entries)

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """(..., d) to (..., level, *shown axes), with NaN where masked and in gaps."""
        return np.where(self._index < 0, np.nan, values[..., self._index])

    def show(
        self,
        page: Sheet,
        values: np.ndarray,
        title: str,
        label: str,
        *,
        band: np.ndarray | None = None,
        scale: "Scale | None" = None,
        level: int | None = None,
    ) -> list[Axes]:
        """(d,) values as one panel of traces with a (2, d) `band`, or as a `level`'s image.

        Without a `level`, each gets an image.
        """
        if not self.is_line:
            scale = scale or Scale.of(values)
            levels = self.images if level is None else [level]
            return [self.image(page, values, i, title, label, scale) for i in levels]
        axes = self.panel(page, title, label)
        for i, row in enumerate(self.arrange(values)):
            if band is not None:
                self.band(axes, self.arrange(band)[:, i], COLOURS[i])
            self.lines(axes, row[None], COLOURS[i])
        return [axes]

    def panel(self, page: Sheet, title: str, label: str) -> Axes:
        """Empty axes for traces."""
        axes = page.panel(title, self.x_label, label, bottom=1.1 if self.kind == "bars" else 0.55)
        if self.kind == "bars":
            sheet.name_ticks(axes.xaxis, self.tick_names, 22, 10)
            axes.tick_params("x", labelrotation=90)
        elif self.is_reversed[-1]:
            axes.invert_xaxis()
        axes.set_xmargin(0.01 if self.is_wide else 0.05)
        return axes

    def lines(self, axes: Axes, rows: np.ndarray, colour: str, **style: float) -> None:
        """Arranged (m, x) rows. No line joins categories, or crosses a gap."""
        is_marked = self.kind == "bars" or len(self.x) <= _SHORT_TRACE
        look: sheet.Style = {"lw": 0.6 if self.is_wide else 1.1, "marker": "." if is_marked else ""}
        look |= {"ms": 7, "ls": ""} if self.kind == "bars" else {"ms": 3}
        look |= style
        axes.plot(self.x, rows.T, color=colour, **look)

    def band(self, axes: Axes, ends: np.ndarray, colour: str) -> None:
        """An arranged (2, x) interval."""
        low, high = ends
        if self.kind == "bars":
            axes.vlines(self.x, low, high, color=colour, alpha=0.5, lw=2)
        else:
            axes.fill_between(self.x, low, high, color=colour, alpha=0.3, lw=0)

    def image(
        self, page: Sheet, values: np.ndarray, level: int, title: str, label: str, scale: "Scale"
    ) -> Axes:
        """One level of (d,) values, in colours. What is masked is grey."""
        axes = page.panel(self.titled(title, level), self.x_label, self.y_label, bar=True)
        cells = self.arrange(values)[level]
        look: sheet.Style = {"cmap": scale.colours, "norm": Normalize(scale.low, scale.high)}
        drawn: Collection
        if self.kind == "points":
            look |= {"s": np.clip(6000 / len(cells), 3, 50), "edgecolors": sheet.GREY, "lw": 0.2}
            drawn = axes.scatter(self.x, self.y, c=cells, plotnonfinite=True, **look)
        else:
            drawn = axes.pcolormesh(self.x, self.y, cells, rasterized=True, **look)
        if self.tick_names:
            sheet.name_ticks(axes.yaxis, self.tick_names, 12, 6)
        for axis, is_reversed in zip(
            (axes.xaxis, axes.yaxis), self.is_reversed[::-1], strict=False
        ):
            axis.set_inverted(is_reversed)
        beyond = (cells < scale.low).any() + 2 * (cells > scale.high).any()
        sheet.colour_bar(axes, drawn, label, ("neither", "min", "max", "both")[beyond])
        return axes

    def level_of(self, place: Mapping[Any, Any]) -> str:
        """The name that `levels` or `tick_names` has for a place, which is given by dimension."""
        names = (
            self._levels(dim)[int(np.argmax(values == place[dim]))]
            for dim, values in self._level_values.items()
        )
        return ", ".join(names)

    def titled(self, title: str, level: int) -> str:
        """A panel's title, with its level."""
        return ", ".join(filter(None, (title, self.levels[level])))

    def _levels(self, dim: str) -> list[str]:
        coordinate = self._active[dim]
        if coordinate.dtype.kind not in "iuf":
            return [str(value) for value in coordinate.values]
        units = coordinate.attrs.get("units", "")
        return [f"{dim} {value:.4g} {units}".rstrip() for value in coordinate.values]

    def _along(self, name: str, axis: int) -> np.ndarray:
        """Sort an axis, and put two empty cells into each of its gaps."""
        order = np.argsort(self._active[name].values, kind="stable")
        places = self._active[name].values[order].astype(float)
        steps = np.diff(places)
        usual = scipy.ndimage.median_filter(steps, 11, mode="mirror")
        # Scattered points are unevenly spaced by chance.
        factor = _GAP if name in self._active.dims else 3 * _GAP
        gaps = np.flatnonzero((steps > factor * usual) & (usual > 0))
        edges = np.column_stack([places[gaps] + usual[gaps], places[gaps + 1] - usual[gaps]])
        where = np.repeat(gaps + 1, 2)
        self._index = np.insert(self._index.take(order, axis), where, -1, axis)
        return np.insert(places, where, edges.ravel())


class Scale:
    """The colours of an image: diverging about a centre, or else sequential."""

    def __init__(self, low: float, high: float, *, diverging: bool) -> None:
        self.low = low
        self.high = high if high > low else low + 1
        name = "RdBu_r" if diverging else "viridis"
        self.colours = matplotlib.colormaps[name].with_extremes(bad=_MASKED)

    @classmethod
    def of(cls, values: np.ndarray | Sequence[np.ndarray], *, signed: bool = False) -> "Scale":
        """One that a few extreme cells do not wash out."""
        cells = np.ravel(values)
        cells = cells[np.isfinite(cells)] if np.isfinite(cells).any() else np.zeros(1)
        low, high = np.quantile(cells, [0.002, 0.998], method="nearest")
        if low == high:
            low = cells.min()
            high = cells.max()
        if signed or min(-low, high) > 0.2 * max(-low, high):
            reach = max(-low, high) or 1.0
            return cls(-reach, reach, diverging=True)
        return cls(low, high, diverging=False)
