"""Figures as grids of self-contained panels, which a page can cut apart and reflow.

Margins are fixed: a layout engine would triple the time, and move panels across their cells.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

# Okabe and Ito's colours, with Tol's wine for their yellow, which is faint on white.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#882255")
MARKERS = "os^DvPX"
GREY = "#8A8A8A"
Style = dict[str, Any]  # Keyword arguments for matplotlib.
PLAIN: Style = {"parse_math": False, "usetex": False}  # Users' text shows as typed.
WIDTH, HEIGHT, COLUMNS = 4.2, 3.1, 3  # Of a cell in inches, and cells to a row.
_LEFT = 0.8
_RIGHT = 0.2
_BOTTOM = 0.55
_TOP = 0.55
_COLOUR_BAR = 0.8
_KEY_LINE, _KEY_LINES = 48, 2  # Characters in a line above a panel, and lines.
_KEY_ROWS = 18
_LETTER = 0.021  # The width of an id's letter, as a share of a panel's.


class Sheet:
    """A figure of `count` cells, filled in order. A wide cell takes a whole row."""

    def __init__(self, count: int, *, wide: bool = False, columns: int = COLUMNS) -> None:
        columns = 1 if wide else min(columns, count)
        rows = math.ceil(count / columns)
        self._size = (COLUMNS * WIDTH, 0.8 * HEIGHT) if wide else (WIDTH, HEIGHT)
        self.figure = Figure((columns * self._size[0], rows * self._size[1]))
        self.figure.set_layout_engine("none")
        grid = self.figure.add_gridspec(rows, columns)
        self._cells = (grid[i] for i in range(count))

    def panel(
        self,
        title: str,
        x: str = "",
        y: str = "",
        *,
        left: float = _LEFT,
        bar: bool = False,
        bottom: float = _BOTTOM,
    ) -> Axes:
        """The next cell's axes, with margins in inches and room for a colour `bar`."""
        (width, height) = self._size
        right = _RIGHT + bar * _COLOUR_BAR
        box = left / width, bottom / height, 1 - (left + right) / width
        axes = self._cell(title).add_axes((*box, 1 - (bottom + _TOP) / height))
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5 if width == WIDTH else 10, axis="x")
        tidy(axes)
        label_axes(axes, x, y)
        return axes

    def key(self, panels: Sequence[Axes], entries: Mapping[str, Artist], title: str = "") -> None:
        """A legend above each panel, or in the cell that `key_cells` counted if it is too long."""
        if not entries:
            return
        style: Style = {"frameon": False, "handlelength": 1.2, "handletextpad": 0.4}
        style |= {"columnspacing": 1.0, "borderpad": 0, "borderaxespad": 0.3, "fontsize": 8.5}
        style |= {"labelspacing": 0.25}
        names = list(entries)
        places = list[Axes | SubFigure](panels)
        if key_cells(names):
            columns = min(math.ceil(len(names) / _KEY_ROWS), 3)
            names = names[: 3 * _KEY_ROWS]
            more = (
                f" (the first {len(names)} of {len(entries)})" if len(names) < len(entries) else ""
            )
            places = [self._cell(f"Key: {title}{more}" if title else "Key")]
            places[0].set_label(f"Key: {', '.join(names)}")
            style |= {"loc": "upper left", "bbox_to_anchor": (0.02, 0.9)}
            style |= {"fontsize": 8.5 if columns == 1 else 7.5}
            shown = [short(name, 48 // columns) for name in names]
        else:
            style |= {"loc": "lower right", "bbox_to_anchor": (1, 1)}
            columns = _key_columns(names)
            shown = names
            for axes in panels if columns < len(names) else ():
                x, y, width, height = axes.get_position().bounds
                axes.set_position((x, y, width, height - 0.17 / self._size[1]))
        for place in places:
            # Named afterwards, as a legend drops what starts with an underscore.
            handles = [entries[name] for name in names]
            legend = place.legend(handles, ["-"] * len(names), ncols=columns, **style)
            for text, name in zip(legend.get_texts(), shown, strict=True):
                text.set(text=name, **PLAIN)

    def _cell(self, title: str) -> SubFigure:
        cell = self.figure.add_subfigure(next(self._cells))
        cell.set_label(title)
        width, height = self._size
        shown = short(title, int(12.4 * width))
        cell.text(0.08 / width, 1 - 0.22 / height, shown, fontsize=10, **PLAIN)
        return cell


def key_cells(names: Sequence[str]) -> int:
    """1 if a legend of these needs a cell of its own, else 0."""
    return int(bool(names) and not _key_columns(names))


def swatch(colour: str, marker: str = "", line: str = "-") -> Line2D:
    """A legend's entry for a line, or for a marker."""
    return Line2D([], [], color=colour, marker=marker, ms=5, lw=2, ls="" if marker else line)


def colour(index: int) -> str:
    """The colour of a class."""
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    """The marker of a class; with its colour it tells 56 classes apart."""
    return MARKERS[index % len(MARKERS)]


def colour_bar(axes: Axes, mappable: ScalarMappable, label: str, extend: str = "neither") -> None:
    """Fill the room that `Sheet.panel` left."""
    place = axes.inset_axes((1.03, 0, 0.045, 1))
    bar = axes.figure.colorbar(mappable, cax=place, extend=extend)
    bar.set_label(short(label, 32), fontsize=9, **PLAIN)
    place.yaxis.set_offset_position("left")
    tidy(place)


def label_axes(axes: Axes, x: str, y: str) -> None:
    """Name both axes."""
    axes.set_xlabel(short(x, 44), fontsize=9, **PLAIN)
    axes.set_ylabel(short(y, 36), fontsize=9, **PLAIN)


def name_ticks(axis: Axis, names: Sequence[str], most: int, letters: int) -> None:
    """Label at most `most` of the positions 0, 1, ... with their names."""
    ticks = range(0, len(names), math.ceil(len(names) / most))
    axis.set_ticks(ticks, [short(names[i], letters) for i in ticks], **PLAIN)


def name_points(
    axes: Axes, ids: Any, x: np.ndarray, y: np.ndarray, order: np.ndarray, most: int = 8
) -> None:
    """Write ids towards the middle of the panel, and skip those that would cover an earlier one."""
    axes.autoscale_view()
    places = (axes.transScale + axes.transLimits).transform(np.column_stack([x, y]))
    taken: list[tuple[float, float, float]] = []
    for i in order:
        text = short(str(ids[i]), 18)
        (across, up) = places[i]
        is_right = across > 0.5
        width = _LETTER * (len(text) + 1)
        left = across - width * is_right
        if any(
            left < end and start < left + width and abs(up - at) < 0.05 for start, end, at in taken
        ):
            continue
        taken.append((left, left + width, up))
        look: Style = {"ha": "right" if is_right else "left", "va": "center", "fontsize": 7.5}
        offset = -5 if is_right else 5, 0
        axes.annotate(text, (x[i], y[i]), offset, textcoords="offset points", **look, **PLAIN)
        if len(taken) == most:
            return


def with_units(name: object, array: xr.DataArray) -> str:
    """A name with the array's units, if it has any."""
    units = array.attrs.get("units", name)
    return str(name) if units == name else f"{name} ({units})"


def short(text: str, most: int) -> str:
    """Text on one line, without its middle if it is too long: ids often differ only at the end."""
    text = " ".join(text.splitlines())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def _key_columns(names: Sequence[str]) -> int:
    """Those of a legend above a panel; 0 if it does not fit."""
    for lines in range(1, _KEY_LINES + 1):
        columns = np.array_split([len(name) + 5 for name in names], math.ceil(len(names) / lines))
        if sum(map(max, columns)) <= _KEY_LINE:
            return len(columns)
    return 0


def tidy(axes: Axes) -> None:
    """Small ticks, and few of them."""
    axes.tick_params(labelsize=8.5)
    axes.ticklabel_format(scilimits=(-3, 4))
    axes.locator_params(nbins=5, axis="y")
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(8.5)
