"""What a named study is made of, and its findings as Markdown and figures."""

import math
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayes_stpca._files import atomic
from bayes_stpca.report.sheet import COLOURS, GREY, MARKERS, PLAIN
from bayes_stpca.studies.runner import Grid

MAX_FIGURE_BYTES = 100_000
_COLUMNS = 3

# Paragraphs, tables, and figures with the stems of their files, in the order of the page.
Findings = Iterator[str | pd.DataFrame | tuple[str, Figure]]


class Plan(NamedTuple):
    """The arguments of `run_study`, what a reader must know of them, and the analysis.

    Every run returns `reliable`, or nothing at all where the plan leaves its cell out. No
    dimension is called `method`, which `sel` would take for its own option.
    """

    experiment: Callable[..., Mapping[str, Any]]
    grid: Grid
    replicates: int
    description: str
    findings: Callable[[xr.Dataset], Findings]


class Panel(NamedTuple):
    """A table with a row for each x and a column for each series."""

    title: str
    y_label: str
    table: pd.DataFrame
    reference: float | None = None
    scale: str = "linear"


def by(array: xr.DataArray, *dims: str) -> Any:
    """The values that are not NaN, grouped by `dims` in the order of their coordinates."""
    return array.transpose(*dims, ...).to_series().dropna().groupby(list(dims), sort=False)


def wide(series: pd.Series) -> pd.DataFrame:
    """With the index's last level as columns, and all labels left in their order."""
    rows, columns = series.index.droplevel(-1).unique(), series.index.unique(-1)
    return series.unstack().reindex(index=rows, columns=columns)


def mean_and_sd(groups: Any, digits: int) -> pd.Series:
    """Each group as text."""
    return groups.agg(
        lambda x: f"{x.mean():.{digits}f}" + (f" ± {x.std():.{digits}f}" if len(x) > 1 else "")
    )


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
    columns = min(len(panels), _COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((max(3.8 * columns, 7), 3.1 * rows + 0.7), layout="constrained")
    series = list(dict.fromkeys(name for panel in panels for name in panel.table))
    handles = {}
    for position, (title, y_label, table, reference, scale) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, position)
        x, labels = pd.factorize(table.index)
        for name, values in table.items():
            i = series.index(name)
            shift = 0 if joined else 0.6 * ((i + 0.5) / len(series) - 0.5)
            style: dict[str, Any] = {"c": COLOURS[i % len(COLOURS)], "ms": 4, "mfc": "none"}
            style |= {"marker": MARKERS[i % len(MARKERS)], "ls": "-" if joined else ""}
            [handles[str(name)]] = axes.plot(x + shift, values.to_numpy(float), **style)
        if reference is not None:
            axes.axhline(reference, color=GREY, linestyle="--", linewidth=1)
        names = [_cell(label) for label in labels]
        is_long = sum(map(len, names)) > 30
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_long else {}
        axes.set_xticks(range(len(names)), names, **slant, **PLAIN)
        axes.set(xlabel=table.index.name, ylabel=y_label, yscale=scale)
        axes.set_xlim(-0.5, max(len(names), 1) - 0.5)
        axes.set_title(title, fontsize=10, **PLAIN)
        axes.spines[["top", "right"]].set_visible(False)
    if len(handles) > 1:
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    return figure


def write_findings(title: str, findings: Findings, folder: Path) -> None:
    """Write `summary.md` and the figures that it shows."""
    blocks = [f"# {title}"]
    for item in findings:
        if isinstance(item, tuple):
            stem, figure = item
            with atomic(folder / f"{stem}.png") as temporary:
                temporary.write_bytes(_png(figure))
            blocks.append(f"![{stem}]({stem}.png)")
        else:
            blocks.append(item if isinstance(item, str) else _markdown(item))
    with atomic(folder / "summary.md") as temporary:
        temporary.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _png(figure: Figure) -> bytes:
    for dpi in (110, 90, 75, 60, 45):
        figure.savefig(buffer := BytesIO(), format="png", dpi=dpi)
        if buffer.tell() < MAX_FIGURE_BYTES:
            break
    return buffer.getvalue()


def _markdown(table: pd.DataFrame) -> str:
    flat = table.reset_index()
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "\n".join(
        "| " + " | ".join(_cell(value).replace("|", r"\|") for value in row) + " |" for row in rows
    )


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 999 else f"{value:.0f}"
    return str(value)
