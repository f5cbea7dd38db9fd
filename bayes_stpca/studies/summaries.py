"""The plan of a named experiment, and its summary as Markdown and figures."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from pandas.api.typing import SeriesGroupBy

from bayes_stpca._files import atomic
from bayes_stpca.report import sheet, tiles
from bayes_stpca.studies.runner import ExperimentGrid

MAX_FIGURE_BYTES = 100_000

# Paragraphs, tables, and figures with the stems of their files, in the order of the page.
Summary = Iterator[str | pd.DataFrame | tuple[str, Figure]]


class ExperimentPlan(NamedTuple):
    """The arguments of `run_study`, what a reader must know of them, and the analysis.

    Every run returns `reliable`, or nothing at all where the plan leaves its cell out. No
    dimension is called `method`, which `sel` would take for its own option.
    """

    experiment: Callable[..., Mapping]
    grid: ExperimentGrid
    replicates: int
    description: str
    summary: Callable[[xr.Dataset], Summary]
    version: int = 1  # To be raised with any change in what a run measures.


class Panel(NamedTuple):
    """A table with a row for each x and a column for each series."""

    title: str
    y_label: str
    table: pd.DataFrame
    reference: float | None = None
    scale: str = "linear"


def by(array: xr.DataArray, *dims: str) -> SeriesGroupBy:
    """The values that are not NaN, grouped by `dims` in the order of their coordinates."""
    return array.transpose(*dims, ...).to_series().dropna().groupby(list(dims), sort=False)


def wide(series: pd.Series) -> pd.DataFrame:
    """With the index's last level as columns, and all labels left in their order."""
    rows = series.index.droplevel(-1).unique()
    columns = series.index.unique(-1)
    return series.unstack().reindex(index=rows, columns=columns)


def mean_and_sd(groups: SeriesGroupBy, digits: int) -> pd.Series:
    """Each group as text."""

    def spelt(values: pd.Series) -> str:
        mean = f"{values.mean():.{digits}f}"
        return f"{mean} ± {values.std():.{digits}f}" if len(values) > 1 else mean

    return groups.agg(spelt)


def tally(results: xr.Dataset, *dims: str) -> pd.DataFrame:
    """How many fits were tried, how many are unreliable and how many failed."""
    failed = results["failure"] != ""
    reliable = results.get("reliable", xr.full_like(failed, np.nan, float))
    failed = failed.broadcast_like(reliable)
    counts = {"fits": reliable.notnull() | failed, "unreliable": reliable == 0, "failed": failed}
    table = pd.DataFrame({name: by(flags, *dims).sum() for name, flags in counts.items()})
    return table[table["fits"] > 0]


def draw(panels: list[Panel], *, joined: bool = True) -> Figure:
    """A series has one colour and marker in all panels. Rows with the same label share an x."""
    series = list(dict.fromkeys(name for panel in panels for name in panel.table))
    looks = [(sheet.colour(i), sheet.marker(i)) for i in range(len(series))]
    key = {str(name): sheet.swatch(*looks[i]) for i, name in enumerate(series) if len(series) > 1}
    page = sheet.Sheet(len(panels) + sheet.key_cells([*key]))
    for title, y_label, table, reference, scale in panels:
        x, labels = pd.factorize(table.index)
        names = [_cell(label) for label in labels]
        is_long = sum(map(len, names)) > 30
        axes = page.panel(title, table.index.name or "", y_label, bottom=1.1 if is_long else 0.55)
        for name, values in table.items():
            number = series.index(name)
            colour, marker = looks[number]
            shift = 0 if joined else 0.6 * ((number + 0.5) / len(series) - 0.5)
            style = f"{marker}-" if joined else marker
            axes.plot(x + shift, values.astype(float), style, c=colour, ms=4, mfc="none")
        if reference is not None:
            axes.axhline(reference, color=sheet.GREY, linestyle="--", linewidth=1)
        slant: sheet.Style = {"rotation": 35, "ha": "right"} if is_long else {}
        axes.set_xticks(range(len(names)), names, **slant, **sheet.PLAIN)
        axes.set(yscale=scale, xlim=(-0.5, max(len(names), 1) - 0.5))
    page.key(page.figure.axes, key)
    return page.figure


def write_summary(title: str, summary: Summary, folder: Path) -> None:
    """Write `summary.md` and the figures that it shows."""
    blocks = [f"# {title}"]
    for item in summary:
        if isinstance(item, tuple):
            stem, figure = item
            with atomic(folder / f"{stem}.png") as temporary:
                temporary.write_bytes(tiles.whole(figure, MAX_FIGURE_BYTES))
            blocks.append(f"![{stem}]({stem}.png)")
        else:
            blocks.append(item if isinstance(item, str) else _markdown(item))
    with atomic(folder / "summary.md") as temporary:
        temporary.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _markdown(table: pd.DataFrame) -> str:
    flat = table.reset_index()
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "\n".join(
        "| " + " | ".join(_cell(value).replace("|", r"\|") for value in row) + " |" for row in rows
    )


def _cell(value: object) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 999 else f"{value:.0f}"
    return str(value)
